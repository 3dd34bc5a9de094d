"""Comparisons, and logical and bitwise operations. None has a gradient."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from tinyrnn.engine.support.coercion import find_common_backend
from tinyrnn.engine.tensor import Tensor, apply_nondifferentiable

__all__ = [
    "allclose", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "eq", "equal", "ge",
    "gt", "isclose", "isfinite", "isinf", "isnan", "le", "logical_and", "logical_not", "logical_or",
    "logical_xor", "lt", "ne",
]  # fmt: skip

Binary = Callable[[Tensor, Any], Tensor]


def _make_binary(function: Callable[[Any, Any], Any]) -> Binary:
    return lambda input, other: apply_nondifferentiable(function, input, other)


eq, ne = _make_binary(operator.eq), _make_binary(operator.ne)
lt, le = _make_binary(operator.lt), _make_binary(operator.le)
gt, ge = _make_binary(operator.gt), _make_binary(operator.ge)
bitwise_and, bitwise_or = _make_binary(operator.and_), _make_binary(operator.or_)
bitwise_xor = _make_binary(operator.xor)
logical_and = _make_binary(lambda a, b: (a != 0) & (b != 0))
logical_or = _make_binary(lambda a, b: (a != 0) | (b != 0))
logical_xor = _make_binary(lambda a, b: (a != 0) ^ (b != 0))


def bitwise_not(input: Tensor) -> Tensor:
    return ~input


def logical_not(input: Tensor) -> Tensor:
    return eq(input, 0)


def isnan(input: Tensor) -> Tensor:
    return ne(input, input)


def isinf(input: Tensor) -> Tensor:
    return apply_nondifferentiable(lambda x: (x == math.inf) | (x == -math.inf), input)


def isfinite(input: Tensor) -> Tensor:
    return apply_nondifferentiable(input.array_backend.xp.isfinite, input)


def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    xp = find_common_backend([input, other]).xp
    return apply_nondifferentiable(
        lambda a, b: xp.isclose(a, b, rtol, atol, equal_nan), input, other
    )


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    return bool(isclose(input, other, rtol, atol, equal_nan).array.all())


def equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == other.shape and bool(eq(input, other).array.all())
