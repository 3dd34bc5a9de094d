"""exp, log and tanh on SIMD vectors, accurate to a few ULPs. libm has only scalar versions."""

from __future__ import annotations

import math

from tinyrnn_backends.cpu.kernels.pointers import inlined
from tinyrnn_backends.cpu.kernels.vectors import (
    Vector,
    biased_exponent,
    first_lane,
    general_power,
    is_float32,
    lane_max,
    low_bits_as_exponent,
    sqrt,
    where,
)

# log 2 as a sum of two terms. The first has few bits, so its product with an integer is exact.
LN2_HIGH = 355 / 512
LN2_LOW = -2.1219444005469058e-4


@inlined
def clamp_max(x: Vector, limit: Vector) -> Vector:
    return where(limit < x, limit, x)  # a NaN in x propagates


@inlined
def clamp_min(x: Vector, limit: Vector) -> Vector:
    return where(x < limit, limit, x)


@inlined
def minimum(a: Vector, b: Vector) -> Vector:
    return where(b != b, b, clamp_max(a, b))


@inlined
def maximum(a: Vector, b: Vector) -> Vector:
    return where(b != b, b, clamp_min(a, b))


@inlined
def sign(x: Vector) -> Vector:
    return where(x < 0.0, -1.0, where(x <= 0.0, 0.0, where(x != x, x, 1.0)))


@inlined
def _get_rounding_constant(x: Vector) -> float:
    """Adding this rounds to an integer n, and leaves the exponent of 2ⁿ in the low bits."""
    return 1.5 * 2.0**23 + 127 if is_float32(x) else 1.5 * 2.0**52 + 1023


@inlined
def _split_exp(x: Vector, shift: Vector) -> tuple[Vector, Vector]:
    """eˣ as 2ⁿ (1 + q): returns 2ⁿ / 2^shift, and q, the Taylor series of eʳ - 1 for a small r."""
    rounded = x * (1 / math.log(2)) + _get_rounding_constant(x)
    n = rounded - _get_rounding_constant(x)
    r = x - n * LN2_HIGH - n * LN2_LOW
    if is_float32(x):
        tail = r * (1 / 5040) + 1 / 720
    else:
        tail = (r * (1 / 6227020800) + 1 / 479001600) * r + 1 / 39916800
        tail = (((tail * r + 1 / 3628800) * r + 1 / 362880) * r + 1 / 40320) * r + 1 / 5040
        tail = tail * r + 1 / 720
    square = r * r  # Estrin's scheme, for a shorter dependency chain
    q = (tail * square + (r * (1 / 120) + 1 / 24)) * square + (r * (1 / 6) + 1 / 2)
    return low_bits_as_exponent(rounded - shift), q * square + r


@inlined
def exp(x: Vector) -> Vector:
    # At these limits 2ⁿ is exactly 0 and ∞.
    low, high = (-88.0, 89.0) if is_float32(x) else (-709.0, 710.0)
    is_positive = 0.0 < x  # noqa: SIM300  (2ⁿ alone overflows just before eˣ does, so halve it)
    scale, q = _split_exp(clamp_max(clamp_min(x, low), high), is_positive)
    factor = where(is_positive, 2.0, 1.0)
    return scale * (q * factor + factor)


@inlined
def expm1(x: Vector) -> Vector:
    scale, q = _split_exp(clamp_max(clamp_min(x, -40.0), 40.0), 0.0)
    return where(x <= 40.0, scale * q + (scale - 1.0), exp(x))


@inlined
def tanh(x: Vector) -> Vector:
    scale, q = _split_exp(clamp_max(clamp_min(x + x, -40.0), 40.0), 0.0)
    m = scale * q + (scale - 1.0)  # e²ˣ - 1, with no cancellation near 0
    return m / (m + 2.0)


@inlined
def log(x: Vector) -> Vector:
    """x = 2ⁿ m with m near 1, and log m = 2 artanh((m - 1) / (m + 1)) by its series."""
    bias = 127.0 if is_float32(x) else 1023.0
    shift = where(x < 1e30, 0.0, 4.0)  # keeps 2⁻ⁿ a normal number
    scaled = where(shift, x * (1 / 16), x)
    n = biased_exponent(scaled * math.sqrt(2)) - bias
    m = scaled * low_bits_as_exponent(_get_rounding_constant(x) - n)
    n = n + shift
    s = (m - 1.0) / (m + 1.0)
    square, series = s * s, s * 0.0
    for k in range(9 if is_float32(x) else 21, 0, -2):
        series = series * square + 2 / k
    result = n * LN2_HIGH + (n * LN2_LOW + s * series)
    result = where(x < math.inf, result, x)
    return where(x <= 0.0, where(x < 0.0, math.nan, -math.inf), result)


@inlined
def log1p(x: Vector) -> Vector:
    u = x + 1.0
    return where(u == 1.0, x, where(u == x, log(u), log(u) * (x / (u - 1.0))))


@inlined
def power(a: Vector, b: Vector) -> Vector:
    if lane_max(b != first_lane(b)) == 0:  # a uniform exponent: fast path for common values
        n = abs(first_lane(b))
        if n <= 8 and 2 * n == int(2 * n):
            result = sqrt(a) if n != int(n) else b * 0.0 + 1.0
            for _ in range(int(n)):
                result = result * a
            return 1.0 / result if first_lane(b) < 0 else result
    return general_power(a, b)
