"""Memory estimates, to raise an error before the operating system would kill the process."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path

from tinyrnn.backend import get_backend
from tinyrnn.lm.settings import Settings

GATE_COUNTS = {"lstm": 4, "gru": 3, "rnn": 1}
WEIGHT_COPIES = 12  # of each weight: its gradient, Adam's moments, updates, the best, a checkpoint
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
MAX_BEAM_BYTES = 4 * 10**9


class InsufficientMemoryError(MemoryError):
    pass


def count_weights(settings: Settings, V: int) -> int:
    """Return the number of elements in a model's `state_dict`, without building the model."""
    E, H, layers = settings.embedding, settings.hidden, settings.layers
    column_count = E + (layers - 1) * H + layers * (H + 2)  # the inputs, the states and two biases
    return V * E + GATE_COUNTS[settings.cell] * H * column_count + V * (H + 1)


def get_memory_limit() -> float:
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError):  # Windows raises MemoryError by itself
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def check_memory(settings: Settings, V: int, token_count: int, backend_name: str) -> None:
    """Raise InsufficientMemoryError if training on batches of `token_count` tokens cannot fit."""
    backend, limit = get_backend(backend_name), get_memory_limit()
    saved_floats = settings.layers * settings.hidden * backend.saved_floats_per_unit
    model_bytes = 4 * WEIGHT_COPIES * count_weights(settings, V)
    step_bytes = 4 * token_count * (saved_floats + 2 * settings.embedding + 3 * V) * backend.on_host
    if model_bytes + step_bytes > limit:
        flags = "--hidden, --layers or --embedding" if 2 * model_bytes > limit else "--batch-size"
        flags += " or --seq-length" * (2 * model_bytes <= limit and not settings.lines)
        raise InsufficientMemoryError(
            f"out of memory: training would take about {(model_bytes + step_bytes) // 10**6:,} "
            f"MB, and there are {limit // 10**6:,}: lower {flags}"
        )


def estimate_candidate_bytes(settings: Settings, V: int, length: int) -> int:
    """Return an upper bound on the peak memory of `beam_search`, per candidate."""
    H, state_count = settings.hidden, 2 if settings.cell == "lstm" else 1
    states = 3 * settings.layers * state_count * H  # the previous, per-layer and stacked copies
    activations = 2 * settings.embedding + (3 * GATE_COUNTS[settings.cell] + 2) * H
    scores = 44 * V  # logits, log-probabilities, float64 sums and the indices that sort them
    history = (20 if V <= 257 else 52) * length  # CPython allocates each int above 256
    return 4 * (states + activations) + scores + history + 200


def check_beam_memory(settings: Settings, V: int, length: int, width: int) -> None:
    """Raise ValueError if the search needs over MAX_BEAM_BYTES or half of the machine's memory."""
    candidate_bytes = estimate_candidate_bytes(settings, V, length)
    limit = int(min(MAX_BEAM_BYTES, get_memory_limit() / 2))
    if width * candidate_bytes > limit:
        raise ValueError(
            f"--beam {width} needs about {width * candidate_bytes // 10**6:,} MB of memory, and "
            f"the limit is {limit // 10**6:,} MB: use --beam {limit // candidate_bytes} or less"
        )
