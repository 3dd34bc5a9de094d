"""Activation functions, as `nn.functional` has them. activation_layers.py has their modules."""

from __future__ import annotations

import math
import warnings
from typing import Any

from tinyrnn.arrays import Array, Namespace
from tinyrnn.compat.elementwise import expm1
from tinyrnn.compat.nn.gaussian import normal_cdf
from tinyrnn.engine import functions as engine
from tinyrnn.engine import primitives
from tinyrnn.engine.functions import where
from tinyrnn.engine.primitives import Gradients, Primitive
from tinyrnn.engine.tensor import Tensor, apply
from tinyrnn.nn import functions as core
from tinyrnn.nn.support.layer_bases import write_if_inplace
from tinyrnn.nn.support.validation import as_tensor


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return write_if_inplace(input, engine.relu(input), inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return write_if_inplace(input, where(input > 0, input, input * negative_slope), inplace)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Leaky ReLU with a trained slope: one, or one for each index of dimension 1."""
    slope = weight.reshape(-1, *[1] * (input.ndim - 2)) if input.ndim > 1 else weight.reshape(())
    return where(input > 0, input, input * slope)


def _compute_elu(x: Tensor, alpha: float) -> Tensor:
    is_positive = x > 0
    return where(is_positive, x, alpha * expm1(where(is_positive, 0, x)))


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return write_if_inplace(input, _compute_elu(input, alpha), inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    alpha, scale = 1.6732632423543772, 1.0507009873554805
    return write_if_inplace(input, scale * _compute_elu(input, alpha), inplace)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Unlike `clamp`, it passes no gradient at the limits themselves."""
    if min_val > max_val:
        raise ValueError(f"min_val ({min_val}) must not be greater than max_val ({max_val})")
    output = where(input <= min_val, min_val, where(input >= max_val, max_val, input))
    return write_if_inplace(input, output, inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0.0, 6.0, inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return write_if_inplace(input, relu6(input + 3) / 6, inplace)


@Primitive
def log1p_exp(xp: Namespace, x: Array) -> Array:
    """log(1 + exp(x)), without overflow."""
    y: Array = xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))
    return y


@log1p_exp.derivative
def log1p_exp_backward(xp: Namespace, grad: Array, y: Array, x: Array) -> Gradients:
    gradient: Array = grad * primitives.sigmoid.forward(xp, x)
    return gradient


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta × input)) / beta, or `input` where beta × input exceeds `threshold`."""
    scaled = input * beta
    return where(scaled > threshold, input, apply(log1p_exp, scaled) / beta)


def logsigmoid(input: Tensor) -> Tensor:
    return -apply(log1p_exp, -input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return write_if_inplace(input, input * engine.sigmoid(input), inplace)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the probability that a standard normal variable is less than it."""
    if approximate == "none":
        return input * apply(normal_cdf, input)
    if approximate != "tanh":
        raise ValueError(f'approximate must be "none" or "tanh", not {approximate!r}')
    cubic = input + 0.044715 * input * input * input
    return 0.5 * input * (1 + engine.tanh(math.sqrt(2 / math.pi) * cubic))


def softsign(input: Tensor) -> Tensor:
    return input / (1 + input.abs())


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of `dim`, times the sigmoid of the second half."""
    half_size, remainder = divmod(input.shape[dim], 2)
    if remainder:
        raise ValueError(f"glu needs an even size in dimension {dim}, not shape {input.shape}")
    leading_slices = (slice(None),) * (dim % input.ndim)
    return input[(*leading_slices, slice(half_size))] * engine.sigmoid(
        input[(*leading_slices, slice(half_size, None))]
    )


def _choose_implicit_dim(name: str, input: Tensor, stacklevel: int) -> int:
    dim = 0 if as_tensor(input).ndim in (0, 1, 3) else 1
    message = f"{name} was given no dim, so it uses dim={dim}, as PyTorch does: pass dim explicitly"
    warnings.warn(message, stacklevel=stacklevel)
    return dim


def log_softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    dim = _choose_implicit_dim("log_softmax", input, _stacklevel) if dim is None else dim
    return core.log_softmax(input if dtype is None else input.to(dtype), dim)


def softmax(
    input: Tensor, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None
) -> Tensor:
    dim = _choose_implicit_dim("softmax", input, _stacklevel) if dim is None else dim
    return core.softmax(input if dtype is None else input.to(dtype), dim)
