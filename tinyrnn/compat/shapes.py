"""Sizes, views and copies: the functions that only rearrange elements."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tinyrnn.arrays import Array, Index, Namespace, Shape
from tinyrnn.compat.keywords import accept_aliases
from tinyrnn.engine import functions, primitives
from tinyrnn.engine.primitives import Gradients, Primitive
from tinyrnn.engine.support.base import Size
from tinyrnn.engine.support.coercion import parse_shape
from tinyrnn.engine.tensor import Tensor, apply

__all__ = [
    "Size", "broadcast_tensors", "broadcast_to", "cat", "chunk", "clone", "concat", "concatenate",
    "flatten", "flip", "hstack", "movedim", "narrow", "numel", "permute", "reshape", "roll",
    "select", "split", "squeeze", "stack", "swapaxes", "t", "tile", "transpose", "unbind",
    "unflatten", "unsqueeze", "vstack",
]  # fmt: skip


def size(input: Tensor, dim: int | None = None) -> Any:
    shape = input.shape
    return shape if dim is None else shape[normalize_axis_index(dim, len(shape))]


def dim(input: Tensor) -> int:
    return input.ndim


def numel(input: Tensor) -> int:
    return int(math.prod(input.shape))


# ---- Views


def reshape(input: Tensor, shape: Sequence[int]) -> Tensor:
    return input.reshape(shape)


def view(input: Tensor, *shape: Any, size: Any = None) -> Tensor:
    return input.make_reshaped_view(parse_shape(shape if size is None else size))


def view_as(input: Tensor, other: Tensor) -> Tensor:
    return input.make_reshaped_view(other.shape)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return input.reshape(other.shape)


def permute(input: Tensor, dims: Sequence[int]) -> Tensor:
    return input.permute(dims)


squeeze, unsqueeze = accept_aliases(Tensor.squeeze), accept_aliases(Tensor.unsqueeze)
transpose = swapaxes = Tensor.transpose


def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise ValueError(f"t needs at most 2 dimensions, not shape {input.shape}: use transpose")
    return input.T


def transpose_matrices(input: Tensor) -> Tensor:
    return input.transpose(-2, -1)


def movedim(input: Tensor, source: Any, destination: Any) -> Tensor:
    sources = input.get_axes(source)
    axes = [axis for axis in range(input.ndim) if axis not in sources]
    for position, axis in sorted(zip(input.get_axes(destination), sources, strict=True)):
        axes.insert(position, axis)
    return input.permute(axes)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = input.shape or (1,)
    start, end = (normalize_axis_index(axis, len(shape)) for axis in (start_dim, end_dim))
    if start > end:
        raise ValueError(f"flatten: start_dim={start_dim} comes after end_dim={end_dim}")
    if start == end and input.ndim:
        return input
    return input.reshape(*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    shape, axis = input.shape, normalize_axis_index(dim, input.ndim)
    return input.reshape(*shape[:axis], *sizes, *shape[axis + 1 :])


@Primitive
def broadcast(xp: Namespace, x: Array, *, shape: Shape) -> Array:
    return xp.broadcast_to(x, shape)


@broadcast.derivative
def broadcast_backward(xp: Namespace, grad: Array, y: Array, x: Array, **_: Any) -> Gradients:
    return grad  # the engine undoes the broadcasting


def expand(input: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """Repeat dimensions of size 1, with no copy. A size of -1 keeps its dimension."""
    old_shape, new_shape = input.shape, parse_shape(sizes if size is None else size)
    added_count = len(new_shape) - len(old_shape)
    if -1 in new_shape and added_count >= 0:
        new_shape = (
            *new_shape[:added_count],
            *[m if n == -1 else n for m, n in zip(old_shape, new_shape[added_count:])],
        )
    is_repeated = new_shape != (1,) * added_count + old_shape
    return input.make_view(broadcast if is_repeated else primitives.reshape, shape=new_shape)


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return expand(input, other.shape)


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    return expand(input, size)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = np.broadcast_shapes(*(x.shape for x in tensors))
    return tuple([expand(x, shape) for x in tensors])


def _locate_axis(input: Tensor, dim: int) -> tuple[Index, int]:
    """The index key that skips to dimension `dim`, and the size of that dimension."""
    shape = input.shape
    axis = normalize_axis_index(dim, len(shape))
    return (slice(None),) * axis, shape[axis]


def select(input: Tensor, dim: int, index: int) -> Tensor:
    leading_slices, _ = _locate_axis(input, dim)
    return input.make_view(primitives.index, key=(*leading_slices, operator.index(index)))


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    leading_slices, count = _locate_axis(input, dim)
    first, length = operator.index(start), operator.index(length)
    first += count if first < 0 else 0
    if not 0 <= first <= first + length <= count:
        raise IndexError(f"narrow: start={start} and length={length} don't fit a size of {count}")
    return input.make_view(primitives.index, key=(*leading_slices, slice(first, first + length)))


@accept_aliases
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    leading_slices, count = _locate_axis(input, dim)
    return tuple(
        [input.make_view(primitives.index, key=(*leading_slices, i)) for i in range(count)]
    )


@accept_aliases
def split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of one size along `dim`, of which the last may be smaller, or of the listed sizes."""
    leading_slices, count = _locate_axis(tensor, dim)
    if isinstance(split_size_or_sections, tuple | list):
        sizes = parse_shape((split_size_or_sections,))
        if sum(sizes) != count or min(sizes, default=0) < 0:
            raise ValueError(f"split: the sizes {sizes} must be >= 0 and sum to {count}")
        offsets = list(itertools.accumulate(sizes, initial=0))
    elif (step := operator.index(split_size_or_sections)) > 0:
        offsets = [*range(0, count or 1, step), count]
    else:
        raise ValueError(f"split: the size must be >= 1, got {step}")
    keys = [(*leading_slices, slice(start, end)) for start, end in itertools.pairwise(offsets)]
    return tuple([tensor.make_view(primitives.index, key=key) for key in keys])


