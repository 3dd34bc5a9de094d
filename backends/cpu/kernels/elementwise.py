"""Kernels that make one pass over their arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinyrnn.nn.primitives import hash_uint32
from tinyrnn_backends.cpu.kernels.functions import clamp_min, exp, log
from tinyrnn_backends.cpu.kernels.pointers import Floats, Ints, inlined, partition_range
from tinyrnn_backends.cpu.kernels.vectors import (
    first_lane,
    get_lane_count,
    lane_max,
    lane_sum,
    load,
    select_first_lanes,
    splat,
    store,
)

inlined(hash_uint32)

update: Any = None  # the generated source sets both of these
ARRAYS = 0


def pointwise(
    phase: int, thread_index: int, thread_count: int, jobs: Ints, count: int, scalars: Floats
) -> None:
    """Apply the generated `update` to `count` jobs. Each is a size, then the id() of each array."""
    for i in range(count):
        job = jobs + i * (1 + ARRAYS)
        start, end = partition_range(job[0], thread_index, thread_count, 64)
        update(end - start, start, job + 1, scalars)


@inlined
def find_row_max(x: Floats, n: int) -> float:
    maximum = splat(x, -math.inf)
    for j in range(0, n, get_lane_count(x)):
        maximum = clamp_min(select_first_lanes(load(x + j, n - j), n - j, -math.inf), maximum)
    result: float = lane_max(maximum)
    return result


def cross_entropy(
    phase: int,
    thread_index: int,
    thread_count: int,
    row_count: int,
    n: int,
    logits: Floats,
    targets: Ints,
    ignore: int,
    losses: Floats,
    stats: Floats,
) -> None:
    """`stats` receives each row's maximum logit and sum of exponentials, for the gradient."""
    row_start, row_end = partition_range(row_count, thread_index, thread_count, 1)
    for i in range(row_start, row_end):
        stats[2 * i] = find_row_max(logits + i * n, n)
    for i in range(row_start, row_end):  # short loops, so that the processor overlaps many rows
        x, total = logits + i * n, splat(logits, 0)
        for j in range(0, n, get_lane_count(x)):
            total = total + select_first_lanes(exp(load(x + j, n - j) - stats[2 * i]), n - j, 0)
        losses[i] = stats[2 * i + 1] = lane_sum(total)
    for i in range(row_start, row_end, get_lane_count(losses)):
        store(losses + i, log(load(losses + i, row_end - i)), row_end - i)
    for i in range(row_start, row_end):
        is_included = targets[i] != ignore
        losses[i] = losses[i] - (logits[i * n + targets[i]] - stats[2 * i]) if is_included else 0


def cross_entropy_gradient(
    phase: int,
    thread_index: int,
    thread_count: int,
    row_count: int,
    n: int,
    logits: Floats,
    targets: Ints,
    ignore: int,
    stats: Floats,
    grad: Floats,
    grad_stride: int,
    out: Floats,
) -> None:
    row_start, row_end = partition_range(row_count, thread_index, thread_count, 1)
    for i in range(row_start, row_end):
        x, y, is_included = logits + i * n, out + i * n, targets[i] != ignore
        scale = grad[i * grad_stride] / stats[2 * i + 1]
        for j in range(0, n, get_lane_count(x)):
            p = exp(load(x + j, n - j) - stats[2 * i]) * scale if is_included else splat(x, 0)
            store(y + j, p, n - j)
    for i in range(row_start, row_end):
        if targets[i] != ignore:
            out[i * n + targets[i]] -= grad[i * grad_stride]


def dropout(
    phase: int,
    thread_index: int,
    thread_count: int,
    size: int,
    period: int,
    x: Floats,
    key: int,
    threshold: int,
    scale: Floats,
    out: Floats,
) -> None:
    start, end = partition_range(period, thread_index, thread_count, 64)
    factor, zero = scale[0], first_lane(splat(x, 0))
    for repeat in range(size // period):
        base = repeat * period
        for i in range(start, end):
            is_kept = hash_uint32(np.uint32(i), np.uint32(key)) >= np.uint32(threshold)
            value = x[base + i] * factor
            out[base + i] = value if is_kept else zero


def gather_rows(
    phase: int,
    thread_index: int,
    thread_count: int,
    count: int,
    n: int,
    table: Floats,
    ids: Ints,
    out: Floats,
) -> None:
    row_start, row_end = partition_range(count, thread_index, thread_count, 1)
    for i in range(row_start, row_end):
        for j in range(0, n, get_lane_count(out)):
            store(out + (i * n + j), load(table + (ids[i] * n + j), n - j), n - j)


def scatter_rows(
    phase: int,
    thread_index: int,
    thread_count: int,
    count: int,
    n: int,
    values: Floats,
    ids: Ints,
    out: Floats,
) -> None:
    """out[ids[i]] += values[i]. One thread owns each row, so its summation order is fixed."""
    for i in range(count):
        if ids[i] % thread_count == thread_index:
            total = out + ids[i] * n
            for j in range(0, n, get_lane_count(out)):
                store(total + j, load(total + j, n - j) + load(values + (i * n + j), n - j), n - j)


def sum_columns(
    phase: int,
    thread_index: int,
    thread_count: int,
    row_count: int,
    n: int,
    x: Floats,
    sums: Floats,
) -> None:
    """Accumulate into row `thread_index` of `sums`, which must be zero-initialized."""
    row_start, row_end = partition_range(row_count, thread_index, thread_count, 1)
    out = sums + thread_index * (n + 32)
    for block in range(row_start, row_end, 16):
        for j in range(0, n, get_lane_count(x)):
            total = splat(x, 0)
            for i in range(block, min(block + 16, row_end)):
                total = total + load(x + (i * n + j), n - j)
            store(out + j, load(out + j, get_lane_count(x)) + total, get_lane_count(x))


def sum_of_squares(
    phase: int, thread_index: int, thread_count: int, n: int, x: Floats, sums: Floats
) -> None:
    start, end = partition_range(n, thread_index, thread_count, 64)
    double_total = 0.0
    # blocks are summed in the array's dtype, and their total in float64
    for block in range(start, end, 1024):
        total = splat(x, 0)
        for j in range(block, min(block + 1024, end), get_lane_count(x)):
            value = load(x + j, end - j)
            total = total + value * value
        double_total += lane_sum(total)
    sums[thread_index] = double_total
