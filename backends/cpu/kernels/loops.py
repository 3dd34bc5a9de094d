"""The forward and backward time loops of tinyrnn/scan.py, with a generated `update`.

Batch elements are independent, so usually each thread runs its own through all T time steps, in a
single phase. With `lockstep`, for a small batch or a large W_hh, the threads partition the columns
of each matrix multiplication instead; a time step is then two phases, the multiplication and the
update.

`hs` is [T + 1, B, H], and `cs` [T + 1, states - 1, B, H] holds the other states. Step t reads index
t and writes index t + 1, or the opposite if `reverse`. A step stride of 0 keeps only the latest
value. If `id_stride` is 1, batch element b at step t reads its x from row ids[t, b] of `xs`.
"""

from __future__ import annotations

from typing import Any

from tinyrnn_backends.cpu.host import FALSE_SHARING_PADDING, TILE_VECTORS
from tinyrnn_backends.cpu.kernels.pointers import (
    Floats,
    Ints,
    call_address,
    inlined,
    partition_range,
)
from tinyrnn_backends.cpu.kernels.vectors import get_lane_count, load, store

update: Any = None  # the generated source sets all of these
GATES = STATES = PARAMETERS = SUMMED = SPILLS = 0


@inlined
def _copy_values(source: Floats, target: Floats, n: int) -> None:
    for j in range(0, n, get_lane_count(source)):
        store(target + j, load(source + j, n - j), n - j)


@inlined
def _fill_zeros(target: Floats, n: int) -> None:
    for j in range(0, n, get_lane_count(target)):
        store(target + j, 0, n - j)


