"""The error that a floating-point result may have.

For each element, the allowed error is the sum of three terms:

- `rtol * abs(expected)`;
- the expected array's scale (its largest magnitude, but at most 1, so that a mask value such as
  -1e9 does not excuse errors in the other elements) times `rtol / 10`, or times the floating-point
  resolution of the largest argument if that is coarser;
- the rounding error of the solution itself, measured by perturbing its arguments in their last
  bits. This term accepts other correct formulas where the expected value is the result of
  cancellation, and is negligible where it is merely small.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Location = tuple[Any, ...]  # the keys and indices that lead to a value in nested containers
DEFAULT_RTOL = {2: 1e-2, 4: 1e-5, 8: 1e-6}  # by the item size of the floating-point type
PERTURBATION_COUNT, SAFETY_FACTOR = 8, 16
MAX_RESOLUTION = 1e-3  # applies if an argument contains a mask value such as -1e9


def iterate_floats(value: Any, location: Location = ()) -> Iterator[tuple[Location, Any]]:
    """Yield each float and floating-point array in nested containers, as an array."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iterate_floats(item, (*location, key))
    elif isinstance(value, float | np.ndarray) and (array := np.asarray(value)).dtype.kind == "f":
        yield location, array


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to each value in nested dicts, lists and tuples."""
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_leaves(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)


def get_itemsize(value: Any) -> int:
    """Return the item size of the least precise floating-point type in `value`, at most 8."""
    return min([8, *(array.itemsize for _, array in iterate_floats(value))])


def _is_single_precision(array: Any) -> bool:
    """Scalars arrive as Python floats, so their precision is inferred from their value."""
    with np.errstate(over="ignore"):
        return bool(array.itemsize <= 4 or (array.ndim == 0 and array == array.astype(np.float32)))


def get_epsilon(itemsize: int) -> float:
    return float(np.finfo(f"f{itemsize}").eps)


def get_max_magnitude(array: Any) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def measure_sensitivity(
    function: Callable[[Any], Any], arguments: Any, expected: Any
) -> dict[Location, Any]:
    """Measure each element's rounding error in `expected = function(arguments)`, in epsilons."""
    random = np.random.default_rng(0)
    epsilon = get_epsilon(get_itemsize([arguments, expected]))

    def perturb(value: Any) -> Any:
        if not any(iterate_floats(value)):
            return value
        perturbed_value = value * (1 + epsilon * random.integers(-2, 3, np.shape(value)))
        return (
            float(perturbed_value)
            if isinstance(value, float)
            else np.asarray(perturbed_value, value.dtype)
        )

    arrays = dict(iterate_floats(expected))
    errors = {location: np.zeros(array.shape) for location, array in arrays.items()}
    with np.errstate(all="ignore"):
        for _ in range(PERTURBATION_COUNT):
            for location, array in iterate_floats(function(map_leaves(perturb, arguments))):
                if location in arrays and array.shape == arrays[location].shape:
                    error = np.abs(array.astype(float) - arrays[location]) / epsilon
                    errors[location] = np.asarray(np.fmax(errors[location], error))
    return errors


@dataclass
class Tolerance:
    rtol: float
    epsilon: float
    argument_scale: float
    sensitivity: dict[Location, Any] = field(default_factory=dict)

    @classmethod
    def for_call(cls, arguments: Any, expected: Any, actual: Any, rtol: float | None) -> Tolerance:
        """By default `actual` may be computed in float32 even if `expected` is float64."""
        itemsize = get_itemsize([arguments, expected])
        if rtol is None:
            if any(_is_single_precision(array) for _, array in iterate_floats(actual)):
                itemsize = min(itemsize, 4)
            rtol = DEFAULT_RTOL[itemsize]
        scale = max((get_max_magnitude(a) for _, a in iterate_floats(arguments)), default=0)
        return cls(rtol, get_epsilon(itemsize), scale)

    def find_mismatches(self, actual: Any, expected: Any, location: Location) -> Any:
        """Return a boolean array that is True where `actual` is outside the tolerance."""
        if "f" not in (actual.dtype.kind, expected.dtype.kind):
            return actual != expected
        is_integer = expected.dtype.kind != "f"
        actual, expected = actual.astype(float), expected.astype(float)
        scale = get_max_magnitude(expected)
        # An array of zeros has no scale of its own.
        sensitivity = self.sensitivity.get(location, 0) if scale else self.argument_scale
        # The upper bound applies at a discontinuity, where a perturbation causes a jump.
        upper_bound = self.rtol * max(scale, self.argument_scale)
        rounding_error = np.minimum(SAFETY_FACTOR * self.epsilon * sensitivity, upper_bound)
        # In x - logsumexp(x), for example, large arguments limit the precision of small results.
        scaled_rtol = max(self.rtol / 10, min(self.epsilon * self.argument_scale, MAX_RESOLUTION))
        with np.errstate(all="ignore"):
            allowed_error = (
                self.rtol * np.abs(expected) + scaled_rtol * min(scale, 1) + rounding_error
            )
            if is_integer:
                allowed_error = np.minimum(allowed_error, 0.1)
            is_close = np.isfinite(expected) & (np.abs(actual - expected) <= allowed_error)
        return ~(is_close | (actual == expected) | (np.isnan(actual) & np.isnan(expected)))
