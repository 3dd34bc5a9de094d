"""`softmax` and `log_softmax` as functions of `tr` and as methods."""

from __future__ import annotations

from typing import Any

from tinyrnn.compat.keywords import accept_aliases
from tinyrnn.engine.functions import exp
from tinyrnn.engine.tensor import Tensor, apply
from tinyrnn.nn.primitives import log_softmax as log_softmax_primitive

__all__ = ["log_softmax", "softmax"]


@accept_aliases
def log_softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    return apply(log_softmax_primitive, input if dtype is None else input.to(dtype), axis=dim)


@accept_aliases
def softmax(input: Tensor, dim: int, dtype: Any = None) -> Tensor:
    return exp(log_softmax(input, dim, dtype))
