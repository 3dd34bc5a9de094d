"""PyTorch's further options and methods for the built-in layers, as their base classes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from tinyrnn.arrays import Array, Shape
from tinyrnn.engine.random import get_generator
from tinyrnn.engine.support.mode import no_grad
from tinyrnn.engine.tensor import Tensor, wrap
from tinyrnn.nn.module import Module, Parameter
from tinyrnn.nn.substitution import is_library_code
from tinyrnn.nn.support.module_repr import format_options
from tinyrnn.nn.support.validation import as_tensor

E = TypeVar("E", bound="EmbeddingBase")


def overwrite(tensor: Tensor, values: Array | float) -> Tensor:
    """Write host values to a tensor or a view, without recording it."""
    backend = tensor.array_backend
    array = np.array(np.broadcast_to(values, tensor.shape), tensor.dtype, order="C")
    with no_grad():
        return tensor.write(wrap(backend.from_host(array), backend))


def reset_uniform(parameters: Iterable[Tensor | None], bound: float) -> None:
    for parameter in parameters:
        if parameter is not None:
            overwrite(parameter, get_generator().uniform(-bound, bound, parameter.shape))


class Layer(Module):
    """A built-in module that has parameters."""

    def reset_parameters(self) -> None:
        """Draw new initial values for the parameters."""
        raise NotImplementedError

    def finish_init(self, device: Any = None, dtype: Any = None) -> None:
        """The end of `__init__`, where PyTorch calls a subclass's `reset_parameters`."""
        self.to(device=device, dtype=dtype)
        base = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("tinyrnn."))
        is_pytorch_class = base.__name__ not in ("Cell", "Recurrent")
        if is_pytorch_class and not is_library_code(type(self).reset_parameters):
            self.reset_parameters()


class LinearBase(Layer):
    in_features: int
    out_features: int
    weight: Parameter
    bias: Parameter | None

    def reset_parameters(self) -> None:
        reset_uniform([self.weight, self.bias], self.in_features**-0.5)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


class EmbeddingBase(Layer):
    num_embeddings: int
    embedding_dim: int
    padding_idx: int | None
    weight: Parameter
    max_norm, norm_type, scale_grad_by_freq, sparse = None, 2.0, False, False

    def finish_init(
        self,
        device: Any = None,
        dtype: Any = None,
        *,
        _weight: Any = None,
        _freeze: bool = False,
        **options: Any,
    ) -> None:
        check_embedding_options(**options)
        self.sparse = options.get("sparse", False)
        if _weight is None:
            super().finish_init(device, dtype)
        else:
            weight = as_tensor(_weight).detach()
            if weight.shape != self.weight.shape:
                raise ValueError(f"_weight must have shape {self.weight.shape}, not {weight.shape}")
            self.weight = Parameter(weight)
        self.weight.requires_grad = not _freeze

    @classmethod
    def from_pretrained(
        cls: type[E],
        embeddings: Any,
        freeze: bool = True,
        padding_idx: int | None = None,
        **options: Any,
    ) -> E:
        """A layer with a copy of `embeddings` [num_embeddings, embedding_dim] as its weight."""
        weight = as_tensor(embeddings)
        if weight.ndim != 2:
            raise ValueError(f"embeddings must have 2 dimensions, not shape {weight.shape}")
        options |= {"padding_idx": padding_idx, "_weight": weight, "_freeze": freeze}
        return cls(*weight.shape, **options)

    def reset_parameters(self) -> None:
        values = get_generator().standard_normal(self.weight.shape)
        if self.padding_idx is not None:
            values[self.padding_idx] = 0
        overwrite(self.weight, values)

    def extra_repr(self) -> str:
        options = format_options(self, padding_idx=None, sparse=False)
        return f"{self.num_embeddings}, {self.embedding_dim}{options}"


def check_embedding_options(
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> None:
    """`norm_type` applies only with `max_norm`, and `sparse` only to the gradient's storage."""
    if max_norm is not None or scale_grad_by_freq:
        raise TypeError("an embedding's max_norm and scale_grad_by_freq are not supported")


class NormalizationBase(Layer):
    weight: Parameter | None
    bias: Parameter | None

    def reset_parameters(self) -> None:
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                overwrite(parameter, value)


class LayerNormBase(NormalizationBase):
    normalized_shape: Shape
    eps: float

    @property
    def elementwise_affine(self) -> bool:
        return self.weight is not None

    def extra_repr(self) -> str:
        affine = f"elementwise_affine={self.elementwise_affine}, bias={self.bias is not None}"
        return f"{self.normalized_shape}, eps={self.eps}, {affine}"


class DropoutBase(Module):
    p: float
    inplace: bool
    locked = False

    def extra_repr(self) -> str:
        return f"p={self.p}, inplace={self.inplace}{format_options(self, locked=False)}"


def write_if_inplace(input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    return input.write(result) if inplace and result is not input else result
