"""NumPy functions on tensors: the result is recorded, or no gradient was required."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyrnn.engine.support.base import TensorBase

# NumPy turns `array + tensor` into np.add(array, tensor). We turn it into tensor.__radd__(array).
REFLECTED = {
    "add": "__radd__",
    "subtract": "__rsub__",
    "multiply": "__rmul__",
    "divide": "__rtruediv__",
    "floor_divide": "__rfloordiv__",
    "remainder": "__rmod__",
    "power": "__rpow__",
    "matmul": "__rmatmul__",
    "bitwise_and": "__rand__",
    "bitwise_or": "__ror__",
    "less": "__gt__",
    "less_equal": "__ge__",
    "greater": "__lt__",
    "greater_equal": "__le__",
    "equal": "__eq__",
    "not_equal": "__ne__",
}


class NumpyProtocols(TensorBase):
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if self.requires_grad:
            raise TypeError(
                "a NumPy function would remove this tensor from the computational graph. Use "
                "tinyrnn's own function, or call .numpy() first if no gradient should pass"
            )
        return np.asarray(self.numpy(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *values: Any, **options: Any) -> Any:
        is_operator = method == "__call__" and ufunc.__name__ in REFLECTED and not options
        if is_operator and isinstance(values[1], TensorBase):
            return getattr(values[1], REFLECTED[ufunc.__name__])(values[0])
        return self.__array_function__(getattr(ufunc, method), (), values, options)

    def __array_function__(self, function: Any, types: Any, values: Any, options: Any) -> Any:
        options = {name: _convert_tensors(value) for name, value in options.items()}
        return function(*_convert_tensors(values), **options)


def _convert_tensors(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_convert_tensors, value))
    if isinstance(value, TensorBase):
        value = np.asarray(value)  # an error for a tensor that requires a gradient
        value.flags.writeable = False  # it is a copy, so a write (out=tensor) would be lost
    return value
