"""Matrix multiplication on this backend's thread pool, which would contend with BLAS's pool."""

from __future__ import annotations

import numpy as np

from tinyrnn.arrays import Array, DType
from tinyrnn_backends.cpu.cache import load_kernel
from tinyrnn_backends.cpu.host import PANEL_BYTES, VECTOR_BYTES
from tinyrnn_backends.cpu.memory import empty, make_contiguous
from tinyrnn_backends.cpu.threads import choose_thread_count, launch_kernel

SCRATCH_BYTES = 9 << 16 if VECTOR_BYTES == 64 else 5 << 16  # about half of a level 2 cache


def get_gemm_address(dtype: DType) -> int:
    """Return the address of the routine that kernels call to multiply by a packed matrix."""
    return load_kernel("matmul.gemm_packed", dtype).address


def _get_strided_matrix(matrix: Array) -> tuple[Array, int, int]:
    """Return `matrix`, copied if neither stride is 1, and its strides in elements."""
    size, (row_stride, column_stride) = matrix.itemsize, matrix.strides
    if row_stride != size and column_stride != size:
        return make_contiguous(matrix), matrix.shape[1], 1
    return matrix, row_stride // size, column_stride // size


def pack_matrix(b: Array, reader_count: int) -> Array:
    """Pack `b` [K, N] into panels, for repeated multiplication by `reader_count` threads."""
    (k, n), width = b.shape, PANEL_BYTES // b.itemsize
    packed = empty((-(-n // width) * width * k,), b.dtype, aligned=True)
    thread_count = min(reader_count, choose_thread_count(k * n / 8))
    launch_kernel(
        load_kernel("matmul.pack_matrix", b.dtype),
        thread_count,
        k,
        n,
        *_get_strided_matrix(b),
        packed,
    )
    return packed


def run_gemm(a: Array, b: Array, bias: Array | None = None, row_stride: int = 0) -> Array:
    """Return bias + a [M, K] @ b [K, N], none of them empty, with `row_stride` columns if that is
    given."""
    (m, k), n, dtype = a.shape, b.shape[1], a.dtype
    if k != len(b) or b.dtype != dtype:
        raise ValueError(f"can't multiply {dtype} {a.shape} by {b.dtype} {b.shape}")
    c = empty((m, row_stride or n), dtype)
    thread_count = choose_thread_count((m + 8) * n * k / 80)
    scratch_size = SCRATCH_BYTES // a.itemsize
    launch_kernel(
        load_kernel("matmul.gemm", dtype),
        thread_count,
        get_gemm_address(dtype),
        m,
        n,
        k,
        *_get_strided_matrix(a),
        *_get_strided_matrix(b),
        c,
        row_stride or n,
        np.zeros(n, dtype) if bias is None else make_contiguous(bias),
        empty((thread_count, scratch_size), dtype),
        scratch_size,
    )
    return c


def matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    """np.matmul, plus `bias`. Small matrices are faster in NumPy, which uses one thread for
    them."""
    if a.ndim == 2 == b.ndim and a.dtype.kind == "f" and a.dtype == b.dtype:
        (m, k), n = a.shape, b.shape[1]
        if m * n * k > 1 << 18 and m > 1 and n > 1:
            return run_gemm(a, b, bias)
    result: Array = np.matmul(a, b)
    return result if bias is None else result + bias
