"""Describe the first difference between a student's result and the expected one."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinyrnn.teach.tolerance import Location, Tolerance


def describe_difference(
    actual: Any,
    expected: Any,
    tolerance: Tolerance,
    names: Sequence[str] = (),
    label: str = "the result",
    location: Location = (),
) -> str:
    """Return a sentence, or "" if they match. Lists, tuples and arrays are interchangeable."""
    if isinstance(expected, dict):
        if not isinstance(actual, dict) or actual.keys() != expected.keys():
            return f"{label} should be {_format_value(expected)}, not {_format_value(actual)}"
        labels = {key: f"{label}[{key!r}]" for key in expected}
    elif isinstance(expected, list | tuple):
        is_sequence = isinstance(actual, list | tuple) or np.ndim(actual) > 0
        if not is_sequence or len(actual) != len(expected):
            return f"{label} should have {len(expected)} items, and is {_format_value(actual)}"
        labels = {i: names[i] if i < len(names) else f"{label}[{i}]" for i in range(len(expected))}
    elif isinstance(expected, np.ndarray | int | float):
        return _describe_array_difference(actual, np.asarray(expected), tolerance, label, location)
    elif type(actual) is type(expected) and actual == expected:
        return ""
    else:
        return f"{label} should be {_format_value(expected)}, not {_format_value(actual)}"
    differences = (
        describe_difference(actual[key], expected[key], tolerance, (), item_label, (*location, key))
        for key, item_label in labels.items()
    )
    return next(filter(None, differences), "")


def _describe_array_difference(
    value: Any, expected: Any, tolerance: Tolerance, label: str, location: Location
) -> str:
    try:
        actual = np.asarray(value)
    except ValueError:  # a ragged list
        actual = np.asarray(None)
    if actual.dtype.kind not in ("U" if expected.dtype.kind == "U" else "biuf"):
        return f"{label} should be {_format_value(expected[()])}, not {_format_value(value)}"
    if actual.shape != expected.shape:
        return f"{label} should have shape {expected.shape}, not {actual.shape}"
    mismatches = tolerance.find_mismatches(actual, expected, location)
    if not mismatches.any():
        return ""
    indices = np.argwhere(mismatches)
    index = tuple(indices[0].tolist()) if expected.ndim else ()
    values = (
        f"is {_format_value(actual[index].item())} "
        f"and should be {_format_value(expected[index].item())}"
    )
    if not index:
        return f"{label} {values}"
    time_steps = f" at time step {index[0]} (and last at step {indices[-1][0]})"
    return (
        f"{label} first differs{time_steps if expected.ndim == 3 else ''}: "
        f"element {list(index)} {values} ({len(indices)} of {expected.size} elements differ)"
    )


def _format_value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    if isinstance(value, dict):
        return f"a dict with the keys {_format_value(list(value))}"
    if isinstance(value, list | tuple) and any(isinstance(item, np.ndarray) for item in value):
        return f"a {type(value).__name__} of {len(value)}"
    return f"{value:.7g}" if isinstance(value, float) else reprlib.repr(value)
