"""The in-place methods that have no functional form, and the two ways to derive the others."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

import numpy as np

from tinyrnn.engine.support.mode import mode
from tinyrnn.engine.tensor import Tensor

P = ParamSpec("P")
Method = Callable[Concatenate[Tensor, P], Tensor]


def make_inplace(function: Method[P]) -> Method[P]:
    """From `f`, the method `f_`, which writes the result to its tensor."""

    @functools.wraps(function)
    def apply_inplace(input: Tensor, /, *args: P.args, **options: P.kwargs) -> Tensor:
        result = function(input, *args, **options)
        if input.edge and not result.edge and result.shape == input.shape and mode.recording:
            return copy_(input, result)  # as with `eq_`: it stays in the graph, with gradient 0
        return input.write(result)

    apply_inplace.__name__ += "_"
    return apply_inplace


def make_inplace_view(function: Method[P]) -> Method[P]:
    """From a view such as `unsqueeze`, the method `unsqueeze_`, which changes the shape."""

    @functools.wraps(function)
    def apply_inplace(input: Tensor, /, *args: P.args, **options: P.kwargs) -> Tensor:
        return input.become_view(lambda base: function(base, *args, **options))

    apply_inplace.__name__ += "_"
    return apply_inplace


def copy_(input: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    """Write `src`, which is broadcast and converted to this tensor's dtype and backend."""
    input[...] = src.convert(input.array_backend, input.dtype) if isinstance(src, Tensor) else src
    return input


def fill_(input: Tensor, value: Any) -> Tensor:
    if getattr(value, "ndim", 0) or isinstance(value, list | tuple):
        raise ValueError("fill_ needs a number or a tensor of shape (): use copy_")
    return copy_(input, value)


def zero_(input: Tensor) -> Tensor:
    return copy_(input, 0)


def fill_diagonal_(input: Tensor, fill_value: Any) -> Tensor:
    if input.ndim != 2:
        raise ValueError(f"fill_diagonal_ needs a matrix, not shape {input.shape}")
    input[(np.arange(min(input.shape)),) * 2] = fill_value
    return input
