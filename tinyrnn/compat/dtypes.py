"""The names of dtypes, conversions between them, and the legacy types such as `LongTensor`."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

from tinyrnn.arrays import DType, float32, float64, int64
from tinyrnn.compat.shapes import Size
from tinyrnn.engine.functions import tensor
from tinyrnn.engine.support.coercion import parse_shape
from tinyrnn.engine.tensor import Tensor

__all__ = [
    "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "IntTensor",
    "LongTensor", "ShortTensor", "bool", "double", "dtype", "finfo", "float", "float32", "float64",
    "get_default_dtype", "iinfo", "int", "int8", "int16", "int32", "int64", "is_floating_point",
    "is_tensor", "long", "set_default_dtype", "set_default_tensor_type", "short", "uint8",
]  # fmt: skip

dtype, finfo, iinfo = np.dtype, np.finfo, np.iinfo
int8, int16, int32, uint8 = np.dtype("int8"), np.dtype("int16"), np.dtype("int32"), np.dtype("u1")
float, double, short, int, long, bool = float32, float64, int16, int32, int64, np.dtype("bool")


class TensorType(type):
    """A legacy type: a constructor, and a name for a dtype on a kind of device."""

    dtype: DType
    is_cuda: builtins.bool

    def __call__(cls, *size_or_data: Any, device: Any = None) -> Tensor:
        return construct_legacy(size_or_data, cls.dtype, "cuda" if cls.is_cuda else device)

    def __instancecheck__(cls, instance: object) -> builtins.bool:
        if not isinstance(instance, Tensor):
            return False
        return instance.dtype == cls.dtype and instance.array_backend.on_host != cls.is_cuda


def construct_legacy(size_or_data: tuple[Any, ...], dtype: DType, device: Any) -> Tensor:
    """Zeros if the arguments are integers or a Size, and otherwise a copy of the one argument."""
    if len(size_or_data) == 1 and not isinstance(size_or_data[0], builtins.int | np.integer | Size):
        return tensor(size_or_data[0], dtype, device=device)
    return tensor(np.zeros(parse_shape(size_or_data or (0,)), dtype), device=device)


TYPE_NAMES: dict[DType, str] = {}


def make_tensor_type(name: str, dtype: DType, is_cuda: builtins.bool = False) -> TensorType:
    TYPE_NAMES[dtype] = name
    return TensorType(name, (), {"dtype": dtype, "is_cuda": is_cuda})


FloatTensor = make_tensor_type("FloatTensor", float32)
DoubleTensor = make_tensor_type("DoubleTensor", float64)
LongTensor = make_tensor_type("LongTensor", int64)
IntTensor = make_tensor_type("IntTensor", int32)
ShortTensor = make_tensor_type("ShortTensor", int16)
CharTensor = make_tensor_type("CharTensor", int8)
ByteTensor = make_tensor_type("ByteTensor", uint8)
BoolTensor = make_tensor_type("BoolTensor", bool)


def convert_type(input: Tensor, dtype: Any = None, non_blocking: builtins.bool = False) -> Any:
    """Convert to a dtype, a legacy type or its name. With no argument, return that name."""
    if dtype is None:
        return f"torch.{'' if input.array_backend.on_host else 'cuda.'}{TYPE_NAMES[input.dtype]}"
    if dtype is Tensor:
        dtype = FloatTensor
    if isinstance(dtype, TensorType):
        return input.to("cuda" if dtype.is_cuda else "cpu", dtype.dtype)
    if not isinstance(dtype, str):
        return input.to(dtype=dtype)
    for candidate, name in TYPE_NAMES.items():
        if dtype in (f"torch.{name}", f"torch.cuda.{name}"):
            return input.to("cuda" if ".cuda." in dtype else "cpu", candidate)
    raise ValueError(f"type: {dtype!r} is not the name of a type, such as 'torch.FloatTensor'")


def type_as(input: Tensor, other: Tensor) -> Tensor:
    return input.to(other)


def make_conversion(dtype: DType) -> Callable[[Tensor], Tensor]:
    return lambda input: input.convert(input.array_backend, dtype)


def is_tensor(obj: Any) -> builtins.bool:
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> builtins.bool:
    return input.dtype.kind == "f"


def element_size(input: Tensor) -> builtins.int:
    return input.dtype.itemsize


def get_default_dtype() -> DType:
    return float32


def set_default_dtype(d: Any) -> None:
    if d != float32:
        raise NotImplementedError(
            f"the default dtype is always float32, not {d}: call .double() on the model and inputs"
        )


def set_default_tensor_type(t: Any) -> None:
    if t is not FloatTensor and t != "torch.FloatTensor":
        raise NotImplementedError(
            "the default tensor type is always FloatTensor: use set_default_device for the GPU, "
            "and call .double() on the model and inputs for float64"
        )
