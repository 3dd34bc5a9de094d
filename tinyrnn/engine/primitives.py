"""The primitives: each a forward function on arrays, with its backward function beside it.

A backward function gets the upstream gradient `grad` = ∂L/∂y, the output `y` and the inputs, and
returns ∂L/∂input for each input. It may wrap a gradient in `lambda:`, and the engine then computes
it only if that input requires one. No function here branches on a value, so a compiler can run
them on symbolic arrays.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from tinyrnn.arrays import Array, Index, Namespace, Shape, sum_accurately
from tinyrnn.backend import Backend


class StructuredGradient:
    """A gradient in a compact form, which the backward pass may add without expanding it."""

    def to_array(self, backend: Backend, value: Array) -> Array:
        """The gradient of `value` as an ordinary array."""
        raise NotImplementedError


@dataclass(slots=True)
class Scatter(StructuredGradient):
    """Zero except at `key`, so that the gradient of x[t] costs one slice and not all of x."""

    key: Index
    values: Array

    def to_array(self, backend: Backend, value: Array) -> Array:
        grad = backend.xp.zeros(value.shape, value.dtype)
        backend.scatter_add(grad, self.key, self.values)
        return grad


@dataclass(slots=True)
class OuterProducts(StructuredGradient):
    """aᵀ b, the sum of the outer products of the rows of a and b: the gradient of a weight."""

    a: Array
    b: Array

    def to_array(self, backend: Backend, value: Array) -> Array:
        return backend.matmul(self.a.T, self.b)


Gradient: TypeAlias = Array | StructuredGradient | None
Gradients: TypeAlias = Gradient | Sequence[Gradient | Callable[[], Gradient]]
BackwardFunction = TypeVar("BackwardFunction", bound=Callable[..., Gradients])
NODE_NAMES = {"reduce_sum": "sum", "reduce_max": "max", "stack_arrays": "stack"}


class WithSaved(NamedTuple):
    """A forward function's output, with an array that its backward function gets as `saved=`."""

    output: Array
    saved: Array


