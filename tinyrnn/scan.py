"""The two time loops of a recurrent layer, on arrays: forward, and backward through time.

nn/bptt.py calls them through the backend, which may run a compiled equivalent instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from tinyrnn.arrays import Array, Namespace


class FusionError(Exception):
    """A function can't be fused or compiled, so it must run eagerly. The message is the cause."""


class StepValues(NamedTuple):
    """The arguments of a cell's `update` at one time step, or their gradients (None if unused)."""

    x: Sequence[Any]  # [B, H] for each gate: its part of W_ih x_t + b_ih
    h: Sequence[Any]  # [B, H] for each gate: its part of W_hh h_{t-1} + b_hh
    state: Sequence[Any]  # [B, H] for each state; the first is h_{t-1}
    parameters: Sequence[Any]  # the cell's extra parameters


class StepTape(Protocol):
    """A time step that has run: the new state, and the backward pass from it to the arguments."""

    new_state: list[Array]

    def backward(self, grad_new_state: Sequence[Array]) -> StepValues: ...


Step = Callable[[Any, StepValues], StepTape]  # runs `update` on the arrays of the given backend


class ScanInputs(NamedTuple):
    step: Step
    project_inputs: Callable[[], Array]  # computes W_ih x + b_ih, [T × B, gates × H]
    W_hh: Array
    b_hh: Array
    state: Sequence[Array]
    parameters: Sequence[Array]
    T: int
    lengths: Array | None  # [B]
    reverse: bool
    requires_grad: bool
    ids: Array | None = None  # [T, B] rows of the projection; see Backend.gathers_inputs


class ScanOutputs(NamedTuple):
    output: Array  # [T, B, H], zero past each sequence's length
    final_state: Sequence[Array]
    saved: Any  # what the backward loop needs


class ScanGradients(NamedTuple):
    """None is the gradient of whatever the cell doesn't use."""

    x_projection: Array | None  # [T × B, gates × H]
    h_projection: Array | None  # [T × B, gates × H]
    previous_h: Array  # [T × B, H]: not a gradient, but the h_{t-1} that W_hh multiplied
    b_ih: Array | None  # these two may still need a sum over their leading dimension
    b_hh: Array | None
    state: Sequence[Array]
    parameters: Sequence[Array | None]


def scan_forward(backend: Any, inputs: ScanInputs) -> ScanOutputs:
    xp, state, (B, H) = backend.xp, inputs.state, inputs.state[0].shape
    padding = Padding(backend, inputs.lengths, inputs.T, xp.where)
    x_projection = inputs.project_inputs().reshape(inputs.T, B, -1)
    output, tapes = xp.zeros((inputs.T, B, H), x_projection.dtype), []
    for t in padding.get_time_steps(inputs.reverse):
        old_state = [padding.fill(t, value) for value in state]
        h_projection = xp.matmul(old_state[0], inputs.W_hh.T) + inputs.b_hh
        x, h = split_gates(padding.fill(t, x_projection[t]), H), split_gates(h_projection, H)
        tape = inputs.step(backend, StepValues(x, h, old_state, inputs.parameters))
        if inputs.requires_grad:
            tapes.append((t, old_state[0], tape))
        state = [padding.select(t, new, old) for new, old in zip(tape.new_state, state)]
        output[t] = padding.select(t, state[0], 0)
    return ScanOutputs(output, state, (inputs, padding, tapes))


def scan_backward(
    xp: Namespace, saved: Any, grad_output: Array | None, grad_final_state: Sequence[Array | None]
) -> ScanGradients:
    inputs, padding, tapes = saved
    T, (B, H), W_hh = inputs.T, inputs.state[0].shape, inputs.W_hh
    zero, previous_h = xp.zeros((B, H), W_hh.dtype), xp.zeros((T, B, H), W_hh.dtype)
    grad_x, grad_h = xp.zeros((2, T, B, len(W_hh)), W_hh.dtype)
    grad_state = [zero if grad is None else grad for grad in grad_final_state]
    grad_parameters: list[Array | None] = [None] * len(inputs.parameters)
    uses_x = uses_h = False

    for t, h, tape in reversed(tapes):
        previous_h[t] = h
        # h_t was used twice, as this step's output and by the next step: the gradients add.
        if grad_output is not None:
            grad_state[0] = grad_state[0] + padding.select(t, grad_output[t], 0)
        # Go back through `update`, on this time step's own tape,
        grads = tape.backward([padding.select(t, grad, 0) for grad in grad_state])
        uses_x |= join_gates(grads.x, grad_x[t])
        uses_h |= join_gates(grads.h, grad_h[t])
        grad_parameters = list(map(add_gradients, grad_parameters, grads.parameters))
        grad_old = [zero if grad is None else grad for grad in grads.state]
        # and then through W_hh. Repeated at every step, this makes gradients vanish or explode.
        if uses_h:
            grad_old[0] = grad_old[0] + xp.matmul(grad_h[t], W_hh)
        grad_state = [
            padding.select(t, old, unchanged) for old, unchanged in zip(grad_old, grad_state)
        ]

    x = grad_x.reshape(T * B, -1) if uses_x else None
    h = grad_h.reshape(T * B, -1) if uses_h else None
    return ScanGradients(x, h, previous_h.reshape(T * B, H), x, h, grad_state, grad_parameters)


def split_gates(projection: Array, H: int) -> list[Array]:
    """Split [B, gates × H] into one view [B, H] for each gate."""
    return [projection[:, start : start + H] for start in range(0, projection.shape[1], H)]


def join_gates(grads: Sequence[Array | None], out: Array) -> bool:
    """Write each gate's gradient into `out` [B, gates × H]. Returns whether any gate has one."""
    for grad, view in zip(grads, split_gates(out, out.shape[1] // len(grads))):
        if grad is not None:
            view[...] = grad
    return any(grad is not None for grad in grads)


def add_gradients(a: Array | None, b: Array | None) -> Array | None:
    return b if a is None else a if b is None else a + b


class Padding:
    """The time steps past each sequence's length, which must affect no output and no gradient.

    It works on arrays or on tensors, according to the `where` function that it is given.
    """

    def __init__(self, backend: Any, lengths: Array | None, T: int, where: Any) -> None:
        self.mask, self.max_length, self.where = None, T, where
        if lengths is not None:
            self.mask = make_length_mask(backend.xp, lengths, T)
            host_lengths = backend.to_host(lengths)
            self.longest_index, self.max_length = int(host_lengths.argmax()), host_lengths.max()

    def get_time_steps(self, reverse: bool) -> range:
        return range(self.max_length)[:: -1 if reverse else 1]

    def select(self, t: int, value: Any, padding_value: Any) -> Any:
        """`value` [B, N] for the sequences that include step t, and `padding_value` elsewhere."""
        return value if self.mask is None else self.where(self.mask[t], value, padding_value)

    def fill(self, t: int, value: Any) -> Any:
        """Replace the padding in `value` with the longest sequence's values. Zeros would not do:
        the cell's derivative may be infinite there, and 0 × ∞ is NaN."""
        return value if self.mask is None else self.select(t, value, value[self.longest_index])


def make_length_mask(xp: Namespace, lengths: Array, T: int) -> Array:
    """[T, B, 1]: whether time step t is within sequence b."""
    return (xp.arange(T)[:, None] < lengths)[:, :, None]
