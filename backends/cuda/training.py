"""The rest of a training step: the embedding's gradient, clipping and the optimizer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tinyrnn.arrays import Array, DType
from tinyrnn.scan import FusionError
from tinyrnn_backends.compiler.tracing import trace_optimizer
from tinyrnn_backends.cuda.codegen import render_optimizer
from tinyrnn_backends.cuda.device import REDUCTION_BYTES, Device, choose_thread_count, pack_struct

MAX_TABLE_BYTES = 3072  # of the 4096-byte limit on a kernel's arguments
MAX_GRADIENTS_PER_LAUNCH = 64  # in a launch; see training.cu


def scatter_add(device: Device, total: Array, index: tuple[Any, ...], values: Array) -> None:
    xp = device.cupy
    arrays = [component for component in index if hasattr(component, "dtype")]
    index = tuple(
        xp.asarray(component) if isinstance(component, np.ndarray) else component
        for component in index
    )
    if all(component.dtype.kind == "b" for component in arrays):  # no element is indexed twice
        total[index] += values
        return
    if not values.size:
        return
    if len(index) == 1:
        ids, size = index[0].astype(np.int64, copy=False), len(total)
    else:  # rows of one element
        ids, size = xp.arange(total.size).reshape(total.shape)[index], total.size
    n, values = total.size // size, device.make_contiguous(values.astype(total.dtype, copy=False))
    block_count = 1 << (min(size, ids.size, 4 * device.multiprocessor_count) - 1).bit_length()
    kernel = device.get_kernel("training.cu", "scatter_rows", total.dtype)
    arguments = (
        ids.size,
        n,
        size,
        values,
        device.make_contiguous(ids),
        (target := device.make_contiguous(total)),
    )
    device.launch(kernel, (block_count,), choose_thread_count(n), 0, *arguments)
    if target is not total:
        total[...] = target


def _pack_tables(records: list[list[Any]], max_count: int) -> Iterator[tuple[int, Array]]:
    """Yield, for each launch, the record count and a by-value table of sizes and addresses."""
    for start in range(0, len(records), max_count):
        entries = [
            [record[0].size, *(a.data.ptr for a in record)]
            for record in records[start : start + max_count]
        ]
        table = np.zeros((max_count, len(entries[0])), np.uint64)
        table[: len(entries)] = entries
        yield len(entries), pack_struct(table, np.uint64)


def _batch_by_dtype(
    device: Device, records: list[list[Array]]
) -> Iterator[tuple[DType, tuple[int, int], Array]]:
    """For each launch over `records`: its dtype, its grid and its table."""
    block_count = min(32, device.choose_block_count(max(record[0].size for record in records)))
    for dtype in dict.fromkeys(record[0].dtype for record in records):
        batch_records = [record for record in records if record[0].dtype == dtype]
        for count, table in _pack_tables(batch_records, MAX_GRADIENTS_PER_LAUNCH):
            yield dtype, (block_count, count), table


def sum_squares(device: Device, arrays: Sequence[Array]) -> Array:
    records = [[array, array] for array in map(device.make_contiguous, arrays)]
    launches = list(_batch_by_dtype(device, records))
    sums, offset = device.cupy.empty(sum(x * y for _, (x, y), _ in launches), np.float64), 0
    for dtype, grid, table in launches:
        kernel = device.get_kernel("training.cu", "sum_of_squares", dtype)
        device.launch(kernel, grid, 256, REDUCTION_BYTES, table, offset, sums)
        offset += grid[0] * grid[1]
    total: Array = sums.sum()
    return total


def scale_arrays(device: Device, arrays: Sequence[Array], factor: Array) -> list[Array]:
    records = [[device.make_contiguous(a), device.cupy.empty(a.shape, a.dtype)] for a in arrays]
    for dtype, grid, table in _batch_by_dtype(device, records):
        device.launch(device.get_kernel("training.cu", "scale", dtype), grid, 256, 0, table, factor)
    return [scaled for _, scaled in records]


def apply_updates(
    device: Device,
    flag: Array,
    update: Callable[..., Any],
    step: int,
    records: Sequence[Sequence[Array]],
) -> list[Sequence[Array]]:
    """While the error `flag` is set, every parameter and slot keeps its value."""
    xp = device.cupy
    dtype, input_count = records[0][0].dtype, len(records[0])
    try:
        program, scalars = trace_optimizer(update, step, records)
    except FusionError:  # a user's optimizer that is not pointwise
        return [
            [
                xp.where(flag[0] != 0, *pair)
                for pair in zip((p, *slots), update(xp, step, p, g, *slots))
            ]
            for p, g, *slots in records
        ]
    results = [[xp.empty(record[0].shape, dtype) for _ in program.outputs] for record in records]
    jobs = [
        [*map(device.make_contiguous, record), *result] for record, result in zip(records, results)
    ]
    max_count = MAX_TABLE_BYTES // (8 + 8 * len(jobs[0]))
    source = render_optimizer(program, input_count, len(scalars), max_count)
    kernel = device.get_kernel("optimizer.cu", "step", dtype, source)
    block_count = device.choose_block_count(max(record[0].size for record in records))
    for count, table in _pack_tables(jobs, max_count):
        device.launch(
            kernel, (block_count, count), 256, 0, table, pack_struct(scalars, dtype), flag
        )
    return list(results)
