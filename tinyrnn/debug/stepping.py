"""The backward pass, one node at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tinyrnn.arrays import Array
from tinyrnn.backend import Backend
from tinyrnn.engine.support.base import get_input_backend, store_gradients
from tinyrnn.engine.support.inplace import ArrayMetadata
from tinyrnn.engine.support.mode import Observer, add_observer
from tinyrnn.engine.tape import Edge, GradientSums, Node, Visit, iterate_backward
from tinyrnn.engine.tensor import Tensor, wrap


def backward_steps(
    loss: Tensor, gradient: Any = None, retain_graph: bool = False
) -> Iterator[Step]:
    """`loss.backward()` itself, pausing after each node. `.grad` is set when it ends.

    >>> import tinyrnn as tr
    >>> x = tr.tensor(3.0, requires_grad=True)
    >>> [(step.name, step.grads[0].item()) for step in tr.backward_steps(x * x + 1)]
    [('add', 1.0), ('multiply', 3.0)]
    """
    grads = loss.seed_backward(gradient)
    visits = iterate_backward(grads, retain_graph)
    while True:
        with add_observer(Observer()):  # under an observer, no gradient's memory is reused
            visit = next(visits, None)
        if visit is None:
            break
        yield Step(visit)
    store_gradients(grads)


class Step:
    """One node's backward function, `rule`, has turned `grad` into `grads`, one for each input.

    `inputs` has None for those that require no gradient. Gradients are NumPy copies.
    """

    def __init__(self, visit: Visit) -> None:
        node, self._output_grads, self._input_grads = visit
        self.name, self.rule = node.name, node.backward
        self.inputs = [get_input_tensor(node, index) for index in range(len(node.inputs))]
        self._backend, self._input_backend = node.backend, get_input_backend(node)
        self._arrays, self._output = node.arrays, node.output
        self._producers = [edge.node if edge else None for edge in node.inputs]

    @property
    def grad(self) -> Any:
        """The upstream gradient. With several outputs it is a tuple, with None for the unused."""
        copies = {k: np.array(self._backend.to_host(g)) for k, g in self._output_grads.items()}
        if type(self._output) is tuple:
            return tuple(copies.get(index) for index in range(len(self._output)))
        return copies[0]

    @property
    def grads(self) -> list[Any]:
        """What this node adds to each input's gradient, in that input's shape."""
        return [
            None if grad is None else densify_gradient(grad, array, self._input_backend)
            for grad, array in zip(self._input_grads, self._arrays)
        ]

    def __repr__(self) -> str:
        grad, lines = self.grad, [f"{self.name}, backward function at {locate_source(self.rule)}"]
        for index, output_grad in enumerate(grad) if isinstance(grad, tuple) else [("", grad)]:
            lines.append(f"  {f'from output {index}':14}{_summarize(output_grad)}")
        for index, (x, producer, output_grad) in enumerate(
            zip(self.inputs, self._producers, self.grads)
        ):
            if x is not None:
                origin = f"output of {producer.name}" if producer else "a leaf"
                lines.append(f"  {f'to input {index}':14}{_summarize(output_grad)}  ({origin})")
        return "\n".join(lines)


def get_input_tensor(node: Node, index: int) -> Tensor | None:
    """The tensor that was input `index`, or an equal one if that is gone or has been written."""
    edge, array = node.inputs[index], node.arrays[index]
    if edge is None:
        return None
    tensor: Tensor | None = edge.get_tensor()
    if tensor is None or (edge.node is not None and tensor.edge is not edge):
        backend = get_input_backend(node)
        if isinstance(array, ArrayMetadata):  # item assignment has overwritten the values
            array = backend.from_host(np.broadcast_to(np.array(np.nan, array.dtype), array.shape))
        tensor = wrap(array, backend)
        tensor.edge = edge
    return tensor


def densify_gradient(grad: Any, value: Array, backend: Backend) -> Array:
    """What a backward function returned for the input `value`, as a NumPy array of its shape."""
    grads, edge = GradientSums(), Edge(None, 0, lambda: None)
    grads.add(edge, grad, value, backend)
    return np.array(backend.to_host(grads.sums[edge]))


def locate_source(function: Callable[..., Any] | None) -> str:
    code = getattr(function, "__code__", None)
    return f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}" if code else repr(function)


def _summarize(array: Array | None) -> str:
    if array is None:
        return "None"
    if array.size <= 6:
        return " ".join(np.array2string(array, precision=4, separator=", ").split())
    return f"shape {array.shape}, norm {np.linalg.norm(array.astype(float)):.4g}"
