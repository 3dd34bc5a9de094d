"""Find where a NaN or an infinity first appears."""

from __future__ import annotations

import inspect
import linecache
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinyrnn.arrays import Array
from tinyrnn.backend import Backend
from tinyrnn.engine.primitives import StructuredGradient
from tinyrnn.engine.support.base import get_input_backend
from tinyrnn.engine.support.mode import Observer, add_observer
from tinyrnn.engine.tape import Node


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """In this block, a NaN or a new infinity, forward or backward, is a FloatingPointError that
    names the operation, your line and the time step. It is slow: layers run unrolled.

    An infinity that you wrote yourself, such as a mask of -inf, passes until it makes a NaN.
    """
    with add_observer(AnomalyDetector()), np.errstate(all="ignore"):
        yield


class AnomalyDetector(Observer):
    def __init__(self) -> None:
        self.time_step_note = ""

    def wrap_step(self, step: Any, layer: Any, index: int, T: int, lengths: Array | None) -> Any:
        depth, reverse = divmod(index, 1 + layer.bidirectional)

        def run_labelled_step(cell: Any, t: int, *step_arguments: Any) -> Any:
            previous_note = self.time_step_note
            self.time_step_note = f", at time step {t} of {type(cell).__name__} (layer {depth}"
            self.time_step_note += ", in reverse)" if reverse else ")"
            try:
                return step(cell, t, *step_arguments)
            finally:
                self.time_step_note = previous_note

        return run_labelled_step

    def on_forward(self, node: Node) -> None:
        node.origin = f"{self.time_step_note}, {_locate_user_code()}"
        outputs = node.output if isinstance(node.output, tuple) else [node.output]
        if anomaly := _describe_anomaly(node.backend, node.arrays, outputs, "input"):
            raise FloatingPointError(f"forward: {node.name} returned {anomaly}{node.origin}")

    def on_backward(self, node: Node, output_grads: dict[int, Array], input_grads: Any) -> None:
        for index, grad in enumerate(input_grads):
            if grad is None:
                continue
            if isinstance(grad, StructuredGradient):
                grad = grad.to_array(node.backend, node.arrays[index])
            backend, description = get_input_backend(node), "the gradient of output"
            upstream = [node.backend.to_host(array) for array in output_grads.values()]
            if anomaly := _describe_anomaly(backend, upstream, [grad], description):
                origin = node.origin or ", recorded outside this `with` block"
                raise FloatingPointError(
                    f"backward: the backward function of {node.name} returned, for input {index}, "
                    f"{anomaly}{origin}"
                )


def _describe_anomaly(
    backend: Backend, inputs: Iterable[Any], outputs: Iterable[Any], input_kind: str
) -> str:
    def to_host(value: Any) -> Array:
        is_on_host = isinstance(value, int | float | np.ndarray | np.generic)
        return np.asarray(value if is_on_host else backend.to_host(value))

    for output in map(to_host, outputs):
        for name, test in (("NaN", np.isnan), ("inf", np.isinf)):
            if (mask := test(output)).any():
                sources = [k for k, value in enumerate(inputs) if test(to_host(value)).any()]
                if name == "NaN" or not sources:
                    index = f" at {tuple(np.argwhere(mask)[0].tolist())}" if mask.ndim else ""
                    source = f" ({input_kind} {sources[0]} already had one)" if sources else ""
                    return f"{name}{index}{source}"
    return ""


def _locate_user_code() -> str:
    """The innermost source line that is outside tinyrnn."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").split(".")[0] == "tinyrnn":
        frame = frame.f_back
    if frame is None:
        return "inside tinyrnn"
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f"in {file}, line {line}: {linecache.getline(file, line).strip()}".removesuffix(": ")
