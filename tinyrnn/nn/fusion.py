"""Choosing how a cell runs over a sequence: unrolled, fused, or fused with its embedding."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from tinyrnn.arrays import Array, Namespace
from tinyrnn.engine import primitives as engine_primitives
from tinyrnn.engine.primitives import Gradients
from tinyrnn.engine.support.mode import mode
from tinyrnn.engine.tape import Edge, Node
from tinyrnn.engine.tensor import Tensor
from tinyrnn.nn import primitives
from tinyrnn.nn.bptt import Recurrence, run_step, run_unrolled
from tinyrnn.nn.cell_checks import State
from tinyrnn.nn.cell_step import has_default_step
from tinyrnn.nn.cells import Cell
from tinyrnn.scan import FusionError


def run_cell(
    layer: Any, index: int, x: Tensor, state: State, lengths: Array | None, reverse: bool
) -> list[Tensor]:
    """Run `layer.cells[index]` over x, in the fastest way that gives the unrolled result."""
    cell, step = layer.cells[index], run_step
    for observer in mode.observers:  # a probe, for example, needs every time step on the tape
        step = observer.wrap_step(step, layer, index, len(x), lengths)
    arguments = (cell, x, state, lengths, reverse)
    if layer.unroll or step is not run_step or not has_default_step(cell):
        return run_unrolled(*arguments, step)
    try:
        lookup = _find_lookup(x) if x.array_backend.gathers_inputs else None
        return (
            LookupRecurrence(lookup, *arguments) if lookup else Recurrence(*arguments)
        ).forward()
    except FusionError as error:
        cause = str(error)
    outputs = run_unrolled(*arguments)  # if `update` has a bug, its error comes from here
    if not layer.has_warned:
        layer.has_warned = True
        warnings.warn(
            f"{type(cell).__name__}.update {cause}, so the layer runs unrolled, which is correct "
            "but slower. Pass unroll=True to accept that without this warning",
            stacklevel=5,
        )
    return outputs


Lookup = tuple[Node, Array, list[Edge]]  # an embedding's node, its ids [T, B], and the edges after


def _find_lookup(x: Tensor) -> Lookup | None:
    """Whether x is a lookup in an embedding table that has fewer rows than x has."""
    edges = [x.edge] if x.edge else []
    node = edges[0].node if edges else None
    is_permute = node and node.backward is engine_primitives.permute.backward
    if node and is_permute and node.options["axes"] == (1, 0, 2):  # batch_first
        edges += filter(None, node.inputs)
        node = edges[-1].node
    if not node or node.backward is not primitives.embedding.backward:
        return None
    table, ids = node.arrays[0], node.options["ids"]
    if 3 * len(table) > 2 * ids.size or not node.backend.xp.isfinite(table).all():
        return None
    if node.backend is not x.array_backend or not _is_unmodified(x, edges):
        return None
    return node, ids.T if len(edges) > 1 else ids, edges


def _is_unmodified(x: Tensor, edges: list[Edge]) -> bool:
    """A write under no_grad changes a tensor's array and leaves its edge."""
    arrays = [x.array, *(edge.node.arrays[0] for edge in edges[:-1] if edge.node)]
    return all(edge.node and edge.node.output is array for edge, array in zip(edges, arrays))


class LookupRecurrence(Recurrence):
    """W_ih multiplies each row of the embedding table once, and not once for each use.

    The table is the node's last input, so that its gradient need not pass through x.
    """

    def __init__(
        self,
        lookup: Lookup,
        cell: Cell,
        x: Tensor,
        state: State,
        lengths: Array | None,
        reverse: bool,
    ) -> None:
        node, self.ids, self.bypassed_edges = lookup
        self.table, self.padding_idx = node.arrays[0], node.options["padding_idx"]
        super().__init__(cell, x, state, lengths, reverse)
        self.edges.append(node.inputs[0])
        self.arrays.append(self.table)

    def get_input_rows(self, lengths: Array | None) -> tuple[Array, Array | None]:
        return self.table, self.ids

    def backward(self, xp: Namespace, grads: Sequence[Array], *_: Any, **__: Any) -> Gradients:
        sum_by_id = not any(edge.retains_grad or edge.hook for edge in self.bypassed_edges)
        result = self.backend.scan_backward(self.saved, grads[0], grads[1:], sum_by_id)
        if not sum_by_id:
            return [*self.compute_input_gradients(result, self.arrays[0]), None]
        compute_table_gradient, *other_gradients = self.compute_input_gradients(result, self.table)

        def freeze_padding() -> Array | None:
            grad: Array | None = compute_table_gradient()
            if grad is not None and self.padding_idx is not None:
                grad[self.padding_idx] = 0
            return grad

        return [None, *other_gradients, freeze_padding]
