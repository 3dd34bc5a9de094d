"""Gradient clipping, the usual remedy for exploding gradients."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tinyrnn.arrays import Array, float64
from tinyrnn.backend import Backend
from tinyrnn.engine.functions import tensor
from tinyrnn.engine.support.coercion import find_common_backend
from tinyrnn.engine.tensor import Tensor, wrap


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = True,
    foreach: bool | None = None,
) -> Tensor:
    """Scale all the gradients by one factor, so that their joint norm is at most `max_norm`.

    Returns the norm before clipping. It reads no value, so the host need not wait for a GPU.
    A gradient that is not finite is an error, whatever the value of `error_if_nonfinite`.
    """
    if not (order := float(norm_type)) > 0:
        raise ValueError(f"norm_type must be > 0, got {norm_type}")
    backend, grads = _collect_gradients(parameters, max_norm)
    if not grads:
        return tensor(0.0)
    xp, arrays = backend.xp, [grad.array for grad in grads]
    with np.errstate(all="ignore"):
        # Squares are summed in float64, where only those of a float64 can overflow. So measure
        # such gradients in units of their largest element.
        if any((array.dtype == float64 or order != 2) and array.size for array in arrays):
            peaks = [xp.abs(array).max().astype(float64) for array in arrays if array.size]
            unit: Any = xp.maximum(xp.stack(peaks).max(), 1e-300)
            scaled_norm = _compute_scaled_norm(backend, arrays, unit, order)
            norm = scaled_norm * unit
        else:
            unit = 1.0
            norm = scaled_norm = xp.sqrt(backend.sum_squares(arrays))
        backend.check_finite(scaled_norm)
        factor = float(max_norm) / unit / (scaled_norm + 1e-6 / unit)  # the 1e-6 is PyTorch's
        factor = xp.where((factor < 1) & xp.isfinite(scaled_norm), factor, 1.0)
        for grad, array in zip(grads, backend.scale_arrays(arrays, factor)):
            grad.rebind(array)
        return wrap(norm.astype(arrays[0].dtype), backend)


clip_grad_norm = clip_grad_norm_  # its name before PyTorch 0.4


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Clamp each element of each gradient to the range from -clip_value to clip_value."""
    backend, grads = _collect_gradients(parameters, clip_value)
    limit = float(clip_value)
    clipped_arrays = [backend.xp.clip(grad.array, -limit, limit) for grad in grads]
    for array in clipped_arrays:
        backend.check_finite(array)
    for grad, array in zip(grads, clipped_arrays):
        grad.rebind(array)


def _compute_scaled_norm(backend: Backend, arrays: list[Array], unit: Array, order: float) -> Array:
    """The joint norm of `arrays` divided by `unit`, which is their largest absolute value."""
    xp = backend.xp
    if order == 2:
        return xp.sqrt(backend.sum_squares(backend.scale_arrays(arrays, 1 / unit)))
    power_sum: Any = sum(((xp.abs(a.astype(float64)) / unit) ** order).sum() for a in arrays)
    return xp.where(power_sum > 0, power_sum ** (1 / order), power_sum)  # 1 for an infinite order


def _collect_gradients(
    parameters: Tensor | Iterable[Tensor], limit: float
) -> tuple[Backend, list[Tensor]]:
    if not limit >= 0:
        raise ValueError(f"the limit for clipping must be >= 0, got {limit}")
    unique_parameters = dict.fromkeys(
        [parameters] if isinstance(parameters, Tensor) else parameters
    )
    if not unique_parameters:
        raise ValueError("there are no parameters to clip: the iterable is empty or exhausted")
    if not all(isinstance(p, Tensor) for p in unique_parameters):
        raise TypeError("parameters must be tensors: pass model.parameters()")
    grads = [p.grad for p in unique_parameters if p.grad is not None]
    if len(names := sorted({grad.backend for grad in grads})) > 1:
        raise ValueError(f"the gradients are on {' and '.join(names)}: move the whole model")
    return find_common_backend(grads[:1]), grads
