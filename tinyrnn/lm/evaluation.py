"""How well a model predicts a text: on average, and token by token."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tinyrnn.arrays import Array
from tinyrnn.files import FilePath
from tinyrnn.lm.checkpoints import load
from tinyrnn.lm.lines import IGNORE_INDEX, Lines, frame_lines
from tinyrnn.lm.model import LanguageModel
from tinyrnn.lm.progress import Progress, make_bar
from tinyrnn.lm.text import DEFAULT_ENCODING, Files, expand_paths, load_text, normalise_text
from tinyrnn.lm.vocabulary import format_tokens
from tinyrnn.nn.functional import cross_entropy

WINDOW_LENGTH = 50  # time steps in memory at once
MAX_BATCH_SIZE, MIN_SEGMENT_LENGTH = 48, 1000  # a long text is split into segments, run as a batch
WARMUP_LENGTH = 100  # each segment first reads this many tokens of the previous one, for context

Window = tuple[Array, Array, bool]  # inputs and targets [T, B], and whether the state is kept


class Evaluation(NamedTuple):
    loss: float  # cross-entropy, in nats per token
    bits: float  # the same in bits
    perplexity: float  # exp(loss): the size of a uniform distribution with the same loss
    tokens: int  # the number of scored tokens
    unknown: int  # out-of-vocabulary count: characters are skipped, and words become <unk>
    unknown_tokens: list[str]  # the distinct out-of-vocabulary tokens


def evaluate(
    model: FilePath | LanguageModel,
    files: Files = (),
    *,
    text: str | None = None,
    encoding: str = DEFAULT_ENCODING,
    backend: str = "auto",
    progress: bool = False,
) -> Evaluation:
    """Score a model, or the one in a model file, on files and directories or on `text`."""
    model = load(model, backend)
    text = load_text(expand_paths(files), text, encoding, Progress(progress).log_message)
    text = frame_lines(text) if model.settings.lines else text
    ids, unknown = model.vocabulary.encode(text), model.vocabulary.count_unknown(text)
    if len(ids) < 2:
        raise ValueError(
            f"scoring requires at least 2 in-vocabulary {model.vocabulary.unit}s, and the "
            f"text has {len(ids)}"
            + (f". The vocabulary lacks {format_tokens(unknown)}" if unknown else "")
        )
    loss = compute_mean_loss(model, ids, progress)
    if not loss < 700:  # exp would overflow
        raise FloatingPointError(f"the loss is {loss:.3g}: this model's weights have diverged")
    bits = loss / math.log(2)
    return Evaluation(loss, bits, math.exp(loss), len(ids) - 1, unknown.total(), list(unknown))


def log_probabilities(
    model: FilePath | LanguageModel, text: str, *, backend: str = "auto"
) -> list[tuple[str, float]]:
    """Return each token of `text` with its natural log-probability, given the previous tokens.

    The first follows a newline, as a sample's does. A model of lines scores each line alone,
    with its newline. An unknown word is scored as <unk>, and an unknown character is an error.
    """
    model, text = load(model, backend), normalise_text(text)
    vocabulary = model.vocabulary
    if model.settings.tokens == "char" and (unknown := vocabulary.count_unknown(text)):
        raise ValueError(
            f"the model's vocabulary lacks {format_tokens(unknown)}: remove that from the text"
        )
    segments = frame_lines(text).split("\n")[1:-1] if model.settings.lines else [text]
    token_scores: list[tuple[str, float]] = []
    with model.inference_mode():
        for segment in segments:
            ids = vocabulary.encode(segment + "\n" if model.settings.lines else segment)
            inputs, state = np.append(vocabulary.start_id, ids)[:-1, None], None
            for start in range(0, len(ids), WINDOW_LENGTH):
                logits, state = model(inputs[start : start + WINDOW_LENGTH], state)
                targets = ids[start : start + WINDOW_LENGTH].tolist()
                losses = cross_entropy(logits[:, 0], targets, reduction="none").tolist()
                token_scores += [(vocabulary.tokens[i], -loss) for i, loss in zip(targets, losses)]
    return token_scores


def compute_mean_loss(model: LanguageModel, ids: Array, progress: bool = False) -> float:
    """Return the mean cross-entropy of ids[1:], scoring each token exactly once."""
    windows = (
        _iterate_line_windows(Lines(ids)) if model.settings.lines else _iterate_text_windows(ids)
    )
    total_loss, state = 0.0, None
    bar = make_bar(windows, unit=" windows", delay=1, leave=False) if progress else windows
    with model.inference_mode():
        for inputs, targets, continues_previous in bar:
            logits, state = model(inputs, state if continues_previous else None)
            logits, targets = logits.reshape(targets.size, -1), targets.reshape(-1)
            total_loss += cross_entropy(
                logits, targets, ignore_index=IGNORE_INDEX, reduction="sum"
            ).item()
    return total_loss / (len(ids) - 1)


def _iterate_text_windows(ids: Array) -> Iterator[Window]:
    target_count = len(ids) - 1
    B = max(1, min(MAX_BATCH_SIZE, target_count // MIN_SEGMENT_LENGTH))
    stride = math.ceil(
        (target_count - WARMUP_LENGTH) / B
    )  # from the start of one segment to that of the next
    segment_length, segment = stride + WARMUP_LENGTH, np.arange(B)
    for start in range(0, segment_length, WINDOW_LENGTH):
        t = np.arange(start, min(start + WINDOW_LENGTH, segment_length))[:, None]
        indices = segment * stride + t  # [T, B]; the last segment may run past the end
        score_mask = (indices < target_count) & ((t >= WARMUP_LENGTH) | (segment == 0))
        inputs, next_ids = ids.take([indices, indices + 1], mode="clip").astype(np.int64)
        yield inputs, np.where(score_mask, next_ids, IGNORE_INDEX), start > 0


def _iterate_line_windows(lines: Lines) -> Iterator[Window]:
    order = np.argsort(lines.lengths, kind="stable")  # lines of one length need no padding
    for start_index in range(0, len(lines), MAX_BATCH_SIZE):
        line_indices = order[start_index : start_index + MAX_BATCH_SIZE]
        for start in range(0, lines.lengths[line_indices].max(), WINDOW_LENGTH):
            yield *lines.get_batch(line_indices, start, start + WINDOW_LENGTH), start > 0
