"""Verify that an assignment's checks distinguish correct code from incorrect code."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from tinyrnn.engine.tensor import Tensor
from tinyrnn.teach.assignment import Assignment
from tinyrnn.teach.checks import sum_scores
from tinyrnn.teach.grading import grade_source
from tinyrnn.teach.markers import strip_regions
from tinyrnn.teach.program import SOLUTION_FILENAME, Program
from tinyrnn.teach.recording import RecordingSession
from tinyrnn.teach.session import LiveSession, Reference, Result, get_max_score
from tinyrnn.teach.tolerance import map_leaves

MAX_CALL_COUNT = 100_000  # ends a loop such as `while not part(): ...`


def validate_assignment(assignment: Assignment) -> float:
    """Raise ValueError unless the checks are sound. Returns the maximum score."""
    results = grade_source(assignment, assignment.source)["tests"]
    require_passes(results, "the solution")
    if not (max_score := float(sum_scores(result["max_score"] for result in results))):
        raise ValueError("no check is worth any points")
    for result in grade_source(assignment, strip_regions(assignment.source, SOLUTION_FILENAME))[
        "tests"
    ]:
        if result["score"]:
            raise ValueError(f"the stubs get points for {result['name']!r}: make it call a part")

    trials = [
        (make_zero_program(assignment, part_name), assignment.seed)
        for part_name in assignment.parts
    ]
    for part_name, failure in zip(
        assignment.parts, TrialSession(assignment, trials).find_failures()
    ):
        if failure is None:
            raise ValueError(
                f"{part_name} loses no points if it returns zeros: add a check, worth points, "
                "in which its expected result is not zero"
            )

    if assignment.mistakes:
        recording = RecordingSession(assignment, assignment.directory, assignment.seed)
        recording.run_checks()
        calls = [call for calls in recording.calls.values() for call in calls]
        detected_mistakes = {feedback for call in calls for feedback, _ in call["mistakes"]}
        for mistake in assignment.mistakes:
            if mistake.feedback not in detected_mistakes:
                raise ValueError(f"no compare() catches the mistake {mistake.message!r}")
    return max_score


def require_passes(results: Iterable[Result], subject: str) -> None:
    for result in results:
        if result["status"] != "passed":
            raise ValueError(f"{subject} fails the check {result['name']!r}: {result['output']}")


def make_zero_program(assignment: Assignment, part_name: str) -> Program:
    """Return the solution, changed so that `part_name` returns zeros in the correct shapes."""
    program = assignment.load_program(assignment.source, SOLUTION_FILENAME)
    function, call_counter = assignment.solution.namespace[part_name], itertools.count()

    def make_zero(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return np.zeros_like(value)
        if isinstance(value, Tensor):
            return value * 0
        return type(value)() if isinstance(value, int | float | str | set | np.generic) else None

    def return_zeros(*args: Any, **kwargs: Any) -> Any:
        if next(call_counter) > MAX_CALL_COUNT:
            raise RuntimeError(f"{part_name} was called more than {MAX_CALL_COUNT} times")
        args, kwargs = map_leaves(_copy_array, (args, kwargs))  # so that it has no side effects
        return map_leaves(make_zero, function(*args, **kwargs))

    program.namespace[part_name] = return_zeros
    return program


def _copy_array(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


class TrialSession(LiveSession):
    """Tests whether trusted programs lose points. A trial is a program and a seed.

    The programs run in this process. No check is retried: a retry can pass only if another check
    has lost points.
    """

    def __init__(self, assignment: Assignment, trials: Iterable[tuple[Program, str]]) -> None:
        super().__init__(assignment, assignment.directory, "")
        self.trials = trials
        self.failures: list[Result | None] = []

    def find_failures(self) -> list[Result | None]:
        """Return, for each trial, the result of a check that lost points, or None."""
        self.run_checks()
        return self.failures

    def get_reference(self, name: str, arguments: Any, rtol: float | None) -> Reference:
        reference = super().get_reference(name, arguments, rtol)
        reference.get_mistake_outcomes = list  # no feedback is needed
        return reference

    def pytest_runtestloop(self, session: Any) -> bool:
        items = [item for item in session.items if get_max_score(item)]
        for program, seed in self.trials:
            self.program, self.seed = program, seed
            self.failures.append(None)
            for index, item in enumerate(items):
                if (result := self.run_item(item))["status"] != "passed":
                    self.failures[-1] = result
                    items = items[index:] + items[:index]  # the next trial likely fails nearby
                    break
        return True
