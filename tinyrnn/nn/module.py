"""Module: a function that owns parameters."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from tinyrnn.arrays import float32
from tinyrnn.engine.functions import zeros
from tinyrnn.engine.random import get_generator
from tinyrnn.engine.tensor import Tensor
from tinyrnn.nn.support.module_state import ModuleState, check_not_parameter
from tinyrnn.nn.support.module_tree import select_members

M = TypeVar("M", bound="Module")
_active_train_calls: set[tuple[int, int]] = set()  # (module id, thread id), to stop at a cycle


class Parameter(Tensor):
    """A tensor that a module owns and an optimizer trains."""

    is_parameter = True

    def __init__(self, data: Any = (), requires_grad: bool = True) -> None:
        check_not_parameter(data)
        self.initialize(data, None, requires_grad, None)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def make_uniform_parameter(*shape: int, bound: float) -> Parameter:
    return Parameter(get_generator().uniform(-bound, bound, shape).astype(float32))


class Module(ModuleState):
    """Subclass it, keep parameters and other modules as attributes, and write `forward`."""

    training = True

    def forward(self, *args: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def __call__(self, *args: Any, **options: Any) -> Any:
        if self.hook_handles:
            return self.call_with_hooks(self.forward, args, options)
        return self.forward(*args, **options)

    def iterate_members(self) -> Iterator[tuple[str, Parameter | Module]]:
        """The parameters and modules among the attributes, including those in lists and dicts."""
        return find_members("", vars(self).items())

    def iterate_parameters(self, *ancestors: Module) -> Iterator[tuple[str, Parameter]]:
        """Every parameter under each of its names, so a tied one appears more than once."""
        for name, member in self.iterate_members():
            if isinstance(member, Parameter):
                yield name, member
            elif member is not self and member not in ancestors:  # a child may refer to its parent
                for inner_name, parameter in member.iterate_parameters(self, *ancestors):
                    yield self._join_names(name, inner_name), parameter

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        parameters = self.iterate_parameters() if recurse else self.iterate_own_parameters()
        return select_members(parameters, prefix, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def zero_grad(self, set_to_none: bool = True) -> None:
        for p in self.parameters():
            p.grad = None if set_to_none or p.grad is None else zeros(p.shape, dtype=p.dtype)

    def train(self: M, mode: bool = True) -> M:
        self.training, thread = mode, threading.get_ident()
        _active_train_calls.add((id(self), thread))
        try:
            for _, member in self.iterate_members():
                if isinstance(member, Module) and (id(member), thread) not in _active_train_calls:
                    member.train(mode)
        finally:
            _active_train_calls.discard((id(self), thread))
        return self

    def eval(self: M) -> M:
        return self.train(False)


def find_members(
    prefix: str, items: Iterable[tuple[Any, Any]], *container_ids: int
) -> Iterator[tuple[str, Parameter | Module]]:
    for key, value in items:
        if isinstance(value, (Parameter, Module)):
            yield f"{prefix}{key}", value
        elif isinstance(value, (list, tuple, dict)) and id(value) not in container_ids:
            values = value.values() if isinstance(value, dict) else value
            if not set(map(type, values)) <= {int, float, str}:  # skip a vocabulary quickly
                entries = value.items() if isinstance(value, dict) else enumerate(value)
                yield from find_members(f"{prefix}{key}.", entries, id(value), *container_ids)
