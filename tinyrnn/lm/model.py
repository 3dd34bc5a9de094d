"""The network: from the tokens so far to the logits of the next token."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tinyrnn import Tensor, nn, no_grad
from tinyrnn.lm.settings import LAYERS, Settings
from tinyrnn.lm.vocabulary import Vocabulary
from tinyrnn.nn.cell_checks import as_tuple, unwrap_state


class Validation(NamedTuple):
    """One entry of a model's `history`."""

    step: int
    training_loss: float  # the mean of the steps since the entry before
    validation_loss: float | None  # None if nothing was held out


class LanguageModel(nn.Module):
    """An embedding, recurrent layers, dropout, and a linear layer."""

    def __init__(self, vocabulary: Vocabulary, settings: Settings) -> None:
        self.vocabulary, self.settings = vocabulary, settings
        self.history: list[Validation] = []
        self.embedding = nn.Embedding(len(vocabulary), settings.embedding)
        self.rnn = LAYERS[settings.cell](
            settings.embedding,
            settings.hidden,
            settings.layers,
            dropout=settings.dropout if settings.layers > 1 else 0.0,  # between the layers,
            locked_dropout=settings.locked_dropout,
        )
        self.dropout = nn.Dropout(settings.dropout, locked=settings.locked_dropout)  # and after
        self.output = nn.Linear(settings.hidden, len(vocabulary))
        if settings.tie_weights:
            self._tie_weights()
        if settings.forget_bias:
            self._add_forget_bias()

    def _tie_weights(self) -> None:
        """One vector for each token, shared by the embedding and the output layer."""
        if self.settings.embedding != self.settings.hidden:
            raise ValueError("--tie-weights makes --embedding equal --hidden: omit --embedding")
        self.embedding.weight = self.output.weight  # N(0, 1) would cause large logits

    def _add_forget_bias(self) -> None:
        """Raise the initial bias of the gate that retains the state: f in an LSTM, z in a GRU."""
        gate, H = {"lstm": "f", "gru": "z"}.get(self.settings.cell), self.settings.hidden
        if gate is None:
            raise ValueError("--forget-bias needs a cell with gates: --cell lstm or --cell gru")
        for cell in self.rnn.cells:
            k, bias = cell.gates.index(gate), cell.bias_ih
            assert bias is not None
            with no_grad():
                bias[k * H : (k + 1) * H] = bias[k * H : (k + 1) * H] + self.settings.forget_bias

    def forward(self, ids: Any, state: Any = None) -> tuple[Tensor, Any]:
        """Return the next-token logits [T, B, V] for `ids` [T, B], and the final hidden state."""
        h, state = self.rnn(self.embedding(ids), state)
        return self.output(self.dropout(h)), state

    @contextlib.contextmanager
    def inference_mode(self) -> Iterator[None]:
        """Disable gradient recording and dropout in this block, so it uses no random numbers."""
        was_training = self.training
        self.eval()
        try:
            with no_grad(), np.errstate(all="ignore"):  # callers check that results are finite
                yield
        finally:
            self.train(was_training)


def map_state(function: Callable[[Tensor], Tensor], state: Any) -> Any:
    """Apply a function to a state, which is one tensor or, for an LSTM, two."""
    return unwrap_state([function(state_tensor) for state_tensor in as_tuple(state)])
