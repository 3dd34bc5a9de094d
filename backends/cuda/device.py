"""Find a usable GPU, read its limits, and launch kernels on it."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tinyrnn.arrays import Array, DType
from tinyrnn.backend import BackendUnavailable

MAX_THREADS = 512  # in a block; must match __launch_bounds__ in common.cu
REDUCTION_BYTES = 32 * 8  # bytes of shared memory for `reduce_block` in common.cu
NO_DEVICE_STATUS = 100  # cudaErrorNoDevice


def _import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        if error.name == "cupy":
            raise BackendUnavailable(
                'CuPy is not installed: pip install "cupy-cuda12x[ctk]" (for CUDA 13, cupy-cuda13x)'
            ) from error
        raise BackendUnavailable(
            f"CuPy is installed but can't be imported: {_summarize_error(error)}"
        ) from error
    runtime = cupy.cuda.runtime
    try:
        driver = runtime.driverGetVersion() // 1000
    except RuntimeError:
        driver = 0
    if not driver:
        raise BackendUnavailable("CuPy finds no NVIDIA driver: install one, or use a GPU machine")
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status != NO_DEVICE_STATUS:
            raise BackendUnavailable(
                f"CuPy is incompatible with the driver, which is for CUDA {driver} "
                f"({_summarize_error(error)}): replace it with "
                f" cupy-cuda{driver}x, or update the driver"
            ) from error
        count = 0
    if not count:
        raise BackendUnavailable(
            "there is an NVIDIA driver but no device: check CUDA_VISIBLE_DEVICES, or on Colab "
            "choose a GPU runtime"
        )
    return cupy


def _summarize_error(error: Exception) -> str:
    return " ".join(str(error).replace("=", "").split())[:300]


@functools.cache
def _read_source(name: str) -> str:
    return (Path(__file__).parent / name).read_text("utf-8")


def assemble_source(file: str, dtype: DType, generated_source: str = "") -> str:
    """Return NVRTC's input: the dtype, common.cu, the `generated_source` code and `file`."""
    c_type = "float" if dtype == np.float32 else "double"
    return "\n".join(
        [f"typedef {c_type} real;", _read_source("common.cu"), generated_source, _read_source(file)]
    )


def choose_thread_count(count: int) -> int:
    """Return `count` rounded up to a multiple of the warp size, and at most MAX_THREADS."""
    return min(MAX_THREADS, -(-count // 32) * 32)


def pack_struct(values: ArrayLike, dtype: DTypeLike) -> Array:
    """Pack `values` as the by-value kernel argument `struct { T items[N]; }`."""
    array = np.asarray(values, dtype).reshape(-1)
    return array.view(np.dtype([("items", dtype, array.shape)]))


def pack_addresses(arrays: Iterable[Any]) -> Array:
    """Pack a struct of pointers, with null for None and at the end, since C has no empty arrays."""
    return pack_struct(
        [*(0 if array is None else array.data.ptr for array in arrays), 0], np.uint64
    )


class Device:
    def __init__(self) -> None:
        self.cupy = cupy = _import_cupy()
        self._kernels: dict[Any, Any] = {}
        self._get_ones = functools.lru_cache(16)(cupy.ones)
        try:  # NVRTC and cuBLAS are loaded on first use, so use them
            properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
            square = cupy.ones((2, 2), np.float32)
            cupy.matmul(square, square).sum().item()
        except Exception as error:
            raise BackendUnavailable(
                f"CuPy finds a GPU but can't compute on it ({_summarize_error(error)}). "
                'If the CUDA libraries are missing, run pip install "cupy-cuda12x[ctk]"'
            ) from error
        self.name: str = properties["name"].decode()
        self.multiprocessor_count: int = properties["multiProcessorCount"]
        self.shared_bytes: int = max(
            properties["sharedMemPerBlock"], properties["sharedMemPerBlockOptin"]
        )
        self.cache_bytes: int = properties["l2CacheSize"]

    def get_kernel(self, file: str, name: str, dtype: DType, generated_source: str = "") -> Any:
        key = (file, name, dtype, generated_source)
        if key not in self._kernels:
            kernel = self.cupy.RawKernel(assemble_source(file, dtype, generated_source), name)
            # No kernel has static shared memory, so all of it may be dynamic.
            kernel.max_dynamic_shared_size_bytes = self.shared_bytes
            self._kernels[key] = kernel
        return self._kernels[key]

    def launch(
        self,
        kernel: Any,
        grid: tuple[int, ...],
        thread_count: int,
        shared_bytes: int,
        *arguments: Any,
    ) -> None:
        """A Python int is passed as `long long`, and a float as `double`."""
        values = tuple(np.int64(a) if isinstance(a, int) else a for a in arguments)
        kernel(grid, (thread_count,), values, shared_mem=shared_bytes)

    def make_contiguous(self, array: Array) -> Array:
        """Return `array`, or a copy if it is not C-contiguous: kernels don't support strides."""
        return array if array.flags.c_contiguous else array.copy(order="C")

    def sum_rows(self, matrix: Array) -> Array:
        """Sum `matrix` over axis 0 in one cuBLAS call, with a cached vector of ones."""
        total: Array = self.cupy.matmul(self._get_ones(len(matrix), matrix.dtype), matrix)
        return total

    def choose_block_count(self, size: int) -> int:
        """Return the number of 256-thread blocks for a pass over `size` elements."""
        return max(1, min(-(-size // 1024), 4 * self.multiprocessor_count))
