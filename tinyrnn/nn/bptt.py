"""Backpropagation through time: a cell run over a sequence, in two ways with the same results.

`run_unrolled` is the definition: every time step goes on the tape, and the engine does the rest.
`Recurrence` is one node on the tape, for every backend. Its two time loops are in scan.py.

Both take x [T, B, D], a tuple of states [B, H], and each sequence's length (or None). Both return
the outputs [T, B, H], zero past each sequence's length, followed by the final states.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tinyrnn.arrays import Array, Namespace, flatten_leading_dims
from tinyrnn.engine.functions import stack, where
from tinyrnn.engine.primitives import Gradients, OuterProducts
from tinyrnn.engine.support.coercion import prepare_operands
from tinyrnn.engine.support.inplace import call_without_inplace
from tinyrnn.engine.support.mode import mode
from tinyrnn.engine.tape import Node
from tinyrnn.engine.tensor import Tensor, record, wrap
from tinyrnn.nn.cell_checks import CheckedCell, State, as_tuple, unwrap_state
from tinyrnn.nn.cell_step import CellStep
from tinyrnn.scan import Padding, ScanGradients, ScanInputs


def run_step(cell: CheckedCell, t: int, x: Tensor, state: State) -> State:
    new_state = call_without_inplace(cell, x, unwrap_state(state))
    return cell.check_state(as_tuple(new_state), (len(x), cell.hidden_size))


def run_unrolled(
    cell: CheckedCell,
    x: Tensor,
    state: State,
    lengths: Array | None,
    reverse: bool,
    step: Callable[..., State] = run_step,
) -> list[Tensor]:
    T, backend = len(x), x.array_backend
    padding = Padding(backend, lengths, T, lambda mask, a, b: where(wrap(mask, backend), a, b))
    outputs = [state[0]] * T
    for t in padding.get_time_steps(reverse):
        new_state = step(cell, t, padding.fill(t, x[t]), [padding.fill(t, s) for s in state])
        state = tuple(padding.select(t, new, old) for new, old in zip(new_state, state))
        outputs[t] = state[0]
    return [stack([padding.select(t, h, 0) for t, h in enumerate(outputs)]), *state]


class Recurrence:
    """A cell over a whole sequence, as one node. The multiplications that don't depend on the
    previous time step leave the loop, and become one large matrix multiplication each."""

    def __init__(
        self, cell: CheckedCell, x: Tensor, state: State, lengths: Array | None, reverse: bool
    ) -> None:
        step, self.name = CellStep(cell), type(cell).__name__
        operands = [x, *step.get_weights(), *state, *step.parameters]
        self.backend, _, self.arrays, self.edges = prepare_operands(operands, "recurrence")
        _, self.W_ih, W_hh, b_ih, b_hh, *remaining_arrays = self.arrays
        step.requires_grad = mode.recording and any(self.edges)
        rows, ids = self.get_input_rows(lengths)
        self.scan_inputs = ScanInputs(
            step,
            functools.partial(self.backend.project_inputs, rows, self.W_ih, b_ih),
            W_hh,
            b_hh,
            state=remaining_arrays[: len(state)],
            parameters=remaining_arrays[len(state) :],
            T=len(x),
            lengths=lengths,
            reverse=reverse,
            requires_grad=step.requires_grad,
            ids=ids,
        )

    def get_input_rows(self, lengths: Array | None) -> tuple[Array, Array | None]:
        """The matrix [T × B, D] that W_ih multiplies. It is in time order, so it needs no ids."""
        x = self.arrays[0]
        rows = flatten_leading_dims(
            x if lengths is None else self.backend.clear_padding(x, lengths)
        )
        self.x = rows.reshape(x.shape)
        return rows, None

    def forward(self) -> list[Tensor]:
        output, final_state, self.saved = self.backend.scan_forward(self.scan_inputs)
        options, outputs = {"reverse": self.scan_inputs.reverse}, (output, *final_state)
        node = Node(
            self.name, self.backward, self.backend, self.edges, self.arrays, options, outputs
        )
        return record(node)

    def backward(self, xp: Namespace, grads: Sequence[Array], *_: Any, **__: Any) -> Gradients:
        result = self.backend.scan_backward(self.saved, grads[0], grads[1:], False)
        return self.compute_input_gradients(result, self.x)

    def compute_input_gradients(self, result: ScanGradients, x: Array) -> list[Any]:
        """The gradients of x, W_ih, W_hh, b_ih, b_hh, the state and the extra parameters.

        Every time step shares the weights, so their gradients are sums over time: one outer
        product for each time step and sequence.
        """
        grad_x, grad_h = result.x_projection, result.h_projection
        matmul = self.backend.multiply_by_weight
        return [
            lambda: None if grad_x is None else matmul(grad_x, self.W_ih).reshape(x.shape),
            None if grad_x is None else OuterProducts(grad_x, flatten_leading_dims(x)),
            None if grad_h is None else OuterProducts(grad_h, result.previous_h),
            result.b_ih,
            result.b_hh,
            *result.state,
            *result.parameters,
        ]
