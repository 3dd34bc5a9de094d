"""The activation functions as modules."""

from __future__ import annotations

from typing import Any

from tinyrnn.compat.nn import activations
from tinyrnn.engine.functions import sigmoid, tanh, zeros
from tinyrnn.engine.tensor import Tensor
from tinyrnn.nn.module import Module, Parameter
from tinyrnn.nn.support.layer_bases import Layer, overwrite
from tinyrnn.nn.support.module_repr import format_options


class Activation(Module):
    """The base of those with options, which are its attributes named in `_repr_attributes`."""

    _repr_attributes: tuple[str, ...] = ()
    inplace = False

    def extra_repr(self) -> str:
        options = "".join(f", {name}={getattr(self, name)!r}" for name in self._repr_attributes)
        return (options + format_options(self, inplace=False)).removeprefix(", ")


class InPlaceActivation(Activation):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


class Tanh(Module):
    def forward(self, input: Tensor) -> Tensor:
        return tanh(input)


class Sigmoid(Module):
    def forward(self, input: Tensor) -> Tensor:
        return sigmoid(input)


class Softsign(Module):
    def forward(self, input: Tensor) -> Tensor:
        return activations.softsign(input)


class LogSigmoid(Module):
    def forward(self, input: Tensor) -> Tensor:
        return activations.logsigmoid(input)


class SiLU(InPlaceActivation):
    def forward(self, input: Tensor) -> Tensor:
        return activations.silu(input, self.inplace)


class ReLU(InPlaceActivation):
    def forward(self, input: Tensor) -> Tensor:
        return activations.relu(input, self.inplace)


class ReLU6(InPlaceActivation):
    def forward(self, input: Tensor) -> Tensor:
        return activations.relu6(input, self.inplace)


class SELU(InPlaceActivation):
    def forward(self, input: Tensor) -> Tensor:
        return activations.selu(input, self.inplace)


class Hardsigmoid(InPlaceActivation):
    extra_repr = Module.extra_repr  # PyTorch doesn't show `inplace` here

    def forward(self, input: Tensor) -> Tensor:
        return activations.hardsigmoid(input, self.inplace)


class LeakyReLU(Activation):
    _repr_attributes = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, input: Tensor) -> Tensor:
        return activations.leaky_relu(input, self.negative_slope, self.inplace)


class PReLU(Activation, Layer):
    _repr_attributes = ("num_parameters",)

    def __init__(self, num_parameters: int = 1, init: float = 0.25, **options: Any) -> None:
        self.num_parameters, self.init = num_parameters, init
        self.weight = Parameter(zeros(num_parameters) + init)
        self.finish_init(**options)

    def reset_parameters(self) -> None:
        overwrite(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return activations.prelu(input, self.weight)


class ELU(Activation):
    _repr_attributes = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: Tensor) -> Tensor:
        return activations.elu(input, self.alpha, self.inplace)


class Hardtanh(Activation):
    _repr_attributes = ("min_val", "max_val")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self.min_val, self.max_val, self.inplace = min_val, max_val, inplace

    def forward(self, input: Tensor) -> Tensor:
        return activations.hardtanh(input, self.min_val, self.max_val, self.inplace)


class Softplus(Activation):
    _repr_attributes = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return activations.softplus(input, self.beta, self.threshold)


class GELU(Activation):
    _repr_attributes = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return activations.gelu(input, self.approximate)


class GLU(Activation):
    _repr_attributes = ("dim",)

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return activations.glu(input, self.dim)


class AxisActivation(Activation):
    _repr_attributes = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim


class Softmax(AxisActivation):
    def forward(self, input: Tensor) -> Tensor:
        return activations.softmax(input, self.dim, _stacklevel=5)


class LogSoftmax(AxisActivation):
    def forward(self, input: Tensor) -> Tensor:
        return activations.log_softmax(input, self.dim, _stacklevel=5)