class Primitive:
    """A forward function and its backward function. As a decorator, it takes the first."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        self.name = NODE_NAMES.get(forward.__name__, forward.__name__)
        self.forward = forward
        self.backward: Callable[..., Gradients] = self._raise_missing_backward

    def derivative(self, backward: BackwardFunction) -> BackwardFunction:
        """Decorate the backward function, `backward(xp, grad, y, *inputs, **options)`."""
        self.backward = backward
        return backward

    def _raise_missing_backward(self, /, *args: Any, **options: Any) -> Gradients:
        raise NotImplementedError(
            f"{self.name} has no backward function: add one with @{self.name}.derivative"
        )


@Primitive
def add(xp: Namespace, a: Array, b: Array) -> Array:
    return a + b


@add.derivative
def add_backward(xp: Namespace, grad: Array, y: Array, a: Array, b: Array) -> Gradients:
    return grad, grad


@Primitive
def subtract(xp: Namespace, a: Array, b: Array) -> Array:
    return a - b


@subtract.derivative
def subtract_backward(xp: Namespace, grad: Array, y: Array, a: Array, b: Array) -> Gradients:
    return grad, lambda: -grad


@Primitive
def negate(xp: Namespace, x: Array) -> Array:
    return -x


@negate.derivative
def negate_backward(xp: Namespace, grad: Array, y: Array, x: Array) -> Gradients:
    return -grad


@Primitive
def multiply(xp: Namespace, a: Array, b: Array) -> Array:
    return a * b


@multiply.derivative
def multiply_backward(xp: Namespace, grad: Array, y: Array, a: Array, b: Array) -> Gradients:
    return lambda: grad * b, lambda: grad * a


@Primitive
def divide(xp: Namespace, a: Array, b: Array) -> Array:
    return a / b


@divide.derivative
def divide_backward(xp: Namespace, grad: Array, y: Array, a: Array, b: Array) -> Gradients:
    return lambda: grad / b, lambda: -grad * y / b


@Primitive
def power(xp: Namespace, a: Array, b: Array) -> Array:
    return a**b


@power.derivative
def power_backward(xp: Namespace, grad: Array, y: Array, a: Array, b: Array) -> Gradients:
    # The comparisons avoid 0 × ∞: a⁰ is constant in a, and 0ᵇ is constant in b.
    return lambda: grad * b * a ** (b - (b != 0)), lambda: grad * y * xp.log(a + (a == 0))


@Primitive
def exp(xp: Namespace, x: Array) -> Array:
    return xp.exp(x)


@exp.derivative
def exp_backward(xp: Namespace, grad: Array, y: Array, x: Array) -> Gradients:
    return grad * y


@Primitive
def log(xp: Namespace, x: Array) -> Array:
    return xp.log(x)


@log.derivative
def log_backward(xp: Namespace, grad: Array, y: Array, x: Array) -> Gradients:
    return grad / x


@Primitive
def sqrt(xp: Namespace, x: Array) -> Array:
    return xp.sqrt(x)


@sqrt.derivative
def sqrt_backward(xp: Namespace, grad: Array, y: Array, x: Array) -> Gradients:
    return grad / (2 * y)


@Primitive
def tanh(xp: Namespace, x: Array) -> Array:
    return xp.tanh(x)


@tanh.derivative
def tanh_backward(xp: Namespace, grad: Array, y: Array, x: Array) -> Gradients:
    return grad * (1 - y * y)


@Primitive
def sigmoid(xp: Namespace, x: Array) -> Array:
    e = xp.exp(xp.minimum(x, 40))  # from 40 on the result rounds to 1, and exp would overflow
    return e / (1 + e)


@sigmoid.derivative
def sigmoid_backward(xp: Namespace, grad: Array, y: Array, x: Array) -> Gradients:
    return grad * y * (1 - y)


@Primitive
def relu(xp: Namespace, x: Array) -> Array:
    return xp.maximum(x, 0)


@relu.derivative
def relu_backward(xp: Namespace, grad: Array, y: Array, x: Array) -> Gradients:
    return xp.where(x > 0, grad, 0)


@Primitive
def absolute(xp: Namespace, x: Array) -> Array:
    return xp.abs(x)


@absolute.derivative
def absolute_backward(xp: Namespace, grad: Array, y: Array, x: Array) -> Gradients:
    return grad * xp.sign(x)


@Primitive
def where(xp: Namespace, condition: Array, a: Array, b: Array) -> Array:
    """`a` where the condition holds, and `b` elsewhere."""
    return xp.where(condition, a, b)


@where.derivative
def where_backward(
    xp: Namespace, grad: Array, y: Array, condition: Array, a: Array, b: Array
) -> Gradients:
    return None, lambda: xp.where(condition, grad, 0), lambda: xp.where(condition, 0, grad)


@Primitive
def remainder(xp: Namespace, a: Array, b: Array) -> Array:
    return a % b


@remainder.derivative
def remainder_backward(xp: Namespace, grad: Array, y: Array, a: Array, b: Array) -> Gradients:
    return grad, lambda: -grad * (a // b)


@Primitive
def matmul(xp: Namespace, a: Array, b: Array) -> Array:
    """[..., N, K] @ [..., K, M]. `Tensor.__matmul__` reshapes vectors to matrices first."""
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"the inner dimensions, {a.shape[-1]} and {b.shape[-2]}, must be equal")
    return xp.matmul(a, b)


@matmul.derivative
def matmul_backward(xp: Namespace, grad: Array, y: Array, a: Array, b: Array) -> Gradients:
    return (
        lambda: xp.matmul(grad, b.swapaxes(-1, -2)),
        lambda: OuterProducts(a, grad) if y.ndim == 2 else xp.matmul(a.swapaxes(-1, -2), grad),
    )


@Primitive
def reduce_sum(xp: Namespace, x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return sum_accurately(x, axes, keepdim)


@reduce_sum.derivative
def reduce_sum_backward(
    xp: Namespace, grad: Array, y: Array, x: Array, *, axes: Shape, keepdim: bool
) -> Gradients:
    keepdim_shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    return xp.broadcast_to(grad.reshape(keepdim_shape), x.shape)


@Primitive
def reduce_max(xp: Namespace, x: Array, *, axis: int | None) -> Array:
    return x.max(axis=axis, keepdims=True)


@reduce_max.derivative
def reduce_max_backward(
    xp: Namespace, grad: Array, y: Array, x: Array, *, axis: int | None
) -> Gradients:
    # Ties, as in PyTorch: along an axis the first maximum gets the gradient; otherwise it is split.
    is_max = x == y
    if axis is None:
        return grad * is_max / is_max.sum()
    return grad * (is_max & (is_max.cumsum(axis=axis) == 1))


# ---- These only move elements, so their backward functions move the gradient back.


@Primitive
def reshape(xp: Namespace, x: Array, *, shape: Shape) -> Array:
    return x.reshape(shape)


@reshape.derivative
def reshape_backward(xp: Namespace, grad: Array, y: Array, x: Array, *, shape: Shape) -> Gradients:
    return grad.reshape(x.shape)


@Primitive
def permute(xp: Namespace, x: Array, *, axes: Shape) -> Array:
    return x.transpose(axes)


@permute.derivative
def permute_backward(xp: Namespace, grad: Array, y: Array, x: Array, *, axes: Shape) -> Gradients:
    return grad.transpose([axes.index(axis) for axis in range(x.ndim)])


@Primitive
def index(xp: Namespace, x: Array, *, key: Index) -> Array:
    return x[key]


@index.derivative
def index_backward(xp: Namespace, grad: Array, y: Array, x: Array, *, key: Index) -> Gradients:
    return Scatter(key, grad)


@Primitive
def concatenate(xp: Namespace, *arrays: Array, axis: int) -> Array:
    return xp.concatenate(arrays, axis=axis)


@concatenate.derivative
def concatenate_backward(
    xp: Namespace, grad: Array, y: Array, *arrays: Array, axis: int
) -> Gradients:
    offsets = itertools.accumulate((array.shape[axis] for array in arrays), initial=0)
    leading: Index = (slice(None),) * (axis % y.ndim)
    return [grad[(*leading, slice(start, end))] for start, end in itertools.pairwise(offsets)]


@Primitive
def stack_arrays(xp: Namespace, *inputs: Array, axis: int) -> Array:
    arrays = [xp.asarray(array) for array in inputs]
    return xp.stack(arrays, axis=axis) if len(arrays) != 1 or axis else arrays[0][None]


@stack_arrays.derivative
def stack_arrays_backward(
    xp: Namespace, grad: Array, y: Array, *inputs: Array, axis: int
) -> Gradients:
    leading: Index = (slice(None),) * (axis % y.ndim)
    return [grad[(*leading, i)] for i in range(len(inputs))]


@Primitive
def chunk(xp: Namespace, x: Array, *, count: int) -> tuple[Array, ...]:
    """Split [B, count × H] into `count` outputs [B, H]."""
    H = x.shape[1] // count
    return tuple([x[:, k * H : (k + 1) * H] for k in range(count)])


@chunk.derivative
def chunk_backward(
    xp: Namespace, grads: Sequence[Array | None], ys: Sequence[Array], x: Array, *, count: int
) -> Gradients:
    chunk_grads = [
        xp.zeros(y.shape, y.dtype) if grad is None else grad for grad, y in zip(grads, ys)
    ]
    return xp.concatenate(chunk_grads, axis=1)
