"""Sample a token, as tinyrnn/lm/sampling.py defines it."""

from __future__ import annotations

from tinyrnn_backends.cpu.kernels.elementwise import find_row_max
from tinyrnn_backends.cpu.kernels.functions import exp
from tinyrnn_backends.cpu.kernels.pointers import Floats, Ints, as_float, inlined
from tinyrnn_backends.cpu.kernels.vectors import (
    get_lane_count,
    lane_sum,
    load,
    select_first_lanes,
    splat,
    store,
    where,
)


@inlined
def _reduce_above_cutoff(w: Floats, n: int, cutoff: float, by_mass: bool) -> float:
    """Return the count, or with `by_mass` the sum, of the weights that are >= `cutoff`."""
    total = splat(w, 0)
    for j in range(0, n, get_lane_count(w)):
        value = load(w + j, n - j)
        total = total + select_first_lanes(
            where(cutoff <= value, value if by_mass else splat(w, 1), 0), n - j, 0
        )
    result: float = lane_sum(total)
    return result


@inlined
def _find_max_cutoff(w: Floats, n: int, min_cutoff: float, target: float, by_mass: bool) -> float:
    """Bisect on the bit patterns, which is exact: positive floats sort as their bits do."""
    low, high = 0, 0x3FF0000000000001  # 0, and the next float after 1
    while high - low > 1:
        middle = (low + high) // 2
        if _reduce_above_cutoff(w, n, as_float(middle), by_mass) >= target:
            low = middle
        else:
            high = middle
    cutoff: float = as_float(low)
    return max(min_cutoff, cutoff)


def sample_token(
    phase: int,
    thread_index: int,
    thread_count: int,
    n: int,
    logits: Floats,
    temperature: float,
    top_k: int,
    top_p: float,
    uniforms: Ints,
    position: Ints,
    tokens: Ints,
    last_token: Ints,
) -> None:
    """Write a token to `last_token` and to tokens[position[0]], where -1 means NaN logits."""
    w, max_logit, token = logits, find_row_max(logits, n), -1
    if temperature == 0:
        for i in range(n - 1, -1, -1):
            if logits[i] == max_logit:
                token = i
    else:
        for j in range(0, n, get_lane_count(w)):
            store(w + j, exp((load(w + j, n - j) - max_logit) / max(temperature, 1e-30)), n - j)
        cutoff = 0.0
        if 0 < top_k < n:
            cutoff = _find_max_cutoff(w, n, cutoff, top_k, False)
        if top_p < 1:
            cutoff = _find_max_cutoff(
                w, n, cutoff, top_p * _reduce_above_cutoff(w, n, cutoff, True), True
            )
        total = 0.0
        for j in range(0, n, get_lane_count(w)):
            value = load(w + j, n - j)
            value = where(value < cutoff, 0, value)
            store(w + j, value, n - j)
            total += lane_sum(value)
        remaining = as_float(uniforms[position[0]]) * total
        for i in range(n if total > 0 else 0):
            if w[i] > 0:
                token, remaining = i, remaining - w[i]
                if remaining < 0:
                    break
    tokens[position[0]], last_token[0] = token, max(token, 0)
    position[0] += 1
