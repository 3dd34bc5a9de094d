"""The API that a teacher's checks import. It also works under plain pytest, with no session."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

DEFAULT_SCORE, DEFAULT_TIMEOUT = 1, 10  # points, seconds
active_sessions: list[Any] = []  # the last one is the Session that is running the checks


class GraderError(ValueError):
    """The assignment's own code or the grader failed, so no score can be reported."""


def import_pytest() -> Any:
    try:
        return importlib.import_module("pytest")
    except ImportError as error:
        raise ImportError("assignments need pytest: pip install pytest") from error


def sum_scores(scores: Iterable[float]) -> float:
    """Sum scores without floating-point residue: 0.1 + 0.1 + 0.1 is 0.3."""
    return round(sum(scores), 9)


def points(max_score: float, seconds: float = DEFAULT_TIMEOUT) -> Callable[[Any], Any]:
    """Set a check's maximum score, and the timeout for the student's code in it."""
    if not (isinstance(max_score, int | float) and 0 <= max_score < np.inf):
        raise ValueError(f"write @points(n), where n is a finite number >= 0, got {max_score!r}")
    if not seconds > 0:
        raise ValueError(f"points: seconds must be > 0, got {seconds!r}")

    def decorate(test: Any) -> Any:
        test.points, test.seconds = max_score, seconds
        return test

    return decorate


def generator() -> np.random.Generator:
    """Return this check's random generator. Grading and the handout use different seeds."""
    if not active_sessions:
        return np.random.default_rng(0)
    random: np.random.Generator = active_sessions[-1].random
    return random


def compare(
    function: Callable[..., Any],
    *args: Any,
    names: Sequence[str] = (),
    tolerance: float | None = None,
) -> Any:
    """Call the student's function, and fail with feedback unless it matches the solution's result.

    `tolerance` is relative. Its default depends on the floating-point type.
    """
    __tracebackhide__ = True
    if tolerance is not None and not 0 <= tolerance < 1:
        raise ValueError(f"compare: tolerance must be >= 0 and < 1, got {tolerance!r}")
    if not active_sessions:
        return function(*args)
    return active_sessions[-1].compare(function.__name__, args, names, tolerance)
