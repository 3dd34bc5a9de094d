"""Reading and replacing the elements that an index tensor or a mask selects."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tinyrnn.arrays import Array, Index, Namespace, int64
from tinyrnn.compat.keywords import accept_aliases
from tinyrnn.compat.shapes import (
    broadcast_tensors,
    clone,
    contiguous,
    expand,
    flatten,
    movedim,
    narrow,
    unbind,
)
from tinyrnn.engine import functions, primitives
from tinyrnn.engine.primitives import Gradients, Primitive
from tinyrnn.engine.support.coercion import find_common_backend
from tinyrnn.engine.tensor import Tensor, apply, wrap

__all__ = [
    "diag", "diagonal", "gather", "index_add", "index_copy", "index_fill", "index_select",
    "masked_fill", "masked_scatter", "masked_select", "nonzero", "repeat_interleave", "scatter",
    "scatter_add", "take", "take_along_dim", "tril", "triu", "where",
]  # fmt: skip

# ---- Index tensors


def _check_index(input: Tensor, axis: int, index: Tensor) -> tuple[Tensor, Array]:
    """`input` and the array of `index` on one backend, if every index is in range."""
    if not isinstance(index, Tensor) or (index.dtype.kind != "i" and 0 not in index.shape):
        actual_type = index.dtype if isinstance(index, Tensor) else type(index).__name__
        raise TypeError(f"index must be a tensor of int64, not {actual_type}")
    backend = find_common_backend([input, index])
    ids = index.get_array_on(backend).astype(int64, copy=False)
    ids = backend.check_range(ids, input.shape[axis], "index", None)
    return input.convert(backend, input.dtype), ids


def make_element_key(xp: Namespace, ids: Array, axis: int) -> Index:
    """The key that selects x[i][ids[i][j][k]][k] for axis 1, and likewise for the others."""
    return tuple(
        ids if other == axis else xp.arange(count).reshape(-1, *[1] * (ids.ndim - other - 1))
        for other, count in enumerate(ids.shape)
    )


def _select_elements(input: Tensor, dim: int, index: Tensor) -> tuple[Tensor, Index]:
    axis = normalize_axis_index(dim, input.ndim)
    input, ids = _check_index(input, axis, index)
    sizes = enumerate(zip(ids.shape, input.shape))
    if ids.ndim != input.ndim or any(m > n for other_axis, (m, n) in sizes if other_axis != axis):
        raise ValueError(
            f"an index of shape {ids.shape} doesn't fit a tensor of {input.shape}: it needs as "
            f"many dimensions, and only dim={dim} may be larger"
        )
    return input, make_element_key(input.array_backend.xp, ids, axis)


def _select_slices(input: Tensor, dim: int, index: Tensor) -> tuple[Tensor, Index]:
    axis = normalize_axis_index(dim, input.ndim)
    input, ids = _check_index(input, axis, index)
    if ids.ndim > 1:
        raise ValueError(f"index must be a vector, not of shape {ids.shape}")
    return input, (*[slice(None)] * axis, ids.reshape(-1))


@accept_aliases
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    input, key = _select_elements(input, dim, index)
    return apply(primitives.index, input, key=key)


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return take(input, flatten(indices))
    axis = normalize_axis_index(dim, input.ndim)
    shape = [max(sizes) for sizes in zip(input.shape, indices.shape, strict=True)]
    shape[axis] = -1
    return gather(expand(input, shape), axis, expand(indices, shape))


@accept_aliases
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    input, key = _select_slices(input, dim, index)
    return contiguous(apply(primitives.index, input, key=key))


def take(input: Tensor, index: Tensor) -> Tensor:
    return clone(flatten(input)[index])


def _replace(input: Tensor, key: Index, values: Any) -> Tensor:
    result, backend = clone(input), input.array_backend
    result[
        tuple(
            [
                component if type(component) is slice else wrap(component, backend)
                for component in key
            ]
        )
    ] = values
    return result


@Primitive
def add_at(xp: Namespace, x: Array, values: Array, *, key: Index) -> Array:
    # CuPy's add.at rejects most integer dtypes. A sum in uint64 wraps around to the same result.
    dtype = x.dtype if x.dtype.kind == "f" else np.dtype(np.uint64)
    total = x.astype(dtype)
    cast(Any, xp.add).at(total, key, xp.asarray(values).astype(dtype, copy=False))
    return total.astype(x.dtype, copy=False)


@add_at.derivative
def add_at_backward(
    xp: Namespace, grad: Array, y: Array, x: Array, values: Array, *, key: Index
) -> Gradients:
    return grad, lambda: grad[key]


def _crop_source(src: Any, index: Tensor) -> Any:
    if not isinstance(src, Tensor) or not src.ndim:
        return src
    if src.ndim != index.ndim or any(m > n for m, n in zip(index.shape, src.shape)):
        raise ValueError(f"src of shape {src.shape} doesn't cover an index of {index.shape}")
    return src[tuple(map(slice, index.shape))]


@accept_aliases
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None
) -> Tensor:
    if (src is None) == (value is None):
        raise TypeError("scatter needs exactly one of src and value")
    values = value if src is None else _crop_source(src, index)
    return _replace(*_select_elements(input, dim, index), values)


@accept_aliases
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    input, key = _select_elements(input, dim, index)
    return apply(add_at, input, _crop_source(src, index), key=key)


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    input, key = _select_slices(input, dim, index)
    return apply(add_at, input, source * alpha, key=key)


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _replace(*_select_slices(input, dim, index), source)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    return _replace(*_select_slices(input, dim, index), value)


@accept_aliases
def repeat_interleave(
    input: Tensor, repeats: Any, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    if dim is None:
        input, dim = flatten(input), 0
    counts = repeats.numpy() if isinstance(repeats, Tensor) else repeats
    ids = np.repeat(np.arange(input.shape[dim]), counts)
    return index_select(input, dim, functions.tensor(ids, backend=input.backend))


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy of the diagonal, as the last dimension."""
    matrices = movedim(input, (dim1, dim2), (-2, -1))
    rows, columns = np.eye(matrices.shape[-2], matrices.shape[-1], offset, bool).nonzero()
    return matrices[..., rows, columns]


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The diagonal of a matrix, or the matrix that has a vector as its diagonal."""
    if input.ndim not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, not shape {input.shape}")
    shape = input.shape if input.ndim == 2 else (len(input) + abs(diagonal),) * 2
    key = np.eye(shape[0], shape[1], diagonal, bool).nonzero()
    if input.ndim == 2:
        return input[key]
    result = functions.zeros(shape, dtype=input.dtype, backend=input.backend)
    result[key] = input
    return result


# ---- Masks


def _check_mask(mask: Tensor) -> Tensor:
    if not isinstance(mask, Tensor) or mask.dtype not in (bool, np.uint8):
        actual_type = mask.dtype if isinstance(mask, Tensor) else type(mask).__name__
        raise TypeError(f"mask must be a tensor of bool, not {actual_type}")
    return mask


def masked_fill(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    is_tensor = isinstance(value, Tensor)
    value = value.to(input.dtype) if is_tensor else input.dtype.type(value).item()
    return functions.where(_check_mask(mask), value, input)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    input, mask = broadcast_tensors(input, _check_mask(mask))
    return input[mask]


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    input, mask = broadcast_tensors(input, _check_mask(mask))
    result = clone(input)
    result[mask] = narrow(flatten(source), 0, 0, int((mask != 0).sum()))
    return result


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    backend = input.array_backend
    ids = np.argwhere(backend.to_host(input.array)).astype(int64, order="C")
    result = wrap(backend.from_host(ids), backend)
    return unbind(result, 1) if as_tuple else result


def where(condition: Any, input: Any = None, other: Any = None) -> Any:
    """`input` where the condition holds, and `other` elsewhere. Without them, those indices."""
    if input is None and other is None:
        return nonzero(condition, as_tuple=True)
    return functions.where(condition, input, other)


def where_method(input: Tensor, condition: Tensor, other: Any) -> Tensor:
    return functions.where(condition, input, other)


def _get_diagonal_offsets(input: Tensor) -> Tensor:
    """column - row, for each element of the last two dimensions."""
    if input.ndim < 2:
        raise ValueError(f"triu and tril need at least 2 dimensions, not shape {input.shape}")
    rows, columns = (functions.arange(n, backend=input.backend) for n in input.shape[-2:])
    return columns - rows[:, None]


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return masked_fill(input, _get_diagonal_offsets(input) < diagonal, 0)


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    return masked_fill(input, _get_diagonal_offsets(input) > diagonal, 0)