def split_method(input: Tensor, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
    return split(input, split_size, dim)


@accept_aliases
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of one size along `dim`. The last may be smaller."""
    if chunks < 1:
        raise ValueError(f"chunk: chunks must be >= 1, got {chunks}")
    return split(input, -(-size(input, dim) // chunks) or [0] * chunks, dim)


# ---- Copies


@Primitive
def copy(xp: Namespace, x: Array, *, order: str) -> Array:
    return xp.array(x, order=order)


@copy.derivative
def copy_backward(xp: Namespace, grad: Array, y: Array, x: Array, *, order: str) -> Gradients:
    return grad


def is_contiguous(input: Tensor) -> bool:
    return bool(input.get_layout().flags.c_contiguous)


def contiguous(input: Tensor) -> Tensor:
    return input if is_contiguous(input) else apply(copy, input, order="C")


def clone(input: Tensor) -> Tensor:
    if input.array.flags.c_contiguous:  # arrays are never written, so the two tensors can share one
        return apply(primitives.reshape, input, shape=input.shape)
    return apply(copy, input, order="C" if 0 in input.array.strides else "K")


def repeat(input: Tensor, *repeats: Any) -> Tensor:
    counts = parse_shape(repeats)
    if len(counts) < input.ndim:
        raise ValueError(f"repeat needs a count for each dimension of {input.shape}, not {counts}")
    pairs = list(zip(counts, (1,) * (len(counts) - input.ndim) + input.shape))
    interleaved = input.reshape([n for _, length in pairs for n in (1, length)])
    tiles = apply(broadcast, interleaved, shape=tuple(itertools.chain(*pairs)))
    return apply(primitives.reshape, contiguous(tiles), shape=tuple(map(math.prod, pairs)))


def tile(input: Tensor, *repeats: Any, dims: Any = None) -> Tensor:
    counts = parse_shape(repeats if dims is None else dims)
    return repeat(input, (1,) * (input.ndim - len(counts)) + counts)


def flip(input: Tensor, *axes: Any, dims: Any = None) -> Tensor:
    flipped = input.get_axes(parse_shape(axes if dims is None else (dims,)))
    key = tuple([slice(None, None, -1 if axis in flipped else 1) for axis in range(input.ndim)])
    return apply(copy, apply(primitives.index, input, key=key), order="K")


def reverse_rows(input: Tensor) -> Tensor:
    return flip(input, 0) if input.ndim else input


def roll(input: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    if dims is None:
        return roll(flatten(input), shifts, 0).reshape(input.shape)
    for shift, axis in zip(parse_shape((shifts,)), parse_shape((dims,)), strict=True):
        count = size(input, axis)
        tail_count = shift % (count or 1)
        input = cat(split(input, [count - tail_count, tail_count], axis)[::-1], axis)
    return input


cat = concat = concatenate = accept_aliases(functions.cat)
stack = accept_aliases(functions.stack)


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([x if x.ndim else x[None] for x in tensors], int(tensors[0].ndim > 1))


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([x if x.ndim > 1 else x.reshape(1, -1) for x in tensors])
