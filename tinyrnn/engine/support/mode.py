"""The engine's per-thread state: whether it records, and which debugging tools observe it."""

from __future__ import annotations

import functools
import inspect
import threading
import types
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from tinyrnn.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])


class Observer:
    """Override the events that you need. An observer sees only its own thread."""

    def on_forward(self, node: Any) -> None:
        """An operation has run, whether or not its node is recorded."""

    def on_backward(self, node: Any, output_grads: dict[int, Array], input_grads: Any) -> None:
        """The backward pass has run this node's backward function."""

    def on_backward_end(self, grads: dict[Any, Array]) -> None:
        """`Tensor.backward` has ended, with these gradients of the leaves and retained edges."""

    def wrap_step(self, step: Any, layer: Any, index: int, T: int, lengths: Array | None) -> Any:
        """`layer.cells[index]` is about to run. To make it run unrolled, return a function that
        replaces `step(cell, t, x, state)`."""
        return step


class Mode(threading.local):
    recording = True
    in_cell = False  # see inplace.py
    observers: tuple[Observer, ...] = ()


mode = Mode()


@contextmanager
def add_observer(observer: Observer) -> Iterator[None]:
    mode.observers += (observer,)
    try:
        yield
    finally:
        mode.observers = tuple(other for other in mode.observers if other is not observer)


class GradMode:
    """Turn recording on or off, in a `with` block or in a decorated function."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._previous: list[bool] = []

    def __enter__(self) -> None:
        self._previous.append(mode.recording)
        mode.recording = self.enabled

    def __exit__(self, *exception: object) -> None:
        mode.recording = self._previous.pop()

    def __call__(self, function: Function) -> Function:
        def call(*args: Any, **options: Any) -> Any:
            with GradMode(self.enabled):
                return function(*args, **options)

        def iterate(*args: Any, **options: Any) -> Any:
            return (yield from _resume_in_mode(function(*args, **options), self.enabled))

        async def wait(*args: Any, **options: Any) -> Any:
            return await _resume_in_mode(function(*args, **options), self.enabled)

        if inspect.isasyncgenfunction(function):
            raise TypeError("no_grad can't decorate an async generator: use `with` between yields")
        wrapper: Any = wait if inspect.iscoroutinefunction(function) else call
        wrapper = iterate if inspect.isgeneratorfunction(function) else wrapper
        return cast(Function, functools.wraps(function)(wrapper))


def no_grad() -> GradMode:
    """Record nothing inside this `with` block, or in a function decorated with `@no_grad()`."""
    return GradMode(False)


@types.coroutine
def _resume_in_mode(generator: Any, enabled: bool) -> Generator[Any, Any, Any]:
    """Run a generator or a coroutine. While it is suspended, its caller's grad mode applies."""
    resume, argument = generator.send, None
    while True:
        try:
            with GradMode(enabled):
                value = resume(argument)
        except StopIteration as stop:
            return stop.value
        try:
            resume, argument = generator.send, (yield value)
        except BaseException as error:
            resume, argument = generator.throw, error
