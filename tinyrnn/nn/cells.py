"""Cells: one time step of a recurrent network. Each formula is written only here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinyrnn.engine.functions import relu, sigmoid, split_columns, tanh
from tinyrnn.engine.tensor import Tensor
from tinyrnn.nn.cell_checks import State, as_tuple, unwrap_state
from tinyrnn.nn.functions import linear
from tinyrnn.nn.fused_step import FusedStepCell
from tinyrnn.nn.module import make_uniform_parameter


class Cell(FusedStepCell):
    """Two projections, which this class owns, and an `update`, which a subclass writes.

    >>> import tinyrnn as tr
    >>> class MinimalCell(Cell):
    ...     gates = ("z", "n")
    ...     def update(self, x, h, state):
    ...         z = tr.sigmoid(x[0] + h[0])
    ...         return (z * state[0] + (1 - z) * tr.tanh(x[1] + h[1]),)
    >>> MinimalCell(3, 5)(tr.randn(2, 3)).shape
    (2, 5)

    A cell that doesn't fit the pattern overrides `forward(x, state)` instead.
    """

    gates: tuple[str, ...] = ("h",)
    states: tuple[str, ...] = ("h",)  # the first is the hidden state, which is also the output

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, **options: Any
    ) -> None:
        super().__init__(input_size, hidden_size)
        width, bound = len(self.gates) * hidden_size, hidden_size**-0.5
        self.weight_ih = make_uniform_parameter(width, input_size, bound=bound)
        self.weight_hh = make_uniform_parameter(width, hidden_size, bound=bound)
        self.bias_ih = make_uniform_parameter(width, bound=bound) if bias else None
        self.bias_hh = make_uniform_parameter(width, bound=bound) if bias else None
        self.finish_init(**options)

    def forward(self, x: Tensor, state: Any) -> Any:
        state = as_tuple(state)
        x_gates = self.split(linear(x, self.weight_ih, self.bias_ih))
        h_gates = self.split(linear(state[0], self.weight_hh, self.bias_hh))
        return unwrap_state(self.call_update(x_gates, h_gates, state))

    def split(self, projection: Tensor) -> tuple[Tensor, ...]:
        """Split [B, gates × H] into one tensor [B, H] for each gate."""
        return tuple(split_columns(projection, len(self.gates)))

    def update(self, x: Sequence[Tensor], h: Sequence[Tensor], state: State) -> State:
        """The next state. `state` and the result are tuples in the order of `states`.

        x and h are indexed by gate, not by time: x[k] is gate k's part of W_ih x_t + b_ih, and
        h[k] is its part of W_hh h_{t-1} + b_hh. Each is [B, H].
        """
        raise NotImplementedError(f"{type(self).__name__} needs an update(x, h, state) method")


class RNNCell(Cell):
    """h_t = tanh(W_ih x_t + b_ih + W_hh h_{t-1} + b_hh), or the same with ReLU."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        **options: Any,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f'nonlinearity must be "tanh" or "relu", not {nonlinearity!r}')
        super().__init__(input_size, hidden_size, bias, **options)
        self.nonlinearity = nonlinearity

    def update(self, x: Sequence[Tensor], h: Sequence[Tensor], state: State) -> State:
        activation = tanh if self.nonlinearity == "tanh" else relu
        return (activation(x[0] + h[0]),)


class LSTMCell(Cell):
    """The cell state c is only scaled and added to, so its gradient can flow far back in time."""

    gates = ("i", "f", "g", "o")  # input gate, forget gate, candidate, output gate
    states = ("h", "c")

    def update(self, x: Sequence[Tensor], h: Sequence[Tensor], state: State) -> State:
        i, f, g, o = (a + b for a, b in zip(x, h))
        _, c = state
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        return sigmoid(o) * tanh(c), c


class GRUCell(Cell):
    """The GRU of PyTorch and cuDNN: the reset gate applies after the multiplication by W_hh."""

    gates = ("r", "z", "n")  # reset gate, update gate, candidate

    def update(self, x: Sequence[Tensor], h: Sequence[Tensor], state: State) -> State:
        r = sigmoid(x[0] + h[0])
        z = sigmoid(x[1] + h[1])
        n = tanh(x[2] + r * h[2])
        return ((1 - z) * n + z * state[0],)


class TextbookGRUCell(Cell):
    """The GRU as first published: the reset gate applies before the multiplication by W_hh.

    That multiplication then needs a gate's value, which `update` can't express. So this cell
    overrides `forward`, and always runs unrolled.
    """

    gates = ("r", "z", "n")

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        h, H = state, self.hidden_size

        def project_state(value: Tensor, k: int) -> Tensor:
            rows = slice(k * H, (k + 1) * H)
            bias = None if self.bias_hh is None else self.bias_hh[rows]
            return linear(value, self.weight_hh[rows], bias)

        x_r, x_z, x_n = self.split(linear(x, self.weight_ih, self.bias_ih))
        r = sigmoid(x_r + project_state(h, 0))
        z = sigmoid(x_z + project_state(h, 1))
        n = tanh(x_n + project_state(r * h, 2))
        return (1 - z) * n + z * h
