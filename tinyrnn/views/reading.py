"""Run a language model under the probe on a batch of segments of a text."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import tinyrnn as tr
from tinyrnn.lm import LanguageModel
from tinyrnn.lm.lines import frame_lines

MAX_CHARACTERS = 4_000_000  # the rest of a text is ignored
CONTEXT_LENGTH = 1000  # tokens that are read before a segment, unprobed, for its initial state
BATCH_SIZE, WINDOW_LENGTH = 48, 50


class Unit(NamedTuple):
    layer: int
    signal: str  # "h", "tanh(c)", or a gate such as "gate f"
    number: int

    def __str__(self) -> str:
        return f"layer {self.layer}, {self.signal}, unit {self.number}"


class Tokens:
    """A tokenized text: `ids`, the decoded `text`, and each token's end offset in `ends`."""

    def __init__(self, model: LanguageModel, text: str) -> None:
        text, vocabulary = text[:MAX_CHARACTERS], model.vocabulary
        self.ids = vocabulary.encode(frame_lines(text) if model.settings.lines else text)
        if len(self.ids) < 4:
            raise ValueError(
                f"the text must have at least 4 in-vocabulary {vocabulary.unit}s, "
                f"got {len(self.ids)}"
            )
        self.text = vocabulary.decode(self.ids.tolist())
        if vocabulary.unit == "byte":  # a character counts from its first byte
            self.ends = np.cumsum(self.ids >> 6 != 2)
        elif vocabulary.unit == "word":
            self.ends = np.cumsum([*map(len, vocabulary.decode_chunks(zip(self.ids.tolist())))])
        else:
            self.ends = np.arange(1, len(self.ids) + 1)

    def get_strings(self, start: int, end: int) -> list[str]:
        edges = [self.ends[start - 1] if start else 0, *self.ends[start:end]]
        return [self.text[a:b] for a, b in itertools.pairwise(edges)]


def list_units(model: LanguageModel) -> list[Unit]:
    with model.inference_mode(), tr.probe(model.rnn) as probe_result:
        model([[0]])
    layers, H = range(model.settings.layers), range(model.settings.hidden)
    return [
        Unit(layer, name, n)
        for layer in layers
        for name in _collect_signals(probe_result)
        for n in H
    ]


def _collect_signals(probe_result: Any) -> dict[str, Any]:
    """Return the states and gates, in [-1, 1]. A gate that is also a state appears once."""
    states = {
        n if n == "h" else f"tanh({n})": v if n == "h" else np.tanh(v)
        for n, v in probe_result.states.items()
    }
    return states | {
        f"gate {name}": v
        for name, v in probe_result.gates.items()
        if name not in probe_result.states
    }


def iterate_activations(
    model: LanguageModel, ids: Any, segments: list[tuple[int, int]]
) -> Iterator[tuple[Any, Any, Any]]:
    """Yield, for one window of `segments` at a time, the token indices [N], activations [N, units]
    and logits [N, V] after each token has been read."""
    if model.settings.lines:  # every line starts from zeros, at the preceding newline
        newline_indices = np.flatnonzero(ids == model.vocabulary.start_id)
        boundaries = [
            [a, *newline_indices[(a < newline_indices) & (newline_indices < b)], b]
            for a, b in segments
        ]
        segments = [pair for edges in boundaries for pair in itertools.pairwise(edges)]
    for first_segment in range(0, len(segments), BATCH_SIZE):
        starts, ends = np.array(segments[first_segment : first_segment + BATCH_SIZE]).T
        context_starts = np.maximum(0, starts - CONTEXT_LENGTH)
        if model.settings.lines:
            context_starts = newline_indices[
                np.searchsorted(newline_indices, starts, side="right") - 1
            ]
        state = None
        for t in range(0, (starts - context_starts).max(), WINDOW_LENGTH):
            window = ids.take(
                context_starts + np.arange(t, t + WINDOW_LENGTH)[:, None], mode="clip"
            )
            with model.inference_mode():
                lengths = np.clip(starts - context_starts - t, 0, WINDOW_LENGTH)
                _, state = model.rnn(model.embedding(window), state, lengths)
        max_length = (ends - starts).max()
        for t in range(0, max_length, WINDOW_LENGTH):
            indices = starts + np.arange(t, min(t + WINDOW_LENGTH, max_length))[:, None]  # [T, B]
            with model.inference_mode(), tr.probe(model.rnn) as probe_result:
                logits, state = model(ids.take(indices, mode="clip"), state)
            mask = indices < ends
            values = np.stack(list(_collect_signals(probe_result).values())).transpose(
                2, 3, 1, 0, 4
            )[mask]
            yield indices[mask], values.reshape(len(values), -1), logits.numpy()[mask]
