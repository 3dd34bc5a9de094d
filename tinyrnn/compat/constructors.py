"""Constructors. Each takes `dtype`, `requires_grad`, and `device` or `backend`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tinyrnn.arrays import Array, Shape, float32
from tinyrnn.compat.dtypes import construct_legacy
from tinyrnn.engine import functions
from tinyrnn.engine.functions import eye, tensor
from tinyrnn.engine.support.base import copy_to_host
from tinyrnn.engine.support.coercion import parse_shape
from tinyrnn.engine.tensor import Tensor

__all__ = [
    "arange", "as_tensor", "empty", "empty_like", "eye", "from_numpy", "full", "full_like",
    "linspace", "logspace", "ones", "ones_like", "tensor", "zeros", "zeros_like",
]  # fmt: skip


def parse_size(shape: tuple[Any, ...], size: Any) -> Shape:
    """A shape may be written f(2, 3), f((2, 3)) or f(size=(2, 3))."""
    if shape and size is not None:
        raise TypeError(f"the size is given twice, as {shape} and as size={size}")
    return parse_shape(shape if size is None else (size,))


def zeros(*shape: Any, size: Any = None, **options: Any) -> Tensor:
    return functions.zeros(*(shape if size is None else parse_size(shape, size)), **options)


def ones(*shape: Any, size: Any = None, **options: Any) -> Tensor:
    return functions.ones(*(shape if size is None else parse_size(shape, size)), **options)


empty = zeros  # so that no result depends on stale memory


def full(size: Any, fill_value: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    value = copy_to_host(fill_value.item() if hasattr(fill_value, "item") else fill_value, dtype)
    return tensor(np.full(parse_shape((size,)), value), **options)


def arange(start: Any = 0, end: Any = None, step: Any = 1, **options: Any) -> Tensor:
    return functions.arange(*((0, start) if end is None else (start, end)), step, **options)


def linspace(start: Any, end: Any, steps: int, *, dtype: Any = None, **options: Any) -> Tensor:
    return tensor(np.linspace(float(start), float(end), steps), dtype or float32, **options)


def logspace(
    start: Any, end: Any, steps: int, base: float = 10.0, *, dtype: Any = None, **options: Any
) -> Tensor:
    values = np.logspace(float(start), float(end), steps, base=base)
    return tensor(values, dtype or float32, **options)


def from_numpy(ndarray: Array) -> Tensor:
    """A copy of an array: unlike PyTorch's, it does not share memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy needs an array, not {type(ndarray).__name__}: use tr.tensor")
    return tensor(ndarray)


def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    """`tensor(data)`, except that a tensor is only converted and stays in the graph."""
    if isinstance(data, Tensor):
        return data.to(device=device, dtype=dtype)
    return tensor(data, dtype, device=device)


# ---- Constructors whose dtype and device default to those of a tensor


def inherit_options(input: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    dtype, device = options.get("dtype") or input.dtype, options.get("device")
    return options | {"dtype": dtype, "device": input.backend if device is None else device}


def make_like(constructor: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """From `f(size, ...)`, the function `f_like(input, ...)`."""

    def construct_like(input: Tensor, *args: Any, **options: Any) -> Tensor:
        return constructor(input.shape, *args, **inherit_options(input, options))

    return construct_like


def make_new(constructor: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """From `f(...)`, the method `input.new_f(...)`."""

    def construct_new(input: Tensor, *args: Any, **options: Any) -> Tensor:
        return constructor(*args, **inherit_options(input, options))

    return construct_new


zeros_like, ones_like = make_like(zeros), make_like(ones)
empty_like, full_like = make_like(empty), make_like(full)


def new(input: Tensor, *size_or_data: Any, device: Any = None) -> Tensor:
    return construct_legacy(size_or_data, input.dtype, input.backend if device is None else device)
