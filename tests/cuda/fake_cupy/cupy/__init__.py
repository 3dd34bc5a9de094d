"""A fake CuPy that runs on the CPU, and is at least as strict as the real one.

It has only the names below, its arrays can't be mixed with NumPy's, `empty` is filled with NaN, and
a RawKernel's real source is compiled with g++ (kernels.py). `counts` has the numbers of launches
and synchronizations.
"""

import numpy as np

from cupy import cuda as cuda
from cupy.arrays import (
    Memory,
    copy_to_device,
    counts,
    ndarray,
    read_to_host,
    unwrap_argument,
    wrap_device_function,
)
from cupy.kernels import RawKernel as RawKernel

__version__ = "fake"

UFUNCS = """abs add arccos arcsin arctan arctan2 ceil cos cosh exp expm1 floor isfinite log log1p
log2 log10 maximum minimum rint sign sin sinh sqrt tan tanh trunc"""
FUNCTIONS = dict.fromkeys(UFUNCS.split(), "") | {  # with the keywords that each accepts
    "arange": "dtype",
    "argpartition": "axis",
    "broadcast_to": "",
    "clip": "",
    "full": "dtype",
    "isclose": "",
    "mean": "axis dtype keepdims",
    "ones": "dtype",
    "where": "",
    "zeros": "dtype",
    "zeros_like": "",
}
globals().update(
    {name: wrap_device_function(getattr(np, name), keys) for name, keys in FUNCTIONS.items()}
)

ATOMIC_ADD_DTYPES = ("int32", "uint32", "uint64", "float16", "float32", "float64")


def _add_at(a, indices, b):
    if a.dtype.name not in ATOMIC_ADD_DTYPES:
        raise TypeError(f"cupy.add.at only supports {ATOMIC_ADD_DTYPES}, got {a.dtype}")
    counts.launch()
    key = a._normalize_key(indices if isinstance(indices, tuple) else (indices,))
    np.add.at(a.values, key, np.asarray(unwrap_argument(b)).astype(a.dtype))


globals()["add"].at = _add_at


def argsort(a, axis=-1, kind=None):
    if kind not in (None, "stable"):
        raise ValueError(f"kind can only be None or 'stable', got {kind!r}")
    return wrap_device_function(np.argsort)(a, axis, "stable")


def empty(shape, dtype=float):
    return ndarray(Memory.new(shape, dtype))


def array(obj, dtype=None, *, order="K"):
    counts.launch()
    return copy_to_device(
        np.array(obj.values if isinstance(obj, ndarray) else obj, dtype, order=order)
    )


def asarray(a, dtype=None):
    return a if isinstance(a, ndarray) and dtype in (None, a.dtype) else array(a, dtype)


def asnumpy(a):
    return read_to_host(a).copy()


def may_share_memory(a, b):
    return np.may_share_memory(a.values, b.values)


def take(a, indices, *, axis=None):
    return wrap_device_function(lambda a, i: np.take(a, i, axis, mode="wrap"))(a, indices)


def matmul(a, b, /):
    for operand in (a, b):  # cuBLAS takes a matrix or its transpose, and the rest is copied
        counts.launch(not (operand.values.flags.forc and operand.ndim <= 2))
    return wrap_device_function(np.matmul)(a, b)


def concatenate(tup, axis=0):
    if not all(isinstance(part, ndarray) for part in tup):
        raise TypeError("Only cupy arrays can be concatenated")
    counts.launch(len(tup) - 1)  # a copy for each
    return wrap_device_function(np.concatenate)(tup, axis)


def stack(tup, axis=0):
    return concatenate([wrap_device_function(np.expand_dims)(part, axis) for part in tup], axis)
