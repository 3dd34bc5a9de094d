"""Multiplying a few rows by a weight matrix, as a loop that calls a layer once per time step does.

Packing the weight would then cost more than the multiplication, so its packed form is cached. An
array that a tensor holds is never written, so an entry is valid until its array is freed.
"""

from __future__ import annotations

import weakref

import numpy as np

from tinyrnn.arrays import Array
from tinyrnn_backends.cpu.cache import load_kernel
from tinyrnn_backends.cpu.matmul import get_gemm_address, matmul, pack_matrix, run_gemm
from tinyrnn_backends.cpu.memory import empty, make_contiguous
from tinyrnn_backends.cpu.threads import choose_thread_count, launch_kernel

MAX_ROW_COUNT = 128  # with more rows, packing is a small part of a multiplication's time
MAX_CACHED_WEIGHT_BYTES = 16 << 20

_packed_weights: dict[tuple[int, bool], tuple[weakref.ref[Array], Array]] = {}


def get_packed_weight(W: Array, transpose: bool, reader_count: int) -> Array:
    key, cache = (id(W), transpose), _packed_weights
    if (entry := cache.get(key)) is not None:
        return entry[1]
    packed = pack_matrix(W.T if transpose else W, reader_count)
    if W.nbytes <= MAX_CACHED_WEIGHT_BYTES:
        cache[key] = weakref.ref(W, lambda _: cache.pop(key, None)), packed
    return packed


def multiply_by_weight(
    x: Array, W: Array, transpose: bool, bias: Array | None = None, row_stride: int = 0
) -> Array:
    """Return bias + x @ W, or x @ Wᵀ, with `row_stride` columns if that is given."""
    b = W.T if transpose else W
    (m, k), n, dtype = x.shape, b.shape[1], x.dtype
    is_supported = dtype.kind == "f" and dtype == W.dtype and k == len(b) and m * n * k > 0
    is_supported = is_supported and (bias is None or bias.shape == (n,))
    if not is_supported or (not row_stride and (m == 1 or m * n * k <= 1 << 16)):
        return matmul(x, b, bias)
    if m > MAX_ROW_COUNT or W.nbytes > MAX_CACHED_WEIGHT_BYTES:
        return run_gemm(x, b, bias, row_stride)
    y, thread_count = empty((m, row_stride or n), dtype), choose_thread_count((m + 2) * n * k / 80)
    launch_kernel(
        load_kernel("matmul.gemm_prepacked", dtype),
        thread_count,
        get_gemm_address(dtype),
        *(m, n, k),
        make_contiguous(x),
        get_packed_weight(W, transpose, thread_count),
        y,
        row_stride or n,
        np.zeros(n, dtype) if bias is None else make_contiguous(bias),
    )
    return y
