"""The primitives of layers and losses. functions.py and layers.py validate their arguments."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyrnn.arrays import Array, Namespace, flatten_leading_dims, sum_accurately
from tinyrnn.engine.primitives import Gradients, OuterProducts, Primitive, Scatter, sigmoid


@Primitive
def linear(xp: Namespace, x: Array, W: Array, b: Array | None = None) -> Array:
    """x Wᵀ + b, for x [..., D], W [M, D] and b [M]."""
    y = xp.matmul(flatten_leading_dims(x), W.T).reshape(*x.shape[:-1], len(W))
    if b is not None:
        y += b
    return y


@linear.derivative
def linear_backward(
    xp: Namespace, grad: Array, y: Array, x: Array, W: Array, *b: Array
) -> Gradients:
    grad = flatten_leading_dims(grad)
    return (
        lambda: xp.matmul(grad, W).reshape(x.shape),
        lambda: OuterProducts(grad, flatten_leading_dims(x)),
        *(grad for _ in b),
    )


@Primitive
def embedding(xp: Namespace, table: Array, *, ids: Array, padding_idx: int | None) -> Array:
    """The rows `ids` of a table. Row `padding_idx` gets no gradient."""
    return xp.take(table, ids, axis=0)


@embedding.derivative
def embedding_backward(
    xp: Namespace, grad: Array, y: Array, table: Array, *, ids: Array, padding_idx: int | None
) -> Gradients:
    if padding_idx is not None:
        grad = xp.where((ids == padding_idx)[..., None], 0, grad)
    return Scatter((ids,), grad)


@Primitive
def log_softmax(xp: Namespace, x: Array, *, axis: int) -> Array:
    x = x - x.max(axis=axis, keepdims=True)  # the same result, and exp can't overflow
    return x - xp.log(sum_accurately(xp.exp(x), axis, keepdims=True))


@log_softmax.derivative
def log_softmax_backward(xp: Namespace, grad: Array, y: Array, x: Array, *, axis: int) -> Gradients:
    return grad - xp.exp(y) * sum_accurately(grad, axis, keepdims=True)


@Primitive
def cross_entropy(xp: Namespace, logits: Array, *, targets: Array, ignore: int) -> Array:
    """-log softmax(logits)[target] for each row of [N, C], or 0 where the target is `ignore`."""
    is_scored = targets != ignore
    log_p = log_softmax.forward(xp, xp.where(is_scored[:, None], logits, 0), axis=1)
    return xp.where(is_scored, -log_p[xp.arange(len(targets)), targets * is_scored], 0)


@cross_entropy.derivative
def cross_entropy_backward(
    xp: Namespace, grad: Array, y: Array, logits: Array, *, targets: Array, ignore: int
) -> Gradients:
    # The predicted probabilities minus the one-hot target.
    is_scored = targets != ignore
    p = xp.exp(log_softmax.forward(xp, xp.where(is_scored[:, None], logits, 0), axis=1))
    p[xp.arange(len(targets)), targets * is_scored] -= 1
    return p * xp.where(is_scored, grad, 0)[:, None]


@Primitive
def binary_cross_entropy(xp: Namespace, x: Array, target: Array) -> Array:
    """-target log sigmoid(x) - (1 - target) log sigmoid(-x), without overflow."""
    weight = xp.where(x > 0, 1 - target, target)  # of the class that x does not predict
    return weight * xp.where(weight == 0, 0, xp.abs(x)) + xp.log1p(xp.exp(-xp.abs(x)))


@binary_cross_entropy.derivative
def binary_cross_entropy_backward(
    xp: Namespace, grad: Array, y: Array, x: Array, target: Array
) -> Gradients:
    return lambda: grad * (sigmoid.forward(xp, x) - target), lambda: -grad * x


def _compute_row_mean(xp: Namespace, x: Array) -> Array:
    return xp.mean(x, axis=-1, dtype="float64", keepdims=True).astype(x.dtype, copy=False)


def _compute_norm_statistics(xp: Namespace, x: Array, eps: float) -> tuple[Array, Array]:
    centered = x - _compute_row_mean(xp, x)
    return centered, 1 / xp.sqrt(_compute_row_mean(xp, centered * centered) + eps)


@Primitive
def normalize(xp: Namespace, x: Array, *, eps: float) -> Array:
    """Shift and scale the last dimension to mean 0 and variance 1."""
    centered, scale = _compute_norm_statistics(xp, x, eps)
    return centered * scale


@normalize.derivative
def normalize_backward(xp: Namespace, grad: Array, y: Array, x: Array, *, eps: float) -> Gradients:
    _, scale = _compute_norm_statistics(xp, x, eps)
    through_mean = _compute_row_mean(xp, grad)
    through_variance = y * _compute_row_mean(xp, grad * y)
    return (grad - through_mean - through_variance) * scale


def hash_uint32(n: Any, key: Any) -> Any:
    """A pseudorandom hash of 32-bit integers: the finalizer
    of MurmurHash3, on n times the golden ratio with the key folded in."""
    low_bits = np.uint32(
        0xFFFFFFFF
    )  # NumPy's multiplication wraps at 32 bits, but a compiler's may be wider
    n = (np.uint32(0x9E3779B9) * n ^ key) & low_bits
    n = (n ^ n >> np.uint32(16)) * np.uint32(0x85EBCA6B) & low_bits
    n = (n ^ n >> np.uint32(13)) * np.uint32(0xC2B2AE35) & low_bits
    return n ^ n >> np.uint32(16)


@Primitive
def dropout(xp: Namespace, x: Array, *, p: float, key: int, period: int) -> Array:
    """Zero each element with probability p, and scale the rest up to keep the mean.

    The mask is a hash of the key and the element's index, so it is the same on every backend and
    need not be stored. It repeats after `period` elements.
    """
    keep_mask = hash_uint32(xp.arange(period, dtype=np.uint32), np.uint32(key)) >= np.uint32(
        p * 2**32
    )
    return xp.where(keep_mask, x.reshape(-1, period) * (1 / (1 - p)), 0).reshape(x.shape)


@dropout.derivative
def dropout_backward(xp: Namespace, grad: Array, y: Array, x: Array, **options: Any) -> Gradients:
    return dropout.forward(xp, grad, **options)
