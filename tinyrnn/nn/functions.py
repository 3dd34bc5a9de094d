"""Losses, and other functions that own no parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tinyrnn.arrays import int64
from tinyrnn.engine.functions import exp
from tinyrnn.engine.random import get_generator
from tinyrnn.engine.support.coercion import parse_shape
from tinyrnn.engine.tensor import Tensor, apply, wrap
from tinyrnn.nn import primitives
from tinyrnn.nn.support.validation import (
    as_tensor,
    check_class_shapes,
    check_ids,
    check_probability,
    check_same_shape,
)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return apply(primitives.linear, input, weight, *(() if bias is None else (bias,)))


def dropout(
    input: Tensor, p: float = 0.5, training: bool = True, *, locked: bool = False
) -> Tensor:
    """`locked` uses one mask for all of the first dimension, which in [T, B, H] is time."""
    if check_probability(p) == 0 or not training or 0 in input.shape:
        return input
    if p == 1:
        return input * 0
    period = math.prod(input.shape[1:] if locked else input.shape)  # of the mask, in elements
    key = int(get_generator().integers(2**32))
    return apply(primitives.dropout, input, p=float(p), key=key, period=period)


def log_softmax(input: Tensor, dim: int) -> Tensor:
    return apply(primitives.log_softmax, input, axis=dim)


def softmax(input: Tensor, dim: int) -> Tensor:
    return exp(log_softmax(input, dim))


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Ids [...] as int64 rows [..., num_classes], with a 1 at each id."""
    tensor = as_tensor(tensor)
    if num_classes == -1:
        num_classes = int(tensor.max()) + 1
    ids, tensor = check_ids(tensor, num_classes, "class", tensor)
    is_hot = ids[..., None] == tensor.array_backend.xp.arange(num_classes)
    return wrap(is_hot.astype(int64), tensor.array_backend)


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize the last dimensions to mean 0 and variance 1, then scale and shift them."""
    x, shape = as_tensor(input, weight), parse_shape((normalized_shape,))
    if x.shape[-len(shape) :] != shape:
        raise ValueError(
            f"layer_norm over {shape} needs an input with those last dimensions, not {x.shape}"
        )
    if len(shape) == 1:
        y = apply(primitives.normalize, x, eps=eps)
    else:
        y = apply(primitives.normalize, x.reshape(-1, math.prod(shape)), eps=eps).reshape(x.shape)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def cross_entropy(
    input: Tensor, target: Any, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """-log softmax(input)[target], for logits [N, C] and targets [N], or [C] and one target.

    Rows whose target is `ignore_index` are ignored. If all are, the mean is 0.
    """
    logits, target = as_tensor(input), as_tensor(target)
    check_class_shapes(logits, target)
    if logits.ndim == 1:
        batch = logits.unsqueeze(0), target.unsqueeze(0)
        return cross_entropy(*batch, ignore_index=ignore_index, reduction=reduction).reshape(())
    targets, logits = check_ids(target, logits.shape[1], "target", logits, ignore_index)
    losses = apply(primitives.cross_entropy, logits, targets=targets, ignore=ignore_index)
    if reduction != "mean":
        return reduce_losses(losses, reduction)
    if len(targets) == 1:  # an ignored row's loss is 0 already
        return losses.reshape(())
    scored_count = (target.array != ignore_index).sum()
    count = scored_count + (scored_count == 0)
    return losses.sum() / (
        int(count) if target.array_backend.on_host else wrap(count, target.array_backend)
    )


def mse_loss(input: Tensor, target: Any, *, reduction: str = "mean") -> Tensor:
    """The squared difference of two tensors of one shape."""
    input, target = check_same_shape("mse_loss", input, target)
    difference = input - target
    return reduce_losses(difference * difference, reduction)


def binary_cross_entropy_with_logits(
    input: Tensor, target: Any, *, reduction: str = "mean"
) -> Tensor:
    """Cross-entropy for two classes: `input` is the logit of class 1, and `target` is 0 to 1."""
    x, target = check_same_shape("binary_cross_entropy_with_logits", input, target)
    return reduce_losses(apply(primitives.binary_cross_entropy, x, target), reduction)


def reduce_losses(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    if reduction == "none":
        return losses
    return losses.sum() / max(1, math.prod(losses.shape)) if reduction == "mean" else losses.sum()
