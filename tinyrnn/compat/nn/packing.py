"""Padding and packing batches of sequences of different lengths."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tinyrnn.arrays import Array, Namespace, int64
from tinyrnn.backend import get_backend
from tinyrnn.engine import primitives
from tinyrnn.engine.functions import where
from tinyrnn.engine.primitives import Gradients, Primitive
from tinyrnn.engine.support.base import copy_to_host
from tinyrnn.engine.tensor import Tensor, apply, wrap
from tinyrnn.nn.cell_checks import make_alias
from tinyrnn.nn.support.packed import PackedSequence
from tinyrnn.nn.support.validation import as_tensor


def _swap_batch_and_time(x: Tensor) -> Tensor:
    """A transpose that is not a view, so that a later write to one tensor leaves the other."""
    return apply(primitives.permute, x, axes=(1, 0, *range(2, x.ndim)))


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Pack [T, B, ...]. With `enforce_sorted`, `lengths` [B] must be in decreasing order."""
    input = as_tensor(input)
    if input.ndim < 2:
        raise ValueError(f"input must have a time and a batch dimension, not shape {input.shape}")
    x = _swap_batch_and_time(input) if batch_first else make_alias(input)
    if isinstance(lengths, list | tuple):
        lengths = [int(length) for length in lengths]
    lengths, (T, B) = copy_to_host(lengths, int64), x.shape[:2]
    if lengths.shape != (B,) or not B:
        raise ValueError(f"lengths must have shape ({B},) and not be empty, got {lengths.shape}")
    if lengths.min() < 1 or lengths.max() > T:
        raise ValueError(f"each length must be 1 to {T}, got {lengths.tolist()}")
    if enforce_sorted and (lengths[1:] > lengths[:-1]).any():
        raise RuntimeError("lengths must be in decreasing order: pass enforce_sorted=False")
    if lengths.max() < T:
        x = apply(primitives.index, x, key=(slice(int(lengths.max())),))
    order = None if enforce_sorted else np.argsort(-lengths, kind="stable")
    return PackedSequence.from_padded(x, lengths, order)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch [T, B, ...] in its original order, and the lengths [B]."""
    if not isinstance(sequence, PackedSequence):
        raise TypeError(f"sequence must be a PackedSequence, not {type(sequence).__name__}")
    x = sequence.get_padded()
    backend, value = x.array_backend, x.dtype.type(padding_value).item()
    if value != 0 or not sequence.is_zero_padded:
        mask = sequence.make_mask().reshape(*x.shape[:2], *[1] * (x.ndim - 2))
        x = where(wrap(backend.from_host(mask), backend), x, value)
    if total_length is not None and total_length != len(x):
        if total_length < len(x):
            raise ValueError(f"total_length is {total_length}, but a sequence has length {len(x)}")
        padding = backend.xp.full((total_length - len(x), *x.shape[1:]), value, x.dtype)
        x = apply(primitives.concatenate, x, wrap(padding, backend), axis=0)
    x = _swap_batch_and_time(x) if batch_first else apply(primitives.reshape, x, shape=x.shape)
    return x, wrap(sequence.lengths, get_backend("numpy"))


@Primitive
def stack_padded(xp: Namespace, *arrays: Array, keys: Any, shape: Any, value: Any) -> Array:
    """An array that is filled with `value`, except for each part at its key."""
    output = xp.full(shape, value, arrays[0].dtype)
    for key, tensor in zip(keys, arrays):
        output[key] = tensor
    return output


@stack_padded.derivative
def stack_padded_backward(
    xp: Namespace, grad: Array, y: Array, *arrays: Array, keys: Any, **_: Any
) -> Gradients:
    return [grad[key] for key in keys]


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack tensors [length, ...] into [T, B, ...], where T is the largest length."""
    if padding_side not in ("left", "right"):
        raise ValueError(f'padding_side must be "left" or "right", not {padding_side!r}')
    tensors = [as_tensor(sequence) for sequence in sequences]
    if len(step_shapes := {tensor.shape[1:] for tensor in tensors}) != 1:
        raise ValueError(
            "pad_sequence needs one or more tensors that differ only in their first dimension, "
            f"got time steps of shapes {sorted(step_shapes)}"
        )
    tensors = [tensor.convert(tensor.array_backend, tensors[0].dtype) for tensor in tensors]
    T, B = max(map(len, tensors)), len(tensors)
    spans = [slice(len(p)) if padding_side == "right" else slice(T - len(p), T) for p in tensors]
    keys = [(index, span) if batch_first else (span, index) for index, span in enumerate(spans)]
    shape = (*((B, T) if batch_first else (T, B)), *step_shapes.pop())
    return apply(stack_padded, *tensors, keys=keys, shape=shape, value=float(padding_value))


def unpad_sequence(
    padded_sequences: Tensor, lengths: Any, batch_first: bool = False
) -> list[Tensor]:
    batch = padded_sequences if batch_first else padded_sequences.transpose(0, 1)
    return [sequence[: int(length)] for sequence, length in zip(batch, lengths, strict=True)]


def pack_sequence(sequences: Iterable[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    tensors = list(sequences)
    return pack_padded_sequence(
        pad_sequence(tensors), list(map(len, tensors)), False, enforce_sorted
    )


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
