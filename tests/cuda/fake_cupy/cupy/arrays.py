"""Fake device arrays, in memory with a guard region at each end."""

import contextlib
import math
import operator
import types

import numpy as np

from cupy import cuda


class Counts:
    """A launch is a kernel, a cuBLAS call, a fill or a copy. A synchronization is a read while work
    is queued, so the second of two consecutive reads counts only as a launch.
    """

    launches = synchronizations = 0
    queued = False

    def launch(self, count=1):
        self.launches += count
        self.queued |= bool(count)

    def read(self):
        self.launches += 1
        self.synchronizations += self.queued
        self.queued = False


counts = Counts()


class Memory:
    GUARD_BYTES = 256  # like uninitialized memory, a guard reads as NaN or as a huge index
    PATTERN = np.frombuffer(b"\x01\x00\xf9\x7f" * (GUARD_BYTES // 4), np.uint8)

    @classmethod
    def new(cls, shape, dtype):
        size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
        if size > cuda.device["totalGlobalMem"]:
            raise cuda.memory.OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        block = np.empty(2 * cls.GUARD_BYTES + size, np.uint8)
        block[: len(block) // 4 * 4].view(np.uint32)[:] = 0x7FF90001
        block[-cls.GUARD_BYTES :] = cls.PATTERN
        return block[cls.GUARD_BYTES : -cls.GUARD_BYTES].view(dtype).reshape(shape)

    @classmethod
    def owns_array(cls, values):
        return isinstance(values.base, np.ndarray) and values.base.dtype == np.uint8

    @classmethod
    def check(cls, values):
        guards = values.base[: cls.GUARD_BYTES], values.base[-cls.GUARD_BYTES :]
        if any(guard.tobytes() != cls.PATTERN.tobytes() for guard in guards):
            raise cuda.runtime.CUDARuntimeError(700, "a kernel wrote outside an array")


def copy_to_device(values):
    """Copy `values` into guarded memory. The order of the axes in memory is preserved."""
    values = np.asarray(values)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"Unsupported dtype {values.dtype}")
    if values.flags.c_contiguous:
        copy = Memory.new(values.shape, values.dtype)
    else:
        axes = np.argsort([-abs(stride) for stride in values.strides], kind="stable")
        copy = Memory.new(values.transpose(axes).shape, values.dtype).transpose(np.argsort(axes))
    copy[...] = values
    return ndarray(copy)


def read_to_host(array):
    counts.read()
    return array.values


def unwrap_argument(value):
    if isinstance(value, ndarray):
        return value.values
    if type(value) in (tuple, list):
        return type(value)(map(unwrap_argument, value))
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value


def wrap_device_function(function, keywords="", launches=1):
    def call(*args, **options):
        if unknown := set(options) - set(keywords.split()):
            raise TypeError(f"the fake CuPy doesn't support the keyword arguments {unknown}")
        with np.errstate(all="ignore"):
            result = function(*unwrap_argument(args), **options)
        if isinstance(result, np.ndarray) and Memory.owns_array(result):
            counts.launch(function.__name__.startswith("__i"))  # += launches; a view doesn't
            return ndarray(result)
        counts.launch(launches)
        order = "K" if function.__name__ in ("astype", "copy", "zeros_like") else "C"  # as in CuPy
        return copy_to_device(np.asarray(result, order=order))

    return call


class ndarray:
    __array_priority__ = 100
    __array_ufunc__ = __hash__ = None
    arrays_to_check = []  # noqa: RUF012  (arrays whose address was taken since the last kernel)

    def __init__(self, values):
        self.values = values

    @property
    def data(self):
        ndarray.arrays_to_check.append(self)
        return types.SimpleNamespace(ptr=self.values.ctypes.data)

    @property
    def T(self):
        return ndarray(self.values.T)

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __reduce__(self):
        return copy_to_device, (self.values,)

    def __len__(self):
        return len(self.values)

    def item(self):
        return read_to_host(self).item()

    def __bool__(self):
        return bool(read_to_host(self))

    def __int__(self):
        return int(read_to_host(self))

    def __float__(self):
        return float(read_to_host(self))

    def _normalize_key(self, key):
        """As in CuPy, an out-of-range array index wraps around, and a mask synchronizes."""
        parts = [p.values if isinstance(p, ndarray) else p for p in key]
        masks = [isinstance(p, np.ndarray) and p.dtype == bool for p in parts]
        axis_counts = [
            p.ndim if m else p is not None and p is not ... for p, m in zip(parts, masks)
        ]
        axis = 0
        for i, part in enumerate(parts):
            if masks[i]:
                counts.read()
            elif isinstance(part, np.ndarray):
                with contextlib.suppress(IndexError):  # too many indices, which NumPy reports
                    parts[i] = part % max(1, self.shape[axis])
            axis += self.ndim - sum(axis_counts) if part is ... else axis_counts[i]
        return (*parts, *[...] * all(part is not ... for part in parts))  # never a scalar

    def __getitem__(self, key):
        key = self._normalize_key(key if isinstance(key, tuple) else (key,))
        return wrap_device_function(lambda values: values[key])(self)

    def __setitem__(self, key, value):
        counts.launch()
        self.values[self._normalize_key(key if isinstance(key, tuple) else (key,))] = (
            unwrap_argument(value)
        )


ATTRIBUTES = "dtype flags itemsize nbytes ndim shape size strides"
REDUCTIONS = "all any argmax argmin max mean min sum"
METHODS = dict.fromkeys(REDUCTIONS.split(), "axis keepdims") | {
    "astype": "copy",
    "copy": "order",
    "cumsum": "axis",
    "reshape": "",
    "sum": "axis dtype keepdims",
    "swapaxes": "",
    "transpose": "",
}
for name in ATTRIBUTES.split():
    setattr(ndarray, name, property(operator.attrgetter(f"values.{name}")))
for name, keys in METHODS.items():  # a reduction may take two passes
    method = wrap_device_function(getattr(np.ndarray, name), keys, 1 + (name in REDUCTIONS.split()))
    setattr(ndarray, name, method)
BINARY = "add sub mul truediv floordiv mod pow and or xor rshift"
for operator_name in (f"{side}{name}" for name in BINARY.split() for side in ("", "r", "i")):
    setattr(
        ndarray,
        f"__{operator_name}__",
        wrap_device_function(getattr(np.ndarray, f"__{operator_name}__")),
    )
for operator_name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"):
    setattr(
        ndarray,
        f"__{operator_name}__",
        wrap_device_function(getattr(np.ndarray, f"__{operator_name}__")),
    )
