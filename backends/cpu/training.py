"""The rest of a training step: the embedding's gradient, clipping and the optimizer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinyrnn.arrays import Array, DType, Index
from tinyrnn_backends.compiler.tracing import Program, trace_optimizer
from tinyrnn_backends.cpu.cache import Kernel, load_kernel
from tinyrnn_backends.cpu.codegen import render_pointwise
from tinyrnn_backends.cpu.memory import empty, make_contiguous
from tinyrnn_backends.cpu.threads import choose_thread_count, launch_kernel


def is_row_scatter(total: Array, index: Index, values: Array) -> bool:
    """Whether `scatter_rows` can compute total[index] += values."""
    ids = index[0] if len(index) == 1 else None
    if type(ids) is not np.ndarray or ids.dtype != np.int64 or not (ids.size and total.size):
        return False
    is_compatible = values.dtype == total.dtype and values.shape == ids.shape + total.shape[1:]
    return is_compatible and total.flags.c_contiguous


def scatter_rows(total: Array, ids: Array, values: Array) -> None:
    kernel = load_kernel("elementwise.scatter_rows", total.dtype)
    thread_count = choose_thread_count(values.size / 8)
    launch_kernel(
        kernel,
        thread_count,
        ids.size,
        total[0].size,
        make_contiguous(values),
        make_contiguous(ids % len(total)),
        total,
    )


def sum_squares(arrays: Sequence[Array]) -> float:
    total = 0.0
    for array in arrays:
        thread_count = choose_thread_count(array.size / 16)
        sums = np.empty(thread_count, array.dtype)
        kernel = load_kernel("elementwise.sum_of_squares", array.dtype)
        launch_kernel(kernel, thread_count, array.size, make_contiguous(array), sums)
        total += sum(sums.tolist())
    return total


def scale_array(array: Array, factor: float) -> Array:
    scaled: Array = np.multiply(array, factor, empty(array.shape, array.dtype))
    return scaled


@functools.lru_cache(64)
def _load_pointwise_kernel(program: Program, input_count: int, dtype: DType) -> Kernel:
    return load_kernel("elementwise.pointwise", dtype, render_pointwise(program, input_count))


def apply_updates(
    update: Callable[..., Any], step: int, records: Sequence[Sequence[Array]]
) -> list[Sequence[Array]]:
    dtype, input_count = records[0][0].dtype, len(records[0])
    program, scalars = trace_optimizer(update, step, records)
    results: list[Sequence[Array]] = []
    jobs, keepalive, size = [], [], 0
    for record in records:
        p = record[0]
        results.append([empty(p.shape, dtype) for _ in program.outputs])
        keepalive.append(arrays := [*map(make_contiguous, record), *results[-1]])
        jobs += [p.size, *map(id, arrays)]
        size += p.size * input_count
    kernel = _load_pointwise_kernel(program, input_count, dtype)
    launch_kernel(
        kernel, choose_thread_count(size / 10), np.array(jobs, np.int64), len(records), scalars
    )
    return results
