"""Matrix multiplication.

The right operand is first packed into panels, each one tile wide, so that the innermost loop reads
it sequentially: panel p holds the columns from p × width, in row-major order.
"""

from __future__ import annotations

from tinyrnn_backends.cpu.host import TILE_ROWS, TILE_VECTORS
from tinyrnn_backends.cpu.kernels.pointers import Floats, call_address, inlined, partition_range
from tinyrnn_backends.cpu.kernels.tiles import multiply_tile, transpose
from tinyrnn_backends.cpu.kernels.vectors import get_lane_count, load, store

BLOCK_DEPTH = 256  # panel rows in one block, so that the block stays in the cache
BLOCK_ROWS = 8 * TILE_ROWS


def gemm_packed(
    m: int,
    n: int,
    k: int,
    a: Floats,
    a_row_stride: int,
    a_column_stride: int,
    packed: Floats,
    c: Floats,
    c_row_stride: int,
    addend: Floats,
    addend_stride: int,
    prefetch: Floats,
    prefetch_stride: int,
) -> None:
    """c [m, n] = addend + a [m, k] @ packed. `addend` may be c, or a bias with a row stride of 0.

    It also prefetches the start of k rows of `prefetch` or, if `prefetch_stride` is 0, the next
    block of `packed`.
    """
    width = TILE_VECTORS * get_lane_count(a)
    tile_count = (m + TILE_ROWS - 1) // TILE_ROWS
    if tile_count == 0:
        return
    # Balanced: 25 rows are 5 tiles of 5.
    min_height = m // tile_count
    extra_row_count = m % tile_count
    block_count = (k + BLOCK_DEPTH - 1) // BLOCK_DEPTH
    block_depth = (k + block_count - 1) // block_count
    for j in range(0, n, width):
        for s in range(block_count):
            p = s * block_depth
            b, depth = packed + (j * k + p * width), min(block_depth, k - p)
            initial, initial_stride = (
                (addend + j, addend_stride) if p == 0 else (c + j, c_row_stride)
            )
            prefetch_address = b + depth * width
            stride = get_lane_count(a)
            tile_offset = depth * get_lane_count(a)
            if j + width >= n and s == block_count - 1:
                prefetch_address = b  # the last block: the next may be another thread's
            if prefetch_stride and j == 0:
                prefetch_address, stride, tile_offset = prefetch, prefetch_stride, get_lane_count(a)
            i = 0
            for t in range(tile_count):
                height = min_height + (t < extra_row_count)
                multiply_tile(
                    (height, min(width, n - j), depth),
                    (a + (i * a_row_stride + p * a_column_stride), a_row_stride, a_column_stride),
                    b,
                    (c + (i * c_row_stride + j), c_row_stride),
                    (initial + i * initial_stride, initial_stride),
                    (prefetch_address + min(t, 3) * tile_offset, stride),
                )
                i += height


