"""The states and gradients at single time steps, which a fused layer's node doesn't expose."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tinyrnn import scan
from tinyrnn.arrays import Array
from tinyrnn.engine.support.accumulation import compute_gradients
from tinyrnn.engine.support.mode import GradMode
from tinyrnn.engine.tape import Edge, Node
from tinyrnn.nn.bptt import Recurrence
from tinyrnn.nn.primitives import linear


@dataclass
class Segment:
    """Consecutive time steps of a layer. A list has an array [B, H] for each of the cell's states.

    A sequence keeps its state through its padding, so the gradient passes through unchanged.
    """

    times: range  # indices into x, in the order of computation
    state: list[Array]  # after the last of `times`
    state_grads: list[Array] = field(default_factory=list)  # of `state`, through all of its uses
    previous_state_grads: list[Array] = field(default_factory=list)  # sent to the segment before
    x_grad: Array | None = None  # [B, D], sent to the input at the last of `times`


def get_recurrence(node: Node) -> Recurrence | None:
    """The fused recurrent layer that recorded `node`, if one did."""
    owner = getattr(node.backward, "__self__", None)
    return owner if isinstance(owner, Recurrence) else None


def compute_retained_gradients(
    seeds: Iterable[tuple[Edge | None, Array]], edges: Iterable[Edge | None]
) -> dict[Edge, Array]:
    """The gradients of the leaves and of `edges`. The graph and every `.grad` stay unchanged."""
    unretained = [edge for edge in edges if edge and not edge.retains_grad]
    try:
        for edge in unretained:
            edge.retains_grad = True
        return compute_gradients(seeds, retain_graph=True)
    finally:
        for edge in unretained:
            edge.retains_grad = False


def compute_segments(
    recurrence: Recurrence, ranges: Sequence[range], output_grads: Sequence[Array | None]
) -> list[Segment]:
    """Run scan.py's backward loop over one of `ranges` at a time, and keep what passes between.

    `ranges` partition the time steps, in the order of computation. `output_grads` are those of the
    layer's output and final states. If all are None, no gradients are computed.
    """
    backend, saved = recurrence.backend, _get_step_tapes(recurrence)
    inputs, padding, records = saved
    tapes = {t: tape for t, _, tape in records}
    segments, state = [], list(inputs.state)
    for times in ranges:
        for t in filter(tapes.__contains__, times):
            state = [padding.select(t, new, old) for new, old in zip(tapes[t].new_state, state)]
        segments.append(Segment(times, state))
    if all(grad is None for grad in output_grads):
        return segments

    grad_output, *grad_final_state = output_grads
    grads = [backend.xp.zeros_like(s) if g is None else g for s, g in zip(state, grad_final_state)]
    for segment in reversed(segments):
        t, totals = segment.times[-1], list(grads)
        if t in tapes:
            if grad_output is not None:
                totals[0] = totals[0] + padding.select(t, grad_output[t], 0)
            # One state may depend on another of the same step, as an LSTM's h_t does on c_t.
            edges = tapes[t].output_edges
            seeds = [(edge, padding.select(t, grad, 0)) for edge, grad in zip(edges, totals)]
            step_gradients = compute_retained_gradients(seeds, edges)
            totals = [padding.select(t, step_gradients.get(e, g), g) for e, g in zip(edges, totals)]
        subset = [record for record in records if record[0] in segment.times]
        result = scan.scan_backward(backend.xp, (inputs, padding, subset), grad_output, grads)
        segment.state_grads = totals
        segment.previous_state_grads = grads = list(result.state)
        segment.x_grad = backend.xp.zeros_like(recurrence.arrays[0][t])
        if result.x_projection is not None:
            grad_projection = result.x_projection.reshape(inputs.T, len(state[0]), -1)[t]
            segment.x_grad = backend.xp.matmul(grad_projection, recurrence.W_ih)
    return segments


def _get_step_tapes(recurrence: Recurrence) -> Any:
    """What scan.py's forward loop saves. A compiled loop has no tapes, so the layer runs again."""
    inputs, saved = recurrence.scan_inputs, recurrence.saved
    if isinstance(saved, tuple) and any(isinstance(element, scan.Padding) for element in saved):
        return saved  # a cell that draws random numbers would differ in a second run
    x, W_ih, _, b_ih, *_ = recurrence.arrays  # a backend's own projection has its own layout
    project_inputs = functools.partial(linear.forward, recurrence.backend.xp, x, W_ih, b_ih)
    inputs = inputs._replace(project_inputs=project_inputs, ids=None)
    with GradMode(True):
        return scan.scan_forward(recurrence.backend, inputs).saved
