"""Initializers. Each overwrites a tensor in place, records nothing, and returns the tensor."""

from __future__ import annotations

import math

import numpy as np

from tinyrnn.engine.random import get_generator
from tinyrnn.engine.tensor import Tensor
from tinyrnn.nn.support.layer_bases import overwrite

GAINS = {"linear": 1, "sigmoid": 1, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The recommended scale of the weights before a nonlinearity. `param` is leaky ReLU's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in GAINS:
        raise ValueError(f"nonlinearity must be leaky_relu, {', '.join(GAINS)}; got {nonlinearity}")
    return GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """The fan-in and the fan-out of a weight [out, in, ...]."""
    _check_matrix(tensor, allows_more_dims=True)
    output_size, input_size, *kernel_shape = tensor.shape
    return input_size * math.prod(kernel_shape), output_size * math.prod(kernel_shape)


def _check_matrix(tensor: Tensor, allows_more_dims: bool = False) -> None:
    if tensor.ndim < 2 or (tensor.ndim > 2 and not allows_more_dims):
        raise ValueError(f"this initializer needs a weight matrix, not shape {tensor.shape}")


def constant_(tensor: Tensor, val: float) -> Tensor:
    return overwrite(tensor, float(val))


def zeros_(tensor: Tensor) -> Tensor:
    return overwrite(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return overwrite(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    _check_matrix(tensor)
    return overwrite(tensor, np.eye(tensor.shape[0], tensor.shape[1]))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    return overwrite(tensor, get_generator().uniform(float(a), float(b), tensor.shape))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return overwrite(tensor, get_generator().normal(float(mean), float(std), tensor.shape))


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """The normal distribution, restricted to the interval from a to b."""
    from statistics import NormalDist  # slow to import

    normal = NormalDist(mean, std)
    quantiles = get_generator().uniform(normal.cdf(a), normal.cdf(b), tensor.shape)
    values = np.vectorize(normal.inv_cdf, [float])(np.clip(quantiles, 1e-300, 1 - 1e-16))
    return overwrite(tensor, np.clip(values, a, b))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    bound = gain * math.sqrt(6 / sum(_calculate_fan_in_and_fan_out(tensor)))
    return uniform_(tensor, -bound, bound)


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    return normal_(tensor, 0, gain * math.sqrt(2 / sum(_calculate_fan_in_and_fan_out(tensor))))


def _compute_kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f'mode must be "fan_in" or "fan_out", not {mode!r}')
    fan = _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fan, 1))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    bound = math.sqrt(3) * _compute_kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    return normal_(tensor, 0, _compute_kaiming_std(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Tensor, gain: float = 1) -> Tensor:
    """A random matrix whose rows or columns, whichever are fewer, are orthogonal of norm `gain`."""
    column_count, row_count = _calculate_fan_in_and_fan_out(tensor)[0], len(tensor)
    tall_shape = max(row_count, column_count), min(row_count, column_count)
    q, r = np.linalg.qr(get_generator().standard_normal(tall_shape))
    q = q * np.sign(np.diag(r))  # or the distribution would not be uniform
    return overwrite(tensor, gain * (q.T if row_count < column_count else q).reshape(tensor.shape))


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01) -> Tensor:
    """Normal values, with the fraction `sparsity` of each column set to zero."""
    _check_matrix(tensor)
    generator = get_generator()
    ranks = generator.random(tensor.shape).argsort(axis=0)
    is_zero = ranks < math.ceil(sparsity * len(tensor))
    return overwrite(tensor, np.where(is_zero, 0, generator.normal(0, std, tensor.shape)))


# Their names before PyTorch 0.4, which PyTorch still has.
constant, eye, uniform, normal = constant_, eye_, uniform_, normal_
xavier_uniform, xavier_normal = xavier_uniform_, xavier_normal_
kaiming_uniform, kaiming_normal = kaiming_uniform_, kaiming_normal_
orthogonal, sparse = orthogonal_, sparse_
