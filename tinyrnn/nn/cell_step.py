"""A cell's `update` as a function on arrays, with a small tape of its own for each call.

This is what a backend's time loop runs. A compiling backend calls it once, on symbolic arrays.
"""

from __future__ import annotations

from collections.abc import Sequence

from tinyrnn.arrays import Array
from tinyrnn.backend import Backend
from tinyrnn.engine.support.accumulation import compute_gradients
from tinyrnn.engine.tape import sort_topologically
from tinyrnn.engine.tensor import Tensor, wrap
from tinyrnn.nn.cell_checks import WEIGHT_NAMES, CheckedCell
from tinyrnn.nn.module import Parameter
from tinyrnn.nn.substitution import is_library_code, is_overridden, substitute_parameters
from tinyrnn.scan import FusionError, StepValues

DEFAULT_METHODS = {
    "__call__": "CheckedCell.__call__",
    "call_update": "CheckedCell.call_update",
    "check_state": "CheckedCell.check_state",
    "forward": "Cell.forward",
    "split": "Cell.split",
}


def has_default_step(cell: CheckedCell) -> bool:
    """Whether a time step is just the two projections and `update`, as CellStep assumes."""
    cls, attributes = type(cell), vars(cell)
    for name in WEIGHT_NAMES:
        if name not in attributes or hasattr(cls, name):
            return False
    for name, owner in DEFAULT_METHODS.items():
        method = getattr(cls, name)
        if name in attributes or not is_library_code(method) or method.__qualname__ != owner:
            return False
    return not is_overridden(cell, cls, "__call__")  # by a hook


class CellStep:
    def __init__(self, cell: CheckedCell) -> None:
        cell.check_weights()
        self.cell, self.requires_grad = cell, False
        self.parameters: list[Parameter] = []
        if any(name not in WEIGHT_NAMES for name, _ in cell.iterate_members()):
            self.parameters = [p for n, p in cell.named_parameters() if n not in WEIGHT_NAMES]

    def get_weights(self) -> list[Tensor]:
        """W_ih, W_hh, b_ih and b_hh, with zeros for a missing bias."""
        weights = [getattr(self.cell, name) for name in WEIGHT_NAMES]
        backend, W_hh = weights[1].array_backend, weights[1].array
        return [
            wrap(backend.xp.zeros(len(W_hh), W_hh.dtype), backend) if weight is None else weight
            for weight in weights
        ]

    def __call__(self, backend: Backend, arguments: StepValues) -> CellTape:
        return CellTape(self, backend, arguments)


class CellTape:
    """One call of `update` on new leaf tensors, and the backward pass to those leaves."""

    def __init__(self, step: CellStep, backend: Backend, arguments: StepValues) -> None:
        groups = [tuple([wrap(array, backend) for array in group]) for group in arguments]
        x, h, state, parameters = groups
        for leaf in (*x, *h, *state, *parameters) if step.requires_grad else ():
            leaf.requires_grad = True
        self.leaf_edges = [[leaf.edge for leaf in group] for group in groups]
        cell: CheckedCell = step.cell
        if parameters:
            for leaf in parameters:
                leaf.__class__ = Parameter
            cell = substitute_parameters(cell, dict(zip(step.parameters, parameters)))
        new_state = cell.call_update(x, h, state)
        if any(leaf.array is not array for leaf, array in zip(parameters, arguments.parameters)):
            raise FusionError("has a side effect: it modifies a parameter")
        self.new_state = [tensor.get_array_on(backend) for tensor in new_state]
        self.output_edges = [tensor.edge for tensor in new_state]
        self.nodes = list(sort_topologically(self.output_edges))
        self._check_no_captured_tensors()

    def _check_no_captured_tensors(self) -> None:
        """The time loop returns gradients only for the arguments that it knows."""
        known_edges = {edge for group in self.leaf_edges for edge in group}
        for edge in (*self.output_edges, *(edge for node in self.nodes for edge in node.inputs)):
            if (
                edge
                and edge not in known_edges
                and (edge.node is None or edge.node.backward is None)
            ):
                raise FusionError("uses a tensor from outside the cell")

    def backward(self, grad_new_state: Sequence[Array]) -> StepValues:
        grads = compute_gradients(zip(self.output_edges, grad_new_state), retain_graph=True)
        return StepValues(
            *([edge and grads.get(edge) for edge in group] for group in self.leaf_edges)
        )
