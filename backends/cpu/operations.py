"""Compiled replacements for the most expensive primitives, with the same signatures."""

from __future__ import annotations

import math
from typing import Any, cast

import numpy as np

from tinyrnn.arrays import Array, Namespace, flatten_leading_dims, sum_accurately
from tinyrnn.engine import primitives
from tinyrnn.engine.primitives import Gradients, OuterProducts, Primitive, WithSaved
from tinyrnn.nn import primitives as nn_primitives
from tinyrnn_backends.cpu import matmul as cpu_matmul
from tinyrnn_backends.cpu.cache import load_kernel
from tinyrnn_backends.cpu.memory import empty, make_contiguous
from tinyrnn_backends.cpu.threads import choose_thread_count, launch_kernel
from tinyrnn_backends.cpu.weights import multiply_by_weight


@Primitive
def matmul(xp: Namespace, a: Array, b: Array) -> Array:
    return cpu_matmul.matmul(a, b)


@matmul.derivative
def matmul_backward(xp: Namespace, *arrays: Array) -> Gradients:
    return primitives.matmul.backward(cpu_matmul, *arrays)


@Primitive
def linear(xp: Namespace, x: Array, W: Array, b: Array | None = None) -> Array:
    y = multiply_by_weight(flatten_leading_dims(x), W, True, b)
    return y if x.ndim == 2 else y.reshape(*x.shape[:-1], len(W))


@linear.derivative
def linear_backward(
    xp: Namespace, grad: Array, y: Array, x: Array, W: Array, *b: Array
) -> Gradients:
    grad = flatten_leading_dims(make_contiguous(grad))
    return (
        lambda: multiply_by_weight(grad, W, False).reshape(x.shape),
        OuterProducts(grad, flatten_leading_dims(x)),
        *([grad if len(grad) == 1 else lambda: _sum_rows(grad)] if b else []),
    )


def _sum_rows(x: Array) -> Array:
    if x.size < 8192 or len(x) > 16384:  # the kernel accumulates in x's dtype
        return sum_accurately(x, 0)
    thread_count = choose_thread_count(x.size / 8)
    sums = np.zeros((thread_count, x.shape[1] + 32), x.dtype)
    launch_kernel(load_kernel("elementwise.sum_columns", x.dtype), thread_count, *x.shape, x, sums)
    total: Array = sums[:, :-32].sum(axis=0)
    return total


@Primitive
def embedding(xp: Namespace, table: Array, *, ids: Array, padding_idx: int | None) -> Array:
    if ids.size < 256 or table.ndim != 2 or table.dtype.kind != "f":
        return table.take(ids, axis=0)
    out = empty((*ids.shape, table.shape[1]), table.dtype)
    kernel = load_kernel("elementwise.gather_rows", table.dtype)
    launch_kernel(
        kernel,
        choose_thread_count(out.size / 8),
        ids.size,
        table.shape[1],
        make_contiguous(table),
        make_contiguous(ids),
        out,
    )
    return out


embedding.derivative(nn_primitives.embedding.backward)


@Primitive
def concatenate(xp: Namespace, *arrays: Array, axis: int) -> Array:
    if (
        not all(getattr(p, "ndim", 0) == 3 and p.dtype == arrays[0].dtype for p in arrays)
        or axis != 2
        or not arrays
    ):
        return np.concatenate(arrays, axis)
    first_array = arrays[0]
    out = empty(
        (*first_array.shape[:2], sum(array.shape[2] for array in arrays)), first_array.dtype
    )
    return np.concatenate(arrays, axis, out)


concatenate.derivative(primitives.concatenate.backward)


@Primitive
def cross_entropy(
    xp: Namespace, logits: Array, *, targets: Array, ignore: int
) -> Array | WithSaved:
    if logits.dtype.kind != "f" or not logits.size:
        return cast(
            Array, nn_primitives.cross_entropy.forward(xp, logits, targets=targets, ignore=ignore)
        )
    losses = np.empty(len(logits), logits.dtype)
    statistics = np.empty((len(logits), 2), logits.dtype)  # each row's maximum and sum of exps
    launch_kernel(
        load_kernel("elementwise.cross_entropy", logits.dtype),
        choose_thread_count(logits.size / 3),
        *logits.shape,
        make_contiguous(logits),
        make_contiguous(targets),
        ignore,
        losses,
        statistics,
    )
    return WithSaved(losses, statistics)


@cross_entropy.derivative
def cross_entropy_backward(
    xp: Namespace,
    grad: Array,
    y: Array,
    logits: Array,
    *,
    targets: Array,
    ignore: int,
    saved: Array | None = None,
) -> Gradients:
    out = empty(logits.shape, logits.dtype)
    if logits.size:
        launch_kernel(
            load_kernel("elementwise.cross_entropy_gradient", logits.dtype),
            choose_thread_count(logits.size / 3),
            *logits.shape,
            make_contiguous(logits),
            make_contiguous(targets),
            ignore,
            saved,
            grad,
            grad.strides[0] // grad.itemsize,
            out,
        )
    return out


@Primitive
def dropout(xp: Namespace, x: Array, *, p: float, key: int, period: int) -> Array:
    if x.dtype.kind != "f":
        return cast(Array, nn_primitives.dropout.forward(xp, x, p=p, key=key, period=period))
    out, scale = empty(x.shape, x.dtype), np.array([1 / (1 - p)], x.dtype)
    kernel, threshold = load_kernel("elementwise.dropout", x.dtype), math.floor(p * 2**32)
    launch_kernel(
        kernel,
        choose_thread_count(x.size / 4),
        x.size,
        period,
        make_contiguous(x),
        key,
        threshold,
        scale,
        out,
    )
    return out


@dropout.derivative
def dropout_backward(xp: Namespace, grad: Array, y: Array, x: Array, **options: Any) -> Gradients:
    return cast(Array, dropout.forward(xp, grad, **options))


REPLACEMENTS = {
    primitives.matmul: matmul,
    primitives.concatenate: concatenate,
    nn_primitives.linear: linear,
    nn_primitives.embedding: embedding,
    nn_primitives.cross_entropy: cross_entropy,
    nn_primitives.dropout: dropout,
}
