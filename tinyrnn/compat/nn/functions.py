"""The rest of `nn.functional`: dropout, embedding, padding and normalizing vectors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinyrnn.engine import primitives as engine_primitives
from tinyrnn.engine.functions import cat
from tinyrnn.engine.tensor import Tensor, apply, wrap
from tinyrnn.nn import functions as core
from tinyrnn.nn import primitives
from tinyrnn.nn.support.layer_bases import check_embedding_options, write_if_inplace
from tinyrnn.nn.support.validation import check_ids

PADDING_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}  # NumPy's names


def dropout(
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    locked: bool = False,
) -> Tensor:
    """`locked` uses one mask for all of the first dimension, which in [T, B, H] is time."""
    return write_if_inplace(input, core.dropout(input, p, training, locked=locked), inplace)


def _drop_channels(
    input: Tensor, leading_count: int, p: float, training: bool, inplace: bool
) -> Tensor:
    """Dropout with one mask value for each index of the first `leading_count` dimensions."""
    shape = [size if axis < leading_count else 1 for axis, size in enumerate(input.shape)]
    ones = wrap(input.array_backend.xp.ones(tuple(shape), input.dtype), input.array_backend)
    mask = core.dropout(ones, p, training)
    return input if mask is ones else write_if_inplace(input, input * mask, inplace)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Zero whole channels of [N, C, L] or [C, L]."""
    if input.ndim not in (2, 3):
        raise ValueError(f"dropout1d takes [N, C, L] or [C, L], not {input.shape}")
    return _drop_channels(input, input.ndim - 1, p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Zero whole channels of [N, C, ...]."""
    return _drop_channels(input, 2, p, training, inplace)


def embedding(
    input: Any, weight: Tensor, padding_idx: int | None = None, *args: Any, **options: Any
) -> Tensor:
    """The rows `input` of `weight`. Row `padding_idx` gets no gradient."""
    check_embedding_options(*args, **options)
    if weight.ndim != 2:
        raise ValueError(f"weight must have 2 dimensions, not shape {weight.shape}")
    ids, table = check_ids(input, len(weight), "embedding id", weight)
    padding_idx = None if padding_idx is None else range(len(weight))[padding_idx]
    return apply(primitives.embedding, table, ids=ids, padding_idx=padding_idx)


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """`pad` is (before, after) for the last dimension, then for the one before it, and so on.

    A negative amount removes elements.
    """
    pad_widths = [operator.index(pad_width) for pad_width in pad]
    if len(pad_widths) % 2 or len(pad_widths) > 2 * input.ndim:
        raise ValueError(f"pad must have 2 values for each of up to {input.ndim} dimensions: {pad}")
    if mode != "constant" and (mode not in PADDING_MODES or value):
        raise ValueError(f"mode must be constant or, with no value, {', '.join(PADDING_MODES)}")
    x, backend = apply(engine_primitives.reshape, input, shape=input.shape), input.array_backend
    for axis, left_width, right_width in zip(
        range(x.ndim)[::-1], pad_widths[::2], pad_widths[1::2]
    ):
        size, widths = x.shape[axis], (max(left_width, 0), max(right_width, 0))
        if size + left_width + right_width < 0 or (mode == "reflect" and max(widths) >= size):
            raise ValueError(
                f"padding ({left_width}, {right_width}) is too large for a dimension of {size}"
            )
        leading_slices = (slice(None),) * axis
        if mode == "constant":
            shapes = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in widths]
            fills = [backend.xp.full(shape, float(value or 0), x.dtype) for shape in shapes]
            x = cat([wrap(fills[0], backend), x, wrap(fills[1], backend)], axis)
        else:
            numpy_mode: Any = PADDING_MODES[mode]
            x = x[(*leading_slices, np.pad(np.arange(size), widths, numpy_mode))]
        if left_width < 0 or right_width < 0:
            x = x[
                (*leading_slices, slice(max(-left_width, 0), x.shape[axis] + min(right_width, 0)))
            ]
    return x


def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the p-norm along `dim`, or by `eps` if that is larger."""
    norms = input.norm(p, dim, keepdim=True)
    return input / norms.clamp(min=eps)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    shape = np.broadcast_shapes(x1.shape, x2.shape)
    a, b = (normalize(x.expand(shape), 2, dim, eps) for x in (x1, x2))
    return (a * b).sum(dim)
