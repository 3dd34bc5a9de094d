"""Score a student's code, which runs in another process.

The checks run twice. The first run has the handout's files, so its feedback cannot contain anything
hidden. The second has the complete files and determines the scores. It does not repeat a check that
no hidden line can affect.
"""

from __future__ import annotations

import ast
import functools
import itertools
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinyrnn.teach.assignment import Assignment, is_test_definition
from tinyrnn.teach.checks import GraderError
from tinyrnn.teach.program import Outcome
from tinyrnn.teach.session import Failure, LiveSession, Result, get_key
from tinyrnn.teach.student import Student

HIDDEN_FAILURE_MESSAGE = "The cases in the handout pass, but a hidden case fails."


def score_student(assignment: Assignment, student: Student) -> dict[str, Result]:
    """Return each check's result, with its visibility, by its key.

    Raises GraderError if the solution, the checks or the student's process can't be started.
    """
    with tempfile.TemporaryDirectory() as scratch:
        visible_directory = Path(scratch).resolve()
        for filename, source in assignment.visible_check_sources.items():
            (visible_directory / filename).write_text(source, "utf-8")
        if (assignment.directory / "data").is_dir():
            shutil.copytree(assignment.directory / "data", visible_directory / "data")
        session = ScoringSession(assignment, visible_directory, student)
        visible_results = session.run_checks()

    session.directory = assignment.directory
    session.attempts = {
        (key, overrides): attempt
        for (key, overrides), attempt in session.attempts.items()
        if not _depends_on_hidden_lines(assignment, key)
    }
    if not (results := session.run_checks()):
        raise GraderError("the checks can't run: there are none")
    for key, result in results.items():
        result["visibility"] = "visible" if key in visible_results else "after_published"
        if visible_result := visible_results.get(key):
            result["name"] = visible_result["name"]
            if result["status"] != "passed":
                is_visible_failure = visible_result["status"] != "passed"
                result["output"] = (
                    visible_result["output"] if is_visible_failure else HIDDEN_FAILURE_MESSAGE
                )
    return results


def _depends_on_hidden_lines(assignment: Assignment, key: str) -> bool:
    """Return whether this check's file has hidden lines outside its other tests."""
    filename, name, *_ = key.partition("[")[0].split("::")

    def dump_statements(source: str) -> list[str]:
        module = ast.parse(source)
        used_names = {name, *(node.id for node in ast.walk(module) if isinstance(node, ast.Name))}
        return [
            ast.dump(node)
            for node in module.body
            if not is_test_definition(node) or vars(node)["name"] in used_names
        ]

    sources = assignment.check_sources, assignment.visible_check_sources
    return dump_statements(sources[0][filename]) != dump_statements(sources[1][filename])


@dataclass
class Attempt:
    """One run of one check."""

    result: Result
    # If it failed: each function that the failure may come from, with the parts that it calls.
    suspect_parts: dict[str, set[str]]


class ScoringSession(LiveSession):
    """Retries a failed check with the solution's version of each part that has lost points."""

    def __init__(self, assignment: Assignment, directory: Path, student: Student) -> None:
        super().__init__(assignment, directory, assignment.seed)
        self.student = student
        self.attempts: dict[tuple[str, frozenset[str]], Attempt] = {}  # by key and overrides
        self.overrides: frozenset[str] = frozenset()

    def begin_check(self, key: str, timeout: float) -> None:
        super().begin_check(key, timeout)
        self.latest_arguments: dict[str, Any] = {}  # by function, with the latest call last

    def get_load_errors(self) -> list[str]:
        return self.student.load_errors

    def call_student(self, name: str, arguments: Any) -> Outcome:
        self.latest_arguments.pop(name, None)
        self.latest_arguments[name] = arguments
        part_names = self.assignment.find_dependencies(name, arguments) if self.overrides else set()
        call_solution = self.assignment.solution.call
        overrides = {p: functools.partial(call_solution, p) for p in self.overrides & part_names}
        try:
            self.student.load()
            start_time = time.monotonic()
            outcome = self.student.call(name, arguments, overrides, self.remaining_seconds)
        except Exception as error:  # the student's own errors are outcomes, not exceptions
            self.grader_errors.append(str(error))
            raise
        self.remaining_seconds -= time.monotonic() - start_time
        return outcome

    def pytest_runtestloop(self, session: Any) -> bool:
        pending = [
            item for item in session.items if (get_key(item), frozenset()) not in self.attempts
        ]
        for item, next_item in itertools.pairwise([*pending, None]):
            self._attempt_check(item, frozenset(), next_item)

        attempts = {item: self._attempt_check(item, frozenset()) for item in session.items}
        dependencies: dict[str, set[str]] = {}
        for attempt in attempts.values():
            for name, part_names in attempt.suspect_parts.items():
                dependencies.setdefault(name, set()).update(part_names)

        def get_dependencies(item: Any) -> set[str]:
            return set[str]().union(*(dependencies[name] for name in attempts[item].suspect_parts))

        # A part has fewer transitive dependencies than its callers, so it is scored before them.
        penalized_parts: set[str] = set()
        for item in sorted(attempts, key=lambda item: len(get_dependencies(item))):
            attempt = self._attempt_check(item, frozenset(penalized_parts & get_dependencies(item)))
            if attempt.result["score"] < attempt.result["max_score"]:
                penalized_parts.update(attempt.suspect_parts)
            self.results[get_key(item)] = dict(attempt.result)
        return True

    def _attempt_check(
        self, item: Any, overrides: frozenset[str], next_item: Any = None
    ) -> Attempt:
        """Run a check with the solution's version of the parts in `overrides`, at most once."""
        if (cache_key := (get_key(item), overrides)) in self.attempts:
            return self.attempts[cache_key]
        self.overrides = overrides
        result = self.run_item(item, next_item)
        suspect_parts = {}
        if self.error is not None:
            calls = list(self.latest_arguments.items())
            for name, arguments in calls[-1:] if isinstance(self.error, Failure) else calls:
                suspect_parts[name] = self.assignment.find_dependencies(name, arguments)
        elif overrides:
            part_names = " and ".join(sorted(overrides))
            result["output"] = f"Passes with the teacher's {part_names}, but fails with yours."
        self.attempts[cache_key] = Attempt(result, suspect_parts)
        return self.attempts[cache_key]
