"""The functions of `tr`: constructors, primitives by name, and `operation` for adding one."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinyrnn.arrays import Array, float32, int64
from tinyrnn.engine import primitives
from tinyrnn.engine.primitives import Primitive
from tinyrnn.engine.random import get_generator
from tinyrnn.engine.support.coercion import parse_shape, stack_if_tensors
from tinyrnn.engine.tape import Node
from tinyrnn.engine.tensor import Tensor, apply, record

# ---- Constructors. Each takes `dtype`, `requires_grad`, and `backend` or `device`.


def tensor(
    data: Any,
    dtype: Any = None,
    *,
    requires_grad: bool = False,
    backend: str = "",
    device: Any = None,
    pin_memory: bool = False,
) -> Tensor:
    """A new leaf: a copy of a number, a list, an array or a tensor.

    Python's floats become float32, and a NumPy array keeps its dtype.
    """
    result = object.__new__(Tensor)
    result.initialize(stack_if_tensors(data), dtype, requires_grad, backend or device)
    return result


def zeros(*shape: Any, dtype: Any = None, **options: Any) -> Tensor:
    return tensor(np.zeros(parse_shape(shape), dtype or float32), **options)


def ones(*shape: Any, dtype: Any = None, **options: Any) -> Tensor:
    return tensor(np.ones(parse_shape(shape), dtype or float32), **options)


def eye(n: int, m: int | None = None, *, dtype: Any = None, **options: Any) -> Tensor:
    return tensor(np.eye(n, m, dtype=dtype or float32), **options)


def arange(*start_end_step: Any, dtype: Any = None, **options: Any) -> Tensor:
    values = np.arange(*(n.item() if isinstance(n, Tensor) else n for n in start_end_step))
    return tensor(values, dtype or (float32 if values.dtype.kind == "f" else int64), **options)


def randn(*shape: Any, dtype: Any = None, **options: Any) -> Tensor:
    """Samples from the normal distribution with mean 0 and variance 1."""
    return tensor(get_generator().standard_normal(parse_shape(shape)), dtype or float32, **options)


# ---- Primitives


def exp(input: Any) -> Tensor:
    return apply(primitives.exp, input)


def log(input: Any) -> Tensor:
    return apply(primitives.log, input)


def sqrt(input: Any) -> Tensor:
    return apply(primitives.sqrt, input)


def tanh(input: Any) -> Tensor:
    return apply(primitives.tanh, input)


def sigmoid(input: Any) -> Tensor:
    return apply(primitives.sigmoid, input)


def relu(input: Any) -> Tensor:
    return apply(primitives.relu, input)


def where(condition: Any, input: Any, other: Any) -> Tensor:
    """`input` where the condition holds, and `other` elsewhere."""
    return apply(primitives.where, condition, input, other)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Concatenate along an existing dimension. An empty `tr.tensor([])` is skipped."""
    nonempty = [operand for operand in tensors if getattr(operand, "shape", None) != (0,)]
    return apply(primitives.concatenate, *(nonempty or tensors), axis=dim)


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Concatenate tensors of one shape along a new dimension."""
    return apply(primitives.stack_arrays, *tensors, axis=dim)


def split_columns(x: Tensor, count: int) -> list[Tensor]:
    """Split [B, count × H] into `count` tensors [B, H]. It is one node with several outputs."""
    chunk, backend = primitives.chunk, x.array_backend
    outputs, options = chunk.forward(backend.xp, x.array, count=count), {"count": count}
    return record(Node(chunk.name, chunk.backward, backend, [x.edge], [x.array], options, outputs))


class Operation(Primitive):
    """A user's primitive, which can be called on tensors."""

    def __call__(self, /, *inputs: Any, **options: Any) -> Tensor:
        for name, value in options.items():
            if isinstance(value, Tensor):
                raise TypeError(f"{self.name}: pass the tensor {name} by position, not by name")
            if isinstance(value, np.ndarray | list):  # the caller may modify it before backward
                options[name] = copy.deepcopy(value)
        return apply(self, *inputs, **options)


def operation(forward: Callable[..., Array]) -> Operation:
    """Make a differentiable operation, in the same form as those of primitives.py.

    >>> import tinyrnn as tr
    >>> @tr.operation
    ... def sin(xp, x):
    ...     return xp.sin(x)
    >>> @sin.derivative
    ... def sin_backward(xp, grad, y, x):
    ...     return grad * xp.cos(x)
    >>> tr.gradcheck(sin, [tr.randn(3, dtype=tr.float64, requires_grad=True)])
    True

    Both functions get plain arrays, which they must not write, and `xp`, the backend's NumPy.
    Keyword arguments are options and get no gradient. The backward function returns a gradient
    for each input, and the engine undoes any broadcasting. It may return None for an input that
    has no gradient, and `lambda: ...` for one that should be computed only if it is needed.
    """
    result = Operation(forward)
    functools.update_wrapper(result, forward)
    return result
