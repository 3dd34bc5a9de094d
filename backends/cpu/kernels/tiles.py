"""The two micro-kernels of matrix multiplication, whose operands must stay in registers."""

from __future__ import annotations

import itertools
from typing import Any

from numba.core import cgutils

from tinyrnn_backends.cpu.host import TILE_ROWS, TILE_VECTORS
from tinyrnn_backends.cpu.kernels.pointers import (
    I64,
    define_intrinsic,
    emit_intrinsic_call,
    emit_prefetch,
    get_void_type,
)
from tinyrnn_backends.cpu.kernels.vectors import (
    broadcast,
    emit_load,
    emit_store,
    get_type_suffix,
    make_constant,
    make_vector_type,
    shuffle,
)


def _emit_offset(builder: Any, pointer: Any, index: Any, stride: Any) -> Any:
    index, stride = (I64(n) if isinstance(n, int) else n for n in (index, stride))
    return builder.gep(pointer, [builder.mul(index, stride)])


@define_intrinsic(get_void_type)
def multiply_tile(
    builder: Any, sizes: Any, a: Any, b: Any, c: Any, addend: Any, prefetch: Any
) -> None:
    """c = addend + a @ b, for up to TILE_ROWS rows and one packed panel b of columns.

    sizes is (rows, columns, depth). a is (pointer, row stride, column stride), and the rest
    are (pointer, row stride). One cache line of `prefetch` is prefetched in each iteration.
    There is a loop for each tile shape, and a switch that selects one.
    """
    groups = sizes, a, c, addend, prefetch
    sizes, a, c, addend, prefetch = (cgutils.unpack_tuple(builder, group) for group in groups)
    rows, columns, depth = sizes
    width = make_vector_type(b.type.pointee).count
    vector_count = builder.sdiv(builder.add(columns, I64(width - 1)), I64(width))
    done = builder.append_basic_block()
    switch = builder.switch(builder.add(builder.mul(rows, I64(8)), vector_count), done)
    for m, n in itertools.product(range(1, TILE_ROWS + 1), range(1, TILE_VECTORS + 1)):
        switch.add_case(I64(m * 8 + n), case := builder.append_basic_block())
        builder.position_at_end(case)
        _emit_tile_loop(builder, m, n, columns, depth, a, b, c, addend, prefetch)
        builder.branch(done)
    builder.position_at_end(done)


def _emit_tile_loop(builder: Any, m: int, n: int, columns: Any, depth: Any, *operands: Any) -> None:
    (a, a_row_stride, a_column_stride), b, c, addend, prefetch = operands
    vector_type = make_vector_type(b.type.pointee)
    width, indices = vector_type.count, list(itertools.product(range(m), range(n)))

    def emit_address(matrix: Any, i: int, j: int) -> Any:
        return _emit_offset(builder, _emit_offset(builder, matrix[0], i, matrix[1]), j, width)

    sums = {
        index: cgutils.alloca_once_value(builder, make_constant(vector_type, 0))
        for index in indices
    }
    for i, j in indices:
        emit_prefetch(builder, emit_address(c, i, j), 1)
    a_rows = [_emit_offset(builder, a, i, a_row_stride) for i in range(m)]
    with cgutils.for_range(builder, depth) as loop:
        b_row = _emit_offset(builder, b, loop.index, TILE_VECTORS * width)
        right = [emit_load(builder, _emit_offset(builder, b_row, j, width)) for j in range(n)]
        if m > 2:
            emit_prefetch(builder, _emit_offset(builder, prefetch[0], loop.index, prefetch[1]), 2)
        for i in range(m):
            scalar = builder.load(_emit_offset(builder, a_rows[i], loop.index, a_column_stride))
            left = broadcast(builder, scalar, width)
            for j in range(n):
                terms = left, right[j], builder.load(sums[i, j])
                total = emit_intrinsic_call(
                    builder, f"llvm.fmuladd.{get_type_suffix(vector_type)}", vector_type, *terms
                )
                builder.store(total, sums[i, j])
    last_lane_count = builder.sub(columns, I64((n - 1) * width))
    for i, j in indices:
        count = last_lane_count if j == n - 1 else None
        initial = emit_load(builder, emit_address(addend, i, j), count)
        emit_store(
            builder, emit_address(c, i, j), builder.fadd(builder.load(sums[i, j]), initial), count
        )


@define_intrinsic(get_void_type)
def transpose(builder: Any, source: Any, stride: Any, target: Any, target_stride: Any) -> None:
    """Transpose a square block one vector wide, by interleaving its rows log₂(width) times."""
    width = make_vector_type(source.type.pointee).count
    rows = [emit_load(builder, _emit_offset(builder, source, i, stride)) for i in range(width)]
    interleaving = [i // 2 + i % 2 * width for i in range(2 * width)]
    for _ in range(width.bit_length() - 1):
        rows = [
            shuffle(builder, a, b, half)
            for a, b in zip(rows, rows[width // 2 :])
            for half in (interleaving[:width], interleaving[width:])
        ]
    for i, row in enumerate(rows):
        emit_store(builder, _emit_offset(builder, target, i, target_stride), row)
