"""Operands of mixed kinds: bringing them to one backend and one floating-point dtype."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tinyrnn.arrays import Array, DType, Shape, float32, float64
from tinyrnn.backend import Backend, get_backend
from tinyrnn.engine import primitives
from tinyrnn.engine.primitives import Primitive, WithSaved
from tinyrnn.engine.support.base import (
    TensorBase,
    check_float_dtypes,
    copy_to_host,
    make_backend_error,
)
from tinyrnn.engine.tape import Edge

if TYPE_CHECKING:
    from tinyrnn.engine.tensor import Tensor

MATRIX_OPERATIONS = ("matmul", "linear", "recurrence")
Operands = tuple[Backend, DType | None, list[Array], list[Edge | None]]


def prepare_operands(values: Sequence[Any], name: str = "") -> Operands:
    """The common backend and float dtype (None if no tensor is a float) of tensors, arrays, lists
    and numbers, with each one's array and edge. Numbers stay numbers.

    As in PyTorch, float32 is promoted to float64, unless the operation `name` multiplies matrices.
    """
    arrays: list[Any] = []
    edges: list[Edge | None] = []
    backend = dtype = None
    for value in values:  # the usual case, in which nothing needs converting
        if isinstance(value, TensorBase):
            array = value.array
            if backend is None:
                backend, dtype = value.array_backend, array.dtype
            elif value.array_backend is not backend or array.dtype is not dtype:
                return _coerce_operands(values, name)
            arrays.append(array)
            edges.append(value.edge)
        elif type(value) is float or type(value) is int:
            arrays.append(value)
            edges.append(None)
        else:
            return _coerce_operands(values, name)
    if backend is None or dtype is None:
        return _coerce_operands(values, name)
    return backend, dtype if dtype.kind == "f" else None, arrays, edges


def _coerce_operands(values: Sequence[Any], name: str) -> Operands:
    # A list of tensors must stay in the graph, and a NumPy scalar must not choose the dtype.
    values = [v.item() if isinstance(v, np.generic) else stack_if_tensors(v) for v in values]
    tensors = [value for value in values if isinstance(value, TensorBase)]
    backend, dtype = find_common_backend(tensors), None
    if floats := [tensor for tensor in tensors if tensor.dtype.kind == "f"]:
        dtype = floats[0].dtype
        if any(tensor.dtype != dtype for tensor in floats):
            if name in MATRIX_OPERATIONS:
                check_float_dtypes(float32, float64)
            dtype = max(t.dtype for t in [t for t in floats if t.ndim] or floats)  # scalars yield
            values = [_convert_float(value, dtype) for value in values]
    arrays: list[Any] = []
    for value in values:
        if isinstance(value, TensorBase):
            array = value.get_array_on(backend)
            arrays.append(array if dtype is None or array.dtype == dtype else array.astype(dtype))
        elif tensors and isinstance(value, int | float):
            arrays.append(value)
        else:
            arrays.append(backend.from_host(copy_to_host(value, dtype)))
    edges = [value.edge if isinstance(value, TensorBase) else None for value in values]
    return backend, dtype, arrays, edges


def _convert_float(value: Any, dtype: DType) -> Any:
    is_float = isinstance(value, TensorBase) and value.dtype.kind == "f"
    return value.convert(value.array_backend, dtype) if is_float else value


def run_forward(
    primitive: Primitive,
    backend: Backend,
    dtype: DType | None,
    arrays: list[Array],
    options: dict[str, Any],
) -> Any:
    """Call the forward function, and give a floating-point output the operands' dtype."""
    try:
        output = primitive.forward(backend.xp, *arrays, **options)
    except ValueError as error:
        shapes = ", ".join(str(getattr(array, "shape", ())) for array in arrays)
        raise ValueError(f"{primitive.name} of shapes {shapes}: {error}") from error
    if type(output) is WithSaved:
        output, options["saved"] = output
    try:
        if output.dtype is dtype or output.dtype.kind != "f":
            return output
    except AttributeError:
        raise TypeError(
            f"{primitive.name} must return one array, not {type(output).__name__}"
        ) from None
    if dtype is None:  # a float from integers, as in 1 / 2, is computed in float32
        floats = [a if isinstance(a, int | float) else a.astype(float32) for a in arrays]
        return run_forward(primitive, backend, float32, floats, options)
    return output.astype(dtype, copy=False)


def find_common_backend(tensors: Sequence[TensorBase]) -> Backend:
    """Where an operation runs. Host backends share their arrays, and a host tensor that requires
    no gradient is transferred to a GPU."""
    if not tensors:
        return get_backend("default")
    backend = tensors[0].array_backend
    for tensor in tensors:
        if tensor.array_backend is not backend:
            break
    else:
        return backend
    reference = get_backend("numpy")
    ranked = [(not t.array_backend.on_host, t.array_backend is not reference) for t in tensors]
    backend = tensors[ranked.index(max(ranked))].array_backend
    for tensor in () if backend.on_host else tensors:
        if tensor.array_backend is not backend and (
            tensor.edge or not tensor.array_backend.on_host
        ):
            raise make_backend_error(backend, tensor.array_backend)
    return backend


def stack_if_tensors(data: Any) -> Any:
    """Stack a list that has a tensor in it at any depth. Return any other `data` unchanged."""
    tensor = _find_tensor(data) if isinstance(data, list | tuple) else None
    if tensor is None:
        return data
    return type(tensor).apply_primitive(primitives.stack_arrays, *data, axis=0)


def _find_tensor(data: Any) -> TensorBase | None:
    if isinstance(data, TensorBase):
        return data
    if not isinstance(data, list | tuple) or set(map(type, data)) <= {int, float, bool}:
        return None
    return next((found for found in map(_find_tensor, data) if found is not None), None)


def coerce_like(value: Any, like: TensorBase) -> Tensor:
    """`value` as a tensor. A list or an array takes the dtype of `like`, if that is a float."""
    value = stack_if_tensors(value)
    return cast("Tensor", value) if isinstance(value, TensorBase) else like.make_constant(value)


def parse_shape(arguments: tuple[Any, ...]) -> Shape:
    """A shape may be written f(2, 3) or f((2, 3))."""
    if len(arguments) == 1 and isinstance(arguments[0], tuple | list):
        arguments = tuple(arguments[0])
    return tuple(map(operator.index, arguments))
