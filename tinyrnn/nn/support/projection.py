"""The cell of `nn.LSTM(..., proj_size=P)`, whose hidden state is narrower than its cell state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinyrnn.arrays import Shape
from tinyrnn.engine.tensor import Tensor
from tinyrnn.nn.cell_checks import State
from tinyrnn.nn.cells import LSTMCell
from tinyrnn.nn.functions import linear
from tinyrnn.nn.module import make_uniform_parameter


class ProjectedLSTMCell(LSTMCell):
    """h_t = W_hr (o ⊙ tanh(c_t)), of shape [B, proj_size]. It always runs unrolled."""

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True, *, proj_size: int):
        if not 0 < proj_size < hidden_size:
            raise ValueError(f"proj_size must be 0 to {hidden_size - 1}, got {proj_size}")
        super().__init__(input_size, hidden_size, bias)
        self.proj_size, bound = proj_size, hidden_size**-0.5
        self.weight_hh = make_uniform_parameter(4 * hidden_size, proj_size, bound=bound)
        self.weight_hr = make_uniform_parameter(proj_size, hidden_size, bound=bound)

    def update(self, x: Sequence[Tensor], h: Sequence[Tensor], state: State) -> State:
        output, c = super().update(x, h, state)
        return linear(output, self.weight_hr), c

    def check_state(self, state: Any, shape: Shape) -> State:
        shapes = [(*shape[:-1], self.proj_size), (*shape[:-1], self.hidden_size)]
        return self.check_state_shapes(state, shapes)


def select_lstm_cell(options: dict[str, Any]) -> type[LSTMCell]:
    """The cell class for a layer's options. It removes `proj_size=0` from them."""
    if options.get("proj_size"):
        return ProjectedLSTMCell
    options.pop("proj_size", None)
    return LSTMCell
