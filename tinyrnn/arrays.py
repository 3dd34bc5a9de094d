"""The types of arrays and array namespaces, and two functions that every layer needs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]  # a NumPy array, or one with its interface: CuPy's, or a symbol
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Index: TypeAlias = tuple[Any, ...]  # what stands between the brackets of x[...]

float32, float64, int64 = np.dtype("float32"), np.dtype("float64"), np.dtype("int64")


class Namespace(Protocol):
    """The type of `xp`: numpy, cupy, or any object with their functions."""

    def __getattr__(self, name: str) -> Callable[..., Array]: ...


def sum_accurately(x: Array, axis: int | Shape, keepdims: bool = False) -> Array:
    """Sum in 64 bits: a long float32 sum drifts, and a sum of small integers overflows."""
    is_float = x.dtype.kind == "f"
    total: Array = x.sum(axis=axis, dtype=float64 if is_float else int64, keepdims=keepdims)
    return total.astype(x.dtype, copy=False) if is_float else total


def flatten_leading_dims(x: Array) -> Array:
    """Reshape [..., D] to one matrix [N, D]."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