def forward(
    phase: int,
    thread_index: int,
    thread_count: int,
    gemm_address: int,
    lockstep: int,
    T: int,
    B: int,
    H: int,
    reverse: int,
    lengths: Ints,
    has_lengths: int,
    ids: Ints,
    id_stride: int,
    xs: Floats,
    row_stride: int,
    packed: Floats,
    bias: Floats,
    h_projection: Floats,
    h_projection_stride: int,
    sums: Floats,
    sums_stride: int,
    hs: Floats,
    h_stride: int,
    cs: Floats,
    c_stride: int,
    output: Floats,
    parameters: Floats,
    scalars: Floats,
    spill: Floats,
) -> None:
    row_start, row_end = partition_range(B, thread_index, thread_count, 1)
    first_step, end_step = (phase // 2, phase // 2 + 1) if lockstep else (0, T)
    m0, m1, j0, j1 = row_start, row_end, 0, GATES * H
    if lockstep:
        m0, m1 = 0, B
        j0, j1 = partition_range(
            GATES * H, thread_index, thread_count, TILE_VECTORS * get_lane_count(xs)
        )
    spill = spill + thread_index * (SPILLS * H + FALSE_SHARING_PADDING)
    if not lockstep and h_projection_stride == 0:
        h_projection = h_projection + thread_index * FALSE_SHARING_PADDING
    direction = -1 if reverse else 1
    for step in range(first_step, end_step):
        t = T - 1 - step if reverse else step
        old, new = t + reverse, t + 1 - reverse
        h = h_projection + t * h_projection_stride
        if not lockstep or phase % 2 == 0:
            a, c = hs + (old * h_stride + m0 * H), h + (m0 * row_stride + j0)
            call_address(
                gemm_address,
                (m1 - m0, j1 - j0, H, a, H, 1, packed + j0 * H, c, row_stride, bias + j0, 0, a, 0),
            )
            if lockstep:
                return
        for b in range(row_start, row_end):
            h0, h1 = hs + (old * h_stride + b * H), hs + (new * h_stride + b * H)
            c0, c1 = cs + (old * c_stride + b * H), cs + (new * c_stride + b * H)
            index = t * B + b
            if has_lengths and t >= lengths[b]:
                _copy_values(h0, h1, H)
                for k in range(STATES - 1):
                    _copy_values(c0 + k * B * H, c1 + k * B * H, H)
                _fill_zeros(output + index * H, H)
                continue
            x = xs + (ids[index] if id_stride else index) * row_stride
            saved = sums + (t * sums_stride + b * row_stride)
            prefetch_addresses = (
                saved + direction * sums_stride,
                h1 + direction * h_stride,
                c1 + direction * c_stride,
            )
            update(
                H,
                B * H,
                x,
                h + b * row_stride,
                h0,
                c0,
                parameters,
                scalars,
                spill,
                saved,
                h1,
                c1,
                *prefetch_addresses,
            )
            if has_lengths:
                _copy_values(h1, output + index * H, H)


def backward(
    phase: int,
    thread_index: int,
    thread_count: int,
    gemm_address: int,
    lockstep: int,
    T: int,
    B: int,
    H: int,
    reverse: int,
    lengths: Ints,
    has_lengths: int,
    ids: Ints,
    id_stride: int,
    xs: Floats,
    row_stride: int,
    packed: Floats,
    h_projection: Floats,
    hs: Floats,
    cs: Floats,
    upstream: Floats,
    upstream_time_stride: int,
    upstream_batch_stride: int,
    grad: Floats,
    grad_xs: Floats,
    grad_x_stride: int,
    totals: Floats,
    total_row_count: int,
    parameters: Floats,
    scalars: Floats,
    spill: Floats,
) -> None:
    """Overwrite the projections with their gradients. `grad` [states, B, H] is the gradient of the
    final state on entry, and of the initial state on exit. Each thread has `total_row_count` rows
    of accumulators: one for each extra parameter, one for h, and one for x or for each id."""
    row_start, row_end = partition_range(B, thread_index, thread_count, 1)
    first_step, end_step = (phase // 2, phase // 2 + 1) if lockstep else (0, T)
    m0, m1, j0, j1 = row_start, row_end, 0, H
    if lockstep:
        m0, m1 = 0, B
        j0, j1 = partition_range(H, thread_index, thread_count, TILE_VECTORS * get_lane_count(xs))
    spill = spill + thread_index * (SPILLS * H + FALSE_SHARING_PADDING)
    totals = totals + thread_index * (total_row_count * row_stride + FALSE_SHARING_PADDING)
    shared_grad, next_step_offset = grad, B if reverse else -B
    if not lockstep:
        grad = grad + (1 + thread_index) * (STATES * B * H + FALSE_SHARING_PADDING)
        for k in range(STATES):
            _copy_values(
                shared_grad + (k * B + row_start) * H,
                grad + (k * B + row_start) * H,
                (row_end - row_start) * H,
            )
    if phase == 0:
        _fill_zeros(totals, total_row_count * row_stride)
    width = GATES * H
    for step in range(first_step, end_step):
        t = step if reverse else T - 1 - step
        if not lockstep or phase % 2 == 0:
            for b in range(row_start, row_end):
                index, old = t * B + b, t + reverse
                h = h_projection + index * row_stride
                grad_x = grad_xs + (t * grad_x_stride + b * row_stride)
                if has_lengths and t >= lengths[b]:
                    _fill_zeros(h, width)
                    _fill_zeros(grad_x, width)
                    continue
                table_row = ids[index] if id_stride else 0
                x = h if SUMMED else xs + (table_row if id_stride else index) * row_stride
                h0, c0 = hs + (old * B + b) * H, cs + (old * (STATES - 1) * B + b) * H
                upstream_row = upstream + (t * upstream_time_stride + b * upstream_batch_stride)
                total_h = totals + PARAMETERS * row_stride
                total_x = total_h + (1 + table_row) * row_stride
                gradients = (
                    upstream_row,
                    grad + b * H,
                    grad_x,
                    total_x,
                    total_h,
                    totals,
                    row_stride,
                )
                prefetch_addresses = (
                    h + next_step_offset * row_stride,
                    upstream_row + next_step_offset // B * upstream_time_stride,
                    c0 + next_step_offset * (STATES - 1) * H,
                )
                update(
                    H,
                    B * H,
                    x,
                    h,
                    h0,
                    c0,
                    parameters,
                    scalars,
                    spill,
                    *gradients,
                    *prefetch_addresses,
                )
            if lockstep:
                return
        a, c = h_projection + (t * B + m0) * row_stride, grad + (m0 * H + j0)
        call_address(
            gemm_address,
            (m1 - m0, j1 - j0, width, a, row_stride, 1, packed + j0 * width, c, H, c, H, a, 0),
        )
    if not lockstep:
        for k in range(STATES):
            _copy_values(
                grad + (k * B + row_start) * H,
                shared_grad + (k * B + row_start) * H,
                (row_end - row_start) * H,
            )
