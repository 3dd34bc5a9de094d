"""The tape, which is the computational graph, and the backward pass over it.

Each recorded operation leaves a Node. Its input edges lead to the nodes that computed its inputs,
and so on back to the leaves: the parameters, and the inputs that require a gradient. Nothing
points forward, so the graph has no cycles and is freed with its last tensor.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tinyrnn.arrays import Array, Shape, sum_accurately
from tinyrnn.backend import Backend
from tinyrnn.engine.primitives import Gradient, Gradients, StructuredGradient
from tinyrnn.engine.support import checks
from tinyrnn.engine.support.mode import mode


@dataclass(slots=True, eq=False)
class Node:
    """One recorded operation, with all that its backward function needs."""

    name: str
    backward: Callable[..., Gradients] | None  # None once the node is freed
    backend: Backend
    inputs: Sequence[Edge | None]  # None for an input that requires no gradient
    arrays: Sequence[Array]  # the values of the inputs
    options: dict[str, Any]
    output: Any  # an array, or a tuple of arrays
    forward: Callable[..., Any] | None = None  # for gradcheck, which tests single nodes
    origin: str = ""  # the source line and the time step, under detect_anomaly
    sequence_number: int = field(default_factory=itertools.count().__next__)

    def free(self) -> None:
        self.backward = self.output = None
        self.inputs, self.arrays, self.options = (), (), {}


@dataclass(slots=True, eq=False)
class Edge:
    """A value in the graph: output `index` of `node`, or a leaf if `node` is None.

    The graph points to edges and not to tensors, because `h *= mask` gives a tensor a new value.
    """

    node: Node | None
    index: int
    get_tensor: Callable[[], Any]  # a weak reference to the tensor that gets this value's `.grad`
    retains_grad: bool = False
    backend: Backend | None = None  # where the gradient is computed, if the tensor has since moved
    hook: Callable[[Array], Array] | None = None  # sees the finished gradient, and may replace it


class Visit(NamedTuple):
    """One step of the backward pass."""

    node: Node
    output_grads: dict[int, Array]  # the upstream gradient of each output that has one
    input_grads: list[Gradient]


def sort_topologically(roots: Iterable[Edge | None]) -> dict[Node, list[Edge]]:
    """Every node that `roots` depend on, with its outputs that they use, latest node first.

    An operation is recorded after its inputs, so this is a reverse topological order: every use
    of a value comes before the node that computed it.
    """
    outputs: dict[Node, list[Edge]] = {}
    pending = list(roots)
    while pending:
        edge = pending.pop()
        if edge is None or edge.node is None:
            continue
        if edge.node not in outputs:
            outputs[edge.node] = [edge]
            pending += edge.node.inputs
        elif edge not in outputs[edge.node]:
            outputs[edge.node].append(edge)
    return dict(sorted(outputs.items(), key=lambda item: -item[0].sequence_number))


def iterate_backward(grads: GradientSums, retain_graph: bool) -> Iterator[Visit]:
    """The backward pass. `grads` starts with the roots' gradients and ends with the leaves'."""
    for node, output_edges in sort_topologically(grads.sums).items():
        output_grads = {e.index: grads.finish(e) for e in output_edges if e in grads.sums}
        if not output_grads:
            continue
        input_grads = []
        for edge, array, grad in zip(node.inputs, node.arrays, run_backward(node, output_grads)):
            grad = None if edge is None else grad() if callable(grad) else grad
            if edge is not None and grad is not None:
                grads.add(edge, grad, array, node.backend)
            input_grads.append(grad)
        for observer in mode.observers:
            observer.on_backward(node, output_grads, input_grads)
        yield Visit(node, output_grads, input_grads)
        if not retain_graph:
            node.free()
    grads.finish_leaves()


def run_backward(node: Node, output_grads: dict[int, Array]) -> Sequence[Any]:
    """Call the node's backward function. Returns one gradient for each input."""
    if node.backward is None:
        raise RuntimeError(checks.FREED_NODE_MESSAGE.format(name=node.name))
    if type(node.output) is tuple:  # an output that nothing used gets None
        grad: Any = [output_grads.get(index) for index in range(len(node.output))]
    else:
        grad = output_grads[0]
    result = node.backward(node.backend.xp, grad, node.output, *node.arrays, **node.options)
    return checks.check_gradient_count(result, node.name, len(node.inputs))


def unbroadcast(grad: Array, shape: Shape) -> Array:
    """Broadcasting uses each element many times, so its gradient is the sum over those uses."""
    checks.check_broadcast(grad.shape, shape)
    added_count = grad.ndim - len(shape)
    stretched_axes = [added_count + axis for axis, size in enumerate(shape) if size == 1]
    return sum_accurately(grad, (*range(added_count), *stretched_axes)).reshape(shape)


class GradientSums:
    """The gradient of each value: the sum of the contributions from all its uses.

    support/accumulation.py has a subclass that computes the same sums with fewer copies.
    """

    def __init__(self, seeds: Iterable[tuple[Edge | None, Array]] = ()) -> None:
        self.sums: dict[Edge, Array] = {}
        for edge, grad in seeds:
            if edge is not None:
                self.sums[edge] = self.sums[edge] + grad if edge in self.sums else grad

    def add(self, edge: Edge, grad: Any, value: Array, backend: Backend) -> None:
        """Add `grad` to the gradient of `edge`, whose value is `value`."""
        if isinstance(grad, StructuredGradient):
            grad = grad.to_array(backend, value)
        if checks.get_gradient_shape(grad) != value.shape:
            grad = unbroadcast(grad, value.shape)
        if grad.dtype != value.dtype:
            grad = grad.astype(value.dtype)
        self.sums[edge] = self.sums[edge] + grad if edge in self.sums else grad

    def finish(self, edge: Edge) -> Array:
        """Return the complete gradient of `edge`, and release it unless it is retained."""
        if edge.hook is not None:
            self.sums[edge] = edge.hook(self.sums[edge])
        return self.sums[edge] if edge.retains_grad else self.sums.pop(edge)

    def finish_leaves(self) -> None:
        for edge, grad in self.sums.items():
            if edge.node is None and edge.hook is not None:
                self.sums[edge] = edge.hook(grad)
