"""Argument checks that layers and losses share."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyrnn.arrays import Array, int64
from tinyrnn.engine.functions import tensor
from tinyrnn.engine.support.coercion import coerce_like, find_common_backend, stack_if_tensors
from tinyrnn.engine.tensor import Tensor


def as_tensor(value: Any, like: Tensor | None = None) -> Tensor:
    """Convert an array or a list to a tensor, in the dtype of `like` if that is a float."""
    if isinstance(value, Tensor):
        return value
    if hasattr(type(value), "batch_sizes"):
        raise TypeError("expected a tensor, got a PackedSequence: call pad_packed_sequence first")
    if type(value) is tuple and value and isinstance(value[0], Tensor) and value[0].ndim:
        raise TypeError(
            "expected a tensor, got a tuple of tensors. A recurrent layer returns (output, state), "
            "and an LSTM's state is (h, c): unpack it, as in `output, state = layer(x)`"
        )
    if like is not None:
        return coerce_like(value, like)
    value = stack_if_tensors(value)
    return value if isinstance(value, Tensor) else tensor(value, backend="numpy")


def check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if isinstance(size, bool) or not isinstance(size, int | np.integer) or size < 1:
            raise ValueError(f"{name} must be an integer >= 1, got {size!r}")


def check_probability(p: float) -> float:
    if isinstance(p, bool) or not 0 <= p <= 1:
        raise ValueError(f"dropout must be a probability from 0 to 1, got {p!r}")
    return p


def check_ids(
    ids: Any, count: int, description: str, x: Tensor, ignore: int | None = None
) -> tuple[Array, Tensor]:
    """Check that `ids` are integers from 0 to count - 1. Returns them and x, on one backend."""
    ids = as_tensor(ids)
    if ids.dtype.kind not in "iu" and 0 not in ids.shape:
        raise TypeError(f"each {description} must be an integer, not {ids.dtype}: use .long()")
    backend = find_common_backend([x, ids])
    array = ids.array_backend.check_range(
        ids.array.astype(int64, copy=False), count, description, ignore
    )
    if ids.array_backend is not backend:
        array = backend.from_host(array)
    return array, x.convert(backend, x.dtype)


def check_same_shape(name: str, input: Any, target: Any) -> tuple[Tensor, Tensor]:
    """Returns both as tensors, of which at least one is a float."""
    input = as_tensor(input)
    target = as_tensor(target, input)
    if input.shape != target.shape:
        raise ValueError(
            f"{name}: input has shape {input.shape} and target has {target.shape}. They must be "
            "equal, or broadcasting would pair the wrong values: reshape or squeeze one of them"
        )
    is_integral = input.dtype.kind != "f" and target.dtype.kind != "f"
    return input.float() if is_integral else input, target


def check_class_shapes(logits: Tensor, target: Tensor) -> None:
    if logits.ndim > 2:
        raise ValueError(
            f"cross_entropy takes logits [N, C], not {logits.shape}. With the classes last, write "
            f"cross_entropy(logits.reshape(-1, {logits.shape[-1]}), targets.reshape(-1))"
        )
    if not logits.ndim or target.shape != logits.shape[:-1]:
        raise ValueError(
            f"logits of shape {logits.shape} need targets of shape {logits.shape[:-1]}, "
            f"one class index for each row, not {target.shape}"
        )
