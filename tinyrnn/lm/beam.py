"""Beam search: an approximate search for the most probable token sequence."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tinyrnn.lm.model import LanguageModel, map_state
from tinyrnn.nn.functional import log_softmax
from tinyrnn.nn.substitution import substitute_parameters


def beam_search(
    model: LanguageModel, token: int, state: Any, length: int, width: int, end: int | None = None
) -> list[list[int]]:
    """Return up to `width` sequences of `length` tokens that follow `token`, most probable first.

    A sequence that reaches the token `end` is complete, and is returned without it.
    """
    tokens, scores = np.array([token]), np.zeros(1)  # each candidate's last token and log p
    is_complete, history = np.array([False]), []
    step_model = substitute_parameters(model, {})  # a copy with the same weights
    step_model.rnn.unroll = (
        True  # for one time step, a fused layer's setup costs more than it saves
    )
    with step_model.inference_mode():
        for _ in range(length):
            # The candidates run as one batch. Extend each by every token, and keep the best.
            logits, state = step_model(tokens[None], state)
            log_p = log_softmax(logits[0], dim=1).numpy()
            if end is not None:  # a complete sequence can only repeat `end`, with log p = 0
                log_p[is_complete], log_p[is_complete, end] = -np.inf, 0
            candidate_scores = scores[:, None] + log_p
            kth = -min(width, candidate_scores.size)
            threshold = np.partition(candidate_scores, kth, axis=None)[kth]
            top_indices = np.flatnonzero(~(candidate_scores < threshold))
            top_indices = top_indices[
                np.argsort(-candidate_scores.flat[top_indices], kind="stable")[:width]
            ]
            parents, tokens = np.unravel_index(
                top_indices[candidate_scores.flat[top_indices] != -np.inf], log_p.shape
            )
            scores, is_complete = candidate_scores[parents, tokens], tokens == end
            state = map_state(operator.itemgetter(np.s_[:, parents]), state)
            history.append(np.array([parents, tokens], np.int32))
            if is_complete.all():
                break

    sequences, candidates = np.empty((len(tokens), len(history)), np.int32), np.arange(len(tokens))
    for t in reversed(range(len(history))):  # follow the back-pointers
        candidates, sequences[:, t] = history[t][:, candidates]
    return [[i for i in sequence.tolist() if i != end] for sequence in sequences]
