"""The cumulative distribution function of the normal distribution, which NumPy lacks."""

from __future__ import annotations

import functools
import math
from typing import Any

from tinyrnn.arrays import Array, Namespace, float32
from tinyrnn.engine.primitives import Gradients, Primitive

MAX_Z = 10.0  # erfc(10) is 2e-45


@functools.cache
def _fit_polynomial(degree: int) -> list[float]:
    """erfc(z) exp(z²) for z from 0 to MAX_Z, as a polynomial in u = 4.8 / (2 + z) - 1.4, which
    runs from 1 to -1. The highest power is first."""
    from numpy.polynomial import chebyshev  # slow to import

    def compute_scaled_erfc(u: Any) -> Any:
        return [math.erfc(z) * math.exp(z * z) for z in 4.8 / (u + 1.4) - 2]

    coefficients = chebyshev.cheb2poly(chebyshev.chebinterpolate(compute_scaled_erfc, degree))
    return [float(coefficient) for coefficient in reversed(coefficients)]


@Primitive
def normal_cdf(xp: Namespace, x: Array) -> Array:
    u = 4.8 / (2 + xp.minimum(xp.abs(x) * math.sqrt(0.5), MAX_Z)) - 1.4
    polynomial: Any = 0.0
    for coefficient in _fit_polynomial(10 if x.dtype == float32 else 20):
        polynomial = polynomial * u + coefficient
    tail = 0.5 * polynomial * xp.exp(-0.5 * x * x)
    return xp.where(x < 0, tail, 1 - tail)


@normal_cdf.derivative
def normal_cdf_backward(xp: Namespace, grad: Array, y: Array, x: Array) -> Gradients:
    gradient: Array = grad * xp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return gradient