@inlined
def _pack_panels(
    k: int, n: int, b: Floats, b_row_stride: int, b_column_stride: int, packed: Floats
) -> None:
    """One of b's strides must be 1. The last vector of the last panel is padded with zeros."""
    W = get_lane_count(b)
    width = TILE_VECTORS * W
    if b_column_stride == 1:
        for p in range(k):
            for j in range(0, n, W):
                out = packed + (j // width * width * k + j % width + p * width)
                store(out, load(b + (p * b_row_stride + j), n - j), W)
        return
    for j in range(0, n, W):
        out, source = packed + (j // width * width * k + j % width), b + j * b_column_stride
        aligned_depth = k // W * W if j + W <= n else 0
        for p in range(0, aligned_depth, W):
            transpose(source + p, b_column_stride, out + p * width, width)
        for p in range(aligned_depth, k):
            store(out + p * width, 0, W)
            for i in range(min(W, n - j)):
                out[p * width + i] = source[i * b_column_stride + p]


def pack_matrix(
    phase: int,
    thread_index: int,
    thread_count: int,
    k: int,
    n: int,
    b: Floats,
    b_row_stride: int,
    b_column_stride: int,
    packed: Floats,
) -> None:
    start, end = partition_range(n, thread_index, thread_count, TILE_VECTORS * get_lane_count(b))
    _pack_panels(
        k,
        end - start,
        b + start * b_column_stride,
        b_row_stride,
        b_column_stride,
        packed + start * k,
    )


def gemm_prepacked(
    phase: int,
    thread_index: int,
    thread_count: int,
    gemm_address: int,
    m: int,
    n: int,
    k: int,
    a: Floats,
    packed: Floats,
    c: Floats,
    c_row_stride: int,
    bias: Floats,
) -> None:
    """Compute c = bias + a @ packed, for a contiguous `a` of few rows."""
    j, end = partition_range(n, thread_index, thread_count, TILE_VECTORS * get_lane_count(a))
    call_address(
        gemm_address,
        (m, end - j, k, a, k, 1, packed + j * k, c + j, c_row_stride, bias + j, 0, a, 0),
    )


def gemm(
    phase: int,
    thread_index: int,
    thread_count: int,
    gemm_address: int,
    m: int,
    n: int,
    k: int,
    a: Floats,
    a_row_stride: int,
    a_column_stride: int,
    b: Floats,
    b_row_stride: int,
    b_column_stride: int,
    c: Floats,
    c_row_stride: int,
    bias: Floats,
    scratch: Floats,
    scratch_size: int,
) -> None:
    """Compute c = bias + a @ b. Each thread has `scratch_size` elements of `scratch`, half of its
    L2 cache."""
    W = get_lane_count(a)
    width = TILE_VECTORS * W
    if m >= n or n < thread_count * width:
        row_start, row_end = partition_range(m, thread_index, thread_count, 1)
        left, right = 0, n
    else:
        row_start, row_end = 0, m
        left, right = partition_range(n, thread_index, thread_count, width)
    block_count = (k + BLOCK_DEPTH - 1) // BLOCK_DEPTH
    block_depth = (k + block_count - 1) // block_count
    a_buffer = scratch + thread_index * scratch_size
    packed = a_buffer + BLOCK_DEPTH * BLOCK_ROWS
    stripe_width = (scratch_size - BLOCK_DEPTH * BLOCK_ROWS) // (block_depth * width) * width
    for stripe in range((right - left + stripe_width - 1) // stripe_width):
        j = left + stripe * stripe_width
        column_count = min(stripe_width, right - j)
        for s in range(block_count):
            p = s * block_depth
            depth = min(block_depth, k - p)
            _pack_panels(
                depth,
                column_count,
                b + (p * b_row_stride + j * b_column_stride),
                b_row_stride,
                b_column_stride,
                packed,
            )
            for i in range(row_start, row_end, BLOCK_ROWS):
                row_count = min(BLOCK_ROWS, row_end - i)
                block = a + (i * a_row_stride + p * a_column_stride)
                row_stride = a_row_stride
                column_stride = a_column_stride
                prefetch = block + BLOCK_ROWS, 0
                # Transposed: gather its strided cache lines.
                if a_row_stride == 1 and a_column_stride > BLOCK_ROWS:
                    for q in range(depth):
                        for r in range(0, row_count, W):
                            vector = load(block + (q * a_column_stride + r), row_count - r)
                            store(a_buffer + (q * BLOCK_ROWS + r), vector, W)
                    if i + BLOCK_ROWS >= row_end:
                        block = a + (row_start - BLOCK_ROWS + (p + block_depth) * a_column_stride)
                    prefetch = block + BLOCK_ROWS, a_column_stride
                    block, column_stride = a_buffer, BLOCK_ROWS
                out = c + (i * c_row_stride + j)
                addend = (bias + j, 0) if p == 0 else (out, c_row_stride)
                sizes = (row_count, column_count, depth)
                call_address(
                    gemm_address,
                    (
                        *sizes,
                        block,
                        row_stride,
                        column_stride,
                        packed,
                        out,
                        c_row_stride,
                        *addend,
                        *prefetch,
                    ),
                )
