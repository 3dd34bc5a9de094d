"""Reductions and cumulative sums. Those that the engine has get PyTorch's other arguments."""

from __future__ import annotations

import builtins
import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from tinyrnn.arrays import Array, Namespace, Shape, float64, int64
from tinyrnn.compat.elementwise import maximum, minimum
from tinyrnn.compat.keywords import accept_aliases
from tinyrnn.compat.shapes import cat, clone, flatten, narrow, split
from tinyrnn.compat.sorting import select_along
from tinyrnn.engine.functions import exp, log, where
from tinyrnn.engine.primitives import Gradients, Primitive
from tinyrnn.engine.tensor import Dims, Tensor, apply, apply_nondifferentiable

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum", "diff",
    "logsumexp", "max", "mean", "min", "norm", "prod", "std", "sum", "var",
]  # fmt: skip

_sum, _mean, _max, _argmax = Tensor.sum, Tensor.mean, Tensor.max, Tensor.argmax


def _normalize_dims(input: Tensor, dim: Any) -> Any:
    """As in PyTorch, an empty `dim` means all dimensions, and a scalar accepts 0 and -1."""
    return None if dim in ((), []) or (dim in (0, -1) and not input.ndim) else dim


def _get_axes(input: Tensor, dim: Dims) -> Shape:
    return input.get_axes(_normalize_dims(input, dim))


@accept_aliases
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    if dtype is not None:
        return sum(input.to(dtype), dim, keepdim).to(dtype)
    return _sum(input, dim if dim is None else _normalize_dims(input, dim), keepdim)


@accept_aliases
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return _mean(input if dtype is None else input.to(dtype), _normalize_dims(input, dim), keepdim)


@accept_aliases
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    return sum(input != 0, dim)


@accept_aliases
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    axes = _get_axes(input, dim)
    return apply_nondifferentiable(lambda x: x.any(axis=axes, keepdims=keepdim), input)


@accept_aliases
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    axes = _get_axes(input, dim)
    return apply_nondifferentiable(lambda x: x.all(axis=axes, keepdims=keepdim), input)


# ---- Extrema


@Primitive
def reduce_extremum(xp: Namespace, x: Array, *, axes: Shape, is_max: bool) -> Array:
    result: Array = (x.max if is_max else x.min)(axis=axes, keepdims=True)
    return result


@reduce_extremum.derivative
def reduce_extremum_backward(
    xp: Namespace, grad: Array, y: Array, x: Array, *, axes: Shape, is_max: bool
) -> Gradients:
    is_extremum = (x == y) | (x != x)  # ties split the gradient, and the extremum of a NaN is NaN
    result: Array = grad * is_extremum / is_extremum.sum(axis=axes, keepdims=True)
    return result


def _reduce_to_extremum(input: Tensor, dim: Dims, keepdim: bool, is_max: bool) -> Tensor:
    axes = _get_axes(input, dim)
    result = apply(reduce_extremum, input, axes=axes, is_max=is_max)
    return result if keepdim else result.squeeze(axes)


@accept_aliases
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _reduce_to_extremum(input, dim, keepdim, is_max=True)


@accept_aliases
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _reduce_to_extremum(input, dim, keepdim, is_max=False)


@accept_aliases
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _argmax(input, _normalize_dims(input, dim), keepdim)


@accept_aliases
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    axis = _normalize_dims(input, dim)
    return apply_nondifferentiable(lambda x: x.argmin(axis=axis, keepdims=keepdim), input)


@accept_aliases
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """The largest element, the pair (values, indices) along `dim`, or `maximum` of two tensors."""
    if other is not None or isinstance(dim, Tensor):
        return maximum(input, dim if other is None else other)
    return _max(input, dim, keepdim)


@accept_aliases
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """The smallest element, the pair (values, indices) along `dim`, or `minimum` of two tensors."""
    if other is not None or isinstance(dim, Tensor):
        return minimum(input, dim if other is None else other)
    if dim is None:
        return amin(input, None, keepdim)
    axis = normalize_axis_index(dim, input.ndim)
    return select_along(input, input.array.argmin(axis=axis, keepdims=True), axis, keepdim)


