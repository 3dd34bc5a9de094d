"""Elementwise arithmetic and functions."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tinyrnn.arrays import Array, Namespace
from tinyrnn.compat.shapes import clone
from tinyrnn.engine import primitives
from tinyrnn.engine.functions import exp, log, relu, sigmoid, sqrt, tanh, where
from tinyrnn.engine.primitives import Gradients, Primitive
from tinyrnn.engine.tensor import Tensor, apply, apply_nondifferentiable

__all__ = [
    "abs", "acos", "add", "addcdiv", "addcmul", "asin", "atan", "atan2", "ceil", "clamp",
    "clamp_max", "clamp_min", "clip", "cos", "cosh", "div", "divide", "e", "exp", "expm1", "floor",
    "floor_divide", "fmod", "inf", "lerp", "log", "log1p", "log2", "log10", "logaddexp", "maximum",
    "minimum", "mul", "multiply", "nan", "nan_to_num", "neg", "pi", "pow", "reciprocal", "relu",
    "remainder", "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt", "square", "sub",
    "subtract", "tan", "tanh", "true_divide", "trunc",
]  # fmt: skip

e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
Unary = Callable[[Tensor], Tensor]

# ---- Arithmetic


def _scale_operand(other: Any, legacy_other: Any, alpha: Any) -> Any:
    """alpha × other, from the arguments (other, alpha=alpha) or the legacy (alpha, other)."""
    if legacy_other is not None:
        alpha, other = other, legacy_other
    return other if type(alpha) is int and alpha == 1 else other * alpha


def add(input: Any, other: Any, legacy_other: Any = None, *, alpha: Any = 1) -> Tensor:
    return apply(primitives.add, input, _scale_operand(other, legacy_other, alpha))


def sub(input: Any, other: Any, legacy_other: Any = None, *, alpha: Any = 1) -> Tensor:
    return apply(primitives.subtract, input, _scale_operand(other, legacy_other, alpha))


def mul(input: Any, other: Any) -> Tensor:
    return apply(primitives.multiply, input, other)


def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return apply(primitives.divide, input, other)
    if rounding_mode == "floor":
        return floor_divide(input, other)
    if rounding_mode != "trunc":
        raise ValueError(f'rounding_mode must be None, "floor" or "trunc", not {rounding_mode!r}')
    return apply_nondifferentiable(_divide_toward_zero, input, other)


def _divide_toward_zero(a: Array, b: Array) -> Array:
    quotient: Array = a // b + ((a % b != 0) & ((a < 0) != (b < 0)))
    return quotient


def floor_divide(input: Any, other: Any) -> Tensor:
    return apply_nondifferentiable(lambda a, b: a // b, input, other)


def remainder(input: Any, other: Any) -> Tensor:
    return apply(primitives.remainder, input, other)


def fmod(input: Tensor, other: Any) -> Tensor:
    """The remainder with the sign of `input`."""
    magnitude = remainder(abs(input), builtins.abs(other))
    return where(input < 0, -magnitude, magnitude)


def pow(input: Any, exponent: Any) -> Tensor:
    return apply(primitives.power, input, exponent)


subtract, multiply, divide, true_divide = sub, mul, div, div


def addcmul(
    input: Tensor, tensor1: Any, tensor2: Tensor, legacy_tensor: Any = None, *, value: Any = 1
) -> Tensor:
    """input + value × tensor1 × tensor2. The legacy order is (value, tensor1, tensor2)."""
    if legacy_tensor is not None:
        value, tensor1, tensor2 = tensor1, tensor2, legacy_tensor
    return add(input, tensor1 * tensor2, alpha=value)


def addcdiv(
    input: Tensor, tensor1: Any, tensor2: Tensor, legacy_tensor: Any = None, *, value: Any = 1
) -> Tensor:
    """input + value × tensor1 / tensor2. The legacy order is (value, tensor1, tensor2)."""
    if legacy_tensor is not None:
        value, tensor1, tensor2 = tensor1, tensor2, legacy_tensor
    return add(input, tensor1 / tensor2, alpha=value)


def lerp(input: Tensor, end: Tensor, weight: Any) -> Tensor:
    return add(input, (end - input) * weight)


# ---- Functions of one tensor


def abs(input: Tensor) -> Tensor:
    return apply(primitives.absolute, input)


def neg(input: Tensor) -> Tensor:
    return -input


def square(input: Tensor) -> Tensor:
    return input * input


def reciprocal(input: Tensor) -> Tensor:
    return 1 / input


def rsqrt(input: Tensor) -> Tensor:
    return 1 / sqrt(input)


def _make_unary(name: str, derivative: Callable[[Namespace, Array, Array], Any]) -> Unary:
    """The function `xp.<name>`, with dy/dx = derivative(xp, x, y)."""

    def forward(xp: Namespace, x: Array) -> Array:
        y: Array = getattr(xp, name)(x)
        return y

    def call(input: Tensor) -> Tensor:
        return apply(primitive, input)

    forward.__name__ = call.__name__ = call.__qualname__ = name
    primitive = Primitive(forward)
    primitive.derivative(lambda xp, grad, y, x: grad * derivative(xp, x, y))
    return call


def _make_rounding(name: str) -> Unary:
    round_floats = _make_unary(name, lambda xp, x, y: 0)
    return lambda input: round_floats(input) if input.dtype.kind == "f" else clone(input)


sin = _make_unary("sin", lambda xp, x, y: xp.cos(x))
cos = _make_unary("cos", lambda xp, x, y: -xp.sin(x))
tan = _make_unary("tan", lambda xp, x, y: 1 + y * y)
asin = _make_unary("arcsin", lambda xp, x, y: 1 / xp.sqrt(1 - x * x))
acos = _make_unary("arccos", lambda xp, x, y: -1 / xp.sqrt(1 - x * x))
atan = _make_unary("arctan", lambda xp, x, y: 1 / (1 + x * x))
sinh = _make_unary("sinh", lambda xp, x, y: xp.cosh(x))
cosh = _make_unary("cosh", lambda xp, x, y: xp.sinh(x))
expm1 = _make_unary("expm1", lambda xp, x, y: y + 1)
log1p = _make_unary("log1p", lambda xp, x, y: 1 / (1 + x))
log2 = _make_unary("log2", lambda xp, x, y: 1 / (x * math.log(2)))
log10 = _make_unary("log10", lambda xp, x, y: 1 / (x * math.log(10)))
sign = _make_unary("sign", lambda xp, x, y: 0)
floor, ceil, trunc = _make_rounding("floor"), _make_rounding("ceil"), _make_rounding("trunc")
_round_to_even = _make_rounding("rint")


def round(input: Tensor, decimals: int | None = 0) -> Tensor:
    if not decimals:
        return _round_to_even(input)
    return _round_to_even(input * 10.0**decimals) / 10.0**decimals


def nan_to_num(input: Tensor, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    if input.dtype.kind != "f":
        return clone(input)
    max_finite = float(np.finfo(input.dtype).max)
    result = where(input == inf, max_finite if posinf is None else posinf, input)
    result = where(input == -inf, -max_finite if neginf is None else neginf, result)
    return where(input != input, nan, result)


# ---- Functions of two tensors


@Primitive
def arctan2(xp: Namespace, a: Array, b: Array) -> Array:
    return xp.arctan2(a, b)


@arctan2.derivative
def arctan2_backward(xp: Namespace, grad: Array, y: Array, a: Array, b: Array) -> Gradients:
    scaled = grad / (a * a + b * b)
    return scaled * b, -scaled * a


def atan2(input: Tensor, other: Tensor) -> Tensor:
    return apply(arctan2, input, other)


@Primitive
def extremum(xp: Namespace, a: Array, b: Array, *, is_max: bool) -> Array:
    return xp.maximum(a, b) if is_max else xp.minimum(a, b)


@extremum.derivative
def extremum_backward(
    xp: Namespace, grad: Array, y: Array, a: Array, b: Array, *, is_max: bool
) -> Gradients:
    grad = xp.where(a == b, grad / 2, grad)  # a tie splits the gradient
    return lambda: xp.where(a == y, grad, 0), lambda: xp.where(b == y, grad, 0)


def maximum(input: Tensor, other: Tensor) -> Tensor:
    return apply(extremum, input, other, is_max=True)


def minimum(input: Tensor, other: Tensor) -> Tensor:
    return apply(extremum, input, other, is_max=False)


def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    max_values, min_values = maximum(input, other), minimum(input, other)
    return max_values + log1p(exp(min_values - where(abs(max_values) == inf, 0, max_values)))


def clamp(input: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if min is None and max is None:
        raise ValueError("clamp needs at least one of min and max")
    result = input if min is None else where(input < min, min, input)
    return result if max is None else where(result > max, max, result)


clip = clamp


def clamp_min(input: Tensor, min: Any) -> Tensor:
    return clamp(input, min=min)


def clamp_max(input: Tensor, max: Any) -> Tensor:
    return clamp(input, max=max)
