"""Recurrent layers: cells stacked in depth, and run in one direction or two."""

from __future__ import annotations

from typing import Any

from tinyrnn.engine.functions import cat, stack
from tinyrnn.engine.tensor import Tensor
from tinyrnn.nn.cell_checks import select_state, unwrap_state
from tinyrnn.nn.cells import Cell, GRUCell, RNNCell
from tinyrnn.nn.functions import dropout
from tinyrnn.nn.fusion import run_cell
from tinyrnn.nn.layer_checks import CheckedLayer
from tinyrnn.nn.support.packed import PackedSequence
from tinyrnn.nn.support.projection import select_lstm_cell


class Recurrent(CheckedLayer):
    """Any cell, run over sequences.

    >>> import tinyrnn as tr
    >>> layer = Recurrent(tr.nn.LSTMCell, 3, 5, num_layers=2, bidirectional=True)
    >>> output, (h, c) = layer(tr.randn(7, 2, 3), lengths=[7, 4])
    >>> output.shape, h.shape
    ((7, 2, 10), (4, 2, 5))

    `dropout` acts between layers, and with `locked_dropout` keeps one mask for all time steps.
    `unroll=True` puts every time step on the tape. Other options go to the cell. `cells` has
    one for each layer and direction, in the order of the state's first dimension.
    """

    def __init__(
        self,
        cell: type[Cell],
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        locked_dropout: bool = False,
        unroll: bool = False,
        device: Any = None,
        dtype: Any = None,
        **options: Any,
    ) -> None:
        self.check_options(cell, num_layers, dropout)
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.bidirectional = batch_first, bool(bidirectional)
        self.dropout, self.locked_dropout, self.unroll = dropout, locked_dropout, unroll
        if not bias:
            options["bias"] = False
        directions, H = 1 + self.bidirectional, options.get("proj_size") or hidden_size
        self.cells = [
            cell(directions * H if layer else input_size, hidden_size, **options)
            for layer in range(num_layers)
            for _ in range(directions)
        ]
        self.finish_init(device, dtype)

    def forward(
        self, input: Any, state: Any = None, lengths: Any = None, *, hx: Any = None
    ) -> tuple[Any, Any]:
        """From an input [T, B, D] to the outputs [T, B, directions × H] and the final state.

        With `batch_first`, both are [B, T, ...]. A state (`hx` in PyTorch) is [layers × directions,
        B, H]. With `lengths` [B], outputs are zero past a sequence's length, and its final state is
        the one at that length.
        """
        state = select_state(state, hx)
        if isinstance(input, PackedSequence):
            return self.run_packed(input, state, lengths)
        x = self.check_input(input)
        if x.ndim == 2:  # one sequence [T, D] is a batch of one
            state = self.cells[0].check_state(state, (len(self.cells), self.hidden_size))
            state = [value.unsqueeze(1) for value in state]
            output, final = self.run_layers(x.unsqueeze(1), state, lengths)
            return output.squeeze(1), unwrap_state([value.squeeze(1) for value in final])
        x = x.transpose(0, 1) if self.batch_first else x
        output, final = self.run_layers(x, state, lengths)
        return output.transpose(0, 1) if self.batch_first else output, unwrap_state(final)

    def run_layers(self, x: Tensor, state: Any, lengths: Any) -> tuple[Tensor, list[Tensor]]:
        x, initial_states, lengths = self.check_sequences(x, state, lengths)
        directions, final_states = 1 + self.bidirectional, []
        for layer in range(self.num_layers):
            if layer:
                x = dropout(x, self.dropout, self.training, locked=self.locked_dropout)
            outputs = []
            for direction in range(directions):
                index, reverse = layer * directions + direction, direction == 1
                output, *final = run_cell(self, index, x, initial_states[index], lengths, reverse)
                outputs.append(output)
                final_states.append(final)
            x = cat(outputs, dim=2) if self.bidirectional else outputs[0]
        return x, [stack(values) for values in zip(*final_states)]


class RNN(Recurrent):
    """`Recurrent` with `RNNCell`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **options: Any,
    ) -> None:
        options["nonlinearity"] = nonlinearity
        super().__init__(RNNCell, input_size, hidden_size, num_layers, *args, **options)


class LSTM(Recurrent):
    """`Recurrent` with `LSTMCell`. Its state is the pair (h, c)."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **options: Any) -> None:
        super().__init__(select_lstm_cell(options), input_size, hidden_size, *args, **options)


class GRU(Recurrent):
    """`Recurrent` with `GRUCell`."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **options: Any) -> None:
        super().__init__(GRUCell, input_size, hidden_size, *args, **options)
