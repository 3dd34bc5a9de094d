"""Sorting, and the order statistics that return both values and indices."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tinyrnn.arrays import Array, Namespace, int64
from tinyrnn.compat.keywords import accept_aliases
from tinyrnn.compat.selection import make_element_key
from tinyrnn.compat.shapes import flatten
from tinyrnn.engine import primitives
from tinyrnn.engine.functions import tensor
from tinyrnn.engine.tensor import Tensor, apply, wrap

__all__ = ["argsort", "bincount", "median", "sort", "topk", "unique"]


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def select_along(input: Tensor, ids: Array, axis: int, keepdim: bool = True) -> ValuesAndIndices:
    """The elements at `ids`, which are in range, with those indices as a tensor."""
    backend = input.array_backend
    values = apply(primitives.index, input, key=make_element_key(backend.xp, ids, axis))
    indices = wrap(ids.astype(int64, copy=False), backend)
    if keepdim:
        return ValuesAndIndices(values, indices)
    return ValuesAndIndices(values.squeeze(axis), indices.squeeze(axis))


def _compute_order(xp: Namespace, x: Array, axis: int, descending: bool) -> Array:
    """A stable argsort: equal elements keep their order, in either direction."""
    if not descending:
        return xp.argsort(x, axis=axis, kind="stable")
    reverse = (*[slice(None)] * axis, slice(None, None, -1))
    order: Array = x.shape[axis] - 1 - xp.argsort(x[reverse], axis=axis, kind="stable")
    return order[reverse]


@accept_aliases
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> ValuesAndIndices:
    axis = normalize_axis_index(dim, input.ndim)
    order = _compute_order(input.array_backend.xp, input.array, axis, descending)
    return select_along(input, order, axis)


@accept_aliases
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    return sort(input, dim, descending).indices


@accept_aliases
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesAndIndices:
    x, xp, k = input.array, input.array_backend.xp, operator.index(k)
    axis = normalize_axis_index(dim, x.ndim)
    count, leading_slices = x.shape[axis], (slice(None),) * axis
    if not 0 <= k <= count:
        raise ValueError(f"topk: k must be from 0 to {count}, the size of dim={dim}, got {k}")
    if k == 1 and largest:
        return select_along(input, x.argmax(axis=axis, keepdims=True), axis)
    # Partition first, so that a beam search does not sort the whole vocabulary.
    partition_indices = xp.argpartition(x, -k if largest else k - 1, axis=axis)
    ids = partition_indices[(*leading_slices, slice(count - k, count) if largest else slice(k))]
    order = _compute_order(xp, x[make_element_key(xp, ids, axis)], axis, largest)
    return select_along(input, ids[make_element_key(xp, order, axis)], axis)


@accept_aliases
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower median or, along `dim`, the pair (values, indices). NaN if any element is."""
    if dim is None:
        return median(flatten(input), 0).values
    x, xp = input.array, input.array_backend.xp
    axis = normalize_axis_index(dim, x.ndim)
    median_index, is_nan = (x.shape[axis] - 1) // 2, x != x
    ids = _compute_order(xp, x, axis, False)[
        (*[slice(None)] * axis, slice(median_index, median_index + 1))
    ]
    has_nan = is_nan.any(axis=axis, keepdims=True)
    ids = xp.where(has_nan, is_nan.argmax(axis=axis, keepdims=True), ids)
    return select_along(input, ids, axis, keepdim)


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    values, inverse, counts = np.unique(
        input.numpy(), return_inverse=True, return_counts=True, axis=dim, equal_nan=False
    )
    inverse = inverse.reshape(input.shape if dim is None else -1)
    arrays = [values, *[inverse] * return_inverse, *[counts] * return_counts]
    results = tuple([tensor(array, backend=input.backend) for array in arrays])
    return results if len(results) > 1 else results[0]


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    counts = np.bincount(input.numpy(), None if weights is None else weights.numpy(), minlength)
    dtype = weights.dtype if weights is not None and weights.dtype.kind == "f" else None
    return tensor(counts, dtype, backend=input.backend)