# ---- Statistics and norms


def _compute_root(total: Tensor, p: float) -> Tensor:
    """total^(1/p), with the subgradient 0 where the total is 0."""
    is_zero = total == 0
    return where(is_zero, 0, where(is_zero, 1, total) ** (1 / p))


@accept_aliases
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    if isinstance(dim, bool):  # var(input, unbiased)
        return var(input, None, dim, keepdim, correction=correction)
    count = math.prod(input.shape[axis] for axis in _get_axes(input, dim))
    degrees_of_freedom = count - (unbiased if correction is None else correction)
    deviation = input - mean(input, dim, True)
    return sum(deviation * deviation, dim, keepdim) / builtins.max(0, degrees_of_freedom)


@accept_aliases
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    return _compute_root(var(input, dim, unbiased, keepdim, correction=correction), 2)


@accept_aliases
def norm(
    input: Tensor, p: Any = "fro", dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    """The vector p-norm of the elements along `dim`."""
    if p == "nuc":
        raise NotImplementedError('norm: p="nuc" is not supported, only vector norms and "fro"')
    x, p = input if dtype is None else input.to(dtype), 2 if p in (None, "fro") else float(p)
    if p == 0:
        return sum(x != 0, dim, keepdim).to(x.dtype)
    if math.isinf(p):
        return _reduce_to_extremum(x.abs(), dim, keepdim, is_max=p > 0)
    return _compute_root(sum(x * x if p == 2 else x.abs() ** p, dim, keepdim), p)


@accept_aliases
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    max_values = amax(input.detach(), dim, True)
    shift = where(max_values.abs() == math.inf, 0, max_values)
    total = sum(exp(input - shift), dim, True)
    is_zero = total == 0  # every element is -inf
    result = where(is_zero, -math.inf, log(where(is_zero, 1, total)) + shift)
    return result if keepdim else result.squeeze(_get_axes(input, dim))


# ---- Cumulative sums and products


@Primitive
def cumulative_sum(xp: Namespace, x: Array, *, axis: int) -> Array:
    return x.astype(float64 if x.dtype.kind == "f" else int64).cumsum(axis=axis)


@cumulative_sum.derivative
def cumulative_sum_backward(
    xp: Namespace, grad: Array, y: Array, x: Array, *, axis: int
) -> Gradients:
    reverse = (*[slice(None)] * axis, slice(None, None, -1))
    return grad[reverse].astype(float64).cumsum(axis=axis)[reverse]


@accept_aliases
def cumsum(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    if dtype is not None:
        return cumsum(input.to(dtype), dim).to(dtype)
    return apply(cumulative_sum, input, axis=normalize_axis_index(dim, input.ndim))


@accept_aliases
def cumprod(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    """A parallel prefix product, in log2(size) steps. With no division, zeros need no care."""
    result = clone(input.to(dtype or (input.dtype if input.dtype.kind == "f" else int64)))
    count, offset = input.shape[dim], 1
    while offset < count:
        final_products, partial_products = split(result, [offset, count - offset], dim)
        result = cat(
            [final_products, partial_products * narrow(result, dim, 0, count - offset)], dim
        )
        offset *= 2
    return result


@accept_aliases
def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    if dim is None or not input.ndim:
        return prod(flatten(input), 0, dtype=dtype)
    if not input.shape[dim]:
        return sum(input, dim, keepdim, dtype=dtype) + 1
    result = narrow(cumprod(input, dim, dtype=dtype), dim, -1, 1)
    return clone(result if keepdim else result.squeeze(dim))


@accept_aliases
def diff(input: Tensor, n: int = 1, dim: int = -1) -> Tensor:
    for _ in range(builtins.min(n, input.shape[dim])):
        count = input.shape[dim] - 1
        input = narrow(input, dim, 1, count) - narrow(input, dim, 0, count)
    return input
