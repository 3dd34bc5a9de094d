"""A run of the checks: a pytest plugin that serves a student's functions as `solution`."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
import sys
import types
import warnings
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from tinyrnn.teach import checks
from tinyrnn.teach.assignment import Assignment, change_directory
from tinyrnn.teach.checks import DEFAULT_SCORE, DEFAULT_TIMEOUT, GraderError
from tinyrnn.teach.feedback import describe_difference
from tinyrnn.teach.program import NOT_ATTEMPTED, Outcome, Program
from tinyrnn.teach.tolerance import Location, Tolerance, measure_sensitivity
from tinyrnn.teach.wire import decode, encode

Result = dict[str, Any]  # one check's entry in Gradescope's results
PYTEST_OPTIONS = ["--noconftest", "--import-mode=importlib", "--capture=no", "--tb=native"]
# This plugin runs five full garbage collections after each run, which is slow in a large process.
PYTEST_OPTIONS += ["-pno:unraisableexception"]
PYTEST_OPTIONS += ["-pno:cacheprovider", "-pno:faulthandler", "-pno:warnings"]
# Scores must not depend on the plugins and options of the environment.
PYTEST_VARIABLES = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}


class Failure(AssertionError):
    """A call to the student's function failed. The message is the complete feedback."""


# These let a check use `with pytest.raises(ValueError)`.
FAILURE_TYPES = {
    exception_type.__name__: type(exception_type.__name__, (Failure, exception_type), {})
    for exception_type in (ValueError, TypeError, IndexError, ZeroDivisionError)
}


@dataclass
class Reference:
    """The solution's side of one comparison. The callables run only if the results differ."""

    arguments: Any
    outcome: Outcome
    get_sensitivity: Callable[[], dict[Location, Any]]
    get_mistake_outcomes: Callable[[], Sequence[tuple[str, Outcome]]]

    def describe_difference(
        self, actual: Any, expected: Any, rtol: float | None, names: Sequence[str] = ()
    ) -> str:
        tolerance = Tolerance.for_call(decode(self.arguments), expected, actual, rtol)
        if not describe_difference(actual, expected, tolerance):
            return ""
        tolerance.sensitivity = self.get_sensitivity()
        return describe_difference(actual, expected, tolerance, names)

    def is_match(self, actual: Outcome, expected: Outcome, rtol: float | None) -> bool:
        if "error" in actual or "error" in expected:
            return actual.get("error") == expected.get("error")
        values = decode(actual["value"]), decode(expected["value"])
        return not self.describe_difference(*values, rtol)


class Session:
    """Subclasses define where the student's functions run, and the source of expected results."""

    program: Program

    def __init__(self, directory: Path, seed: str = "") -> None:
        self.directory, self.seed = directory, seed
        self.results: dict[str, Result] = {}
        self.grader_errors: list[str] = []
        self.begin_check("", DEFAULT_TIMEOUT)

    def begin_check(self, key: str, timeout: float) -> None:
        self.key, self.comparison_count, self.remaining_seconds = key, 0, timeout
        self.error: BaseException | None = None
        digest = hashlib.sha256(f"{self.seed} {key}".encode()).digest()
        self.random = np.random.default_rng(list(digest))

    def call_student(self, name: str, arguments: Any) -> Outcome:
        return self.program.call(name, arguments)

    def get_load_errors(self) -> list[str]:
        return self.program.load_errors

    def get_reference(self, name: str, arguments: Any, rtol: float | None) -> Reference:
        raise NotImplementedError

    # ---- Called by the checks

    def make_proxy(self, name: str) -> Any:
        if name == "__all__":
            return self.program.list_exports()
        if name.startswith("__"):
            raise AttributeError(name)
        if isinstance(module := self.program.namespace.get(name), types.ModuleType):
            return module

        def call(*args: Any, **kwargs: Any) -> Any:
            return _unwrap_outcome(name, self.call_student(name, encode((args, kwargs))))

        call.__name__ = name
        return call

    def compare(self, name: str, args: Any, names: Sequence[str], rtol: float | None) -> Any:
        reference = self.get_reference(name, encode((args, {})), rtol)
        self.comparison_count += 1
        outcome = self.call_student(name, reference.arguments)
        if reference.is_match(outcome, reference.outcome, rtol):
            return decode(outcome["value"])
        has_result = outcome.get("kind") not in (NOT_ATTEMPTED, "Timeout")
        mistakes = reference.get_mistake_outcomes() if has_result else []
        hints = [hint for hint, other in mistakes if reference.is_match(outcome, other, rtol)]
        hint = "\nOr: ".join(dict.fromkeys(hints))
        if (actual := _unwrap_outcome(name, outcome, hint)) is None:
            raise Failure(f"{name} returned nothing: it is not attempted, or lacks a `return`")
        expected = decode(reference.outcome["value"])
        difference = reference.describe_difference(actual, expected, rtol, names)
        raise Failure(_format_feedback([f"{name}: {difference}.", hint], outcome))

    # ---- pytest's hooks

    def pytest_sessionstart(self) -> None:
        module = types.ModuleType("solution")
        vars(module)["__getattr__"] = self.make_proxy
        self._cleanup = contextlib.ExitStack()  # pytest may be started in another directory
        self._cleanup.enter_context(change_directory(self.directory))
        self._previous_module = sys.modules.get("solution")
        sys.modules["solution"] = module
        checks.active_sessions.append(self)

    def pytest_sessionfinish(self) -> None:
        checks.active_sessions.remove(self)
        del sys.modules["solution"]
        if self._previous_module is not None:
            sys.modules["solution"] = self._previous_module
        self._cleanup.close()

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:  # a skipped file would silently lower the maximum score
            reason = report.longrepr[2] if report.skipped else report.longreprtext.splitlines()[-1]
            self.grader_errors.append(f"{report.nodeid}: {reason.removeprefix('E ').strip()}")

    def pytest_internalerror(self, excinfo: Any) -> None:
        self.grader_errors.append(excinfo.exconly())

    def pytest_itemcollected(self, item: Any) -> None:
        title = ((item.function.__doc__ or "").strip() or item.originalname).splitlines()[0]
        self.results[get_key(item)] = {
            "name": title.rstrip(".") + item.name.removeprefix(item.originalname),
            "score": 0,
            "max_score": get_max_score(item),
            "status": "failed",
            "output": "This check was not run.",
        }

    def pytest_runtest_protocol(self, item: Any) -> None:
        self.begin_check(get_key(item), getattr(item.function, "seconds", DEFAULT_TIMEOUT))

    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, Any]:
        report = yield
        result = self.results[get_key(item)]
        if call.excinfo is not None and self.error is None:
            self.error = error = call.excinfo.value
            prefix = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
            output = "\n".join([f"{prefix}{error}"[:3000], *self.get_load_errors()[:5]])
            result.update(score=0, status="failed", output=output)
            if report.failed:
                report.longrepr = output
        elif call.when == "call":
            result.update(score=result["max_score"], status="passed", output="")
        return report

    # Equivalent to @pytest.hookimpl(wrapper=True): `import tinyrnn.teach` must not need pytest.
    vars(pytest_runtest_makereport)["pytest_impl"] = {"wrapper": True}  # noqa: RUF012

    # ---- Running

    def run_item(self, item: Any, next_item: Any = None) -> Result:
        """Run one collected check, with its fixtures. A check may be run repeatedly."""
        item.ihook.pytest_runtest_protocol(item=item, nextitem=next_item)
        return dict(self.results[get_key(item)])

    def run_checks(self) -> dict[str, Result]:
        """Run the checks in `self.directory` silently. Returns each one's result, by its key."""
        pytest, previous_modules = checks.import_pytest(), set(sys.modules)
        self.results = {}
        files = sorted(map(str, self.directory.glob("test_*.py")))
        # Without --confcutdir, pytest lists every ancestor directory, which may not be readable.
        options = ["-c", os.devnull, "--rootdir=.", "--confcutdir=.", *PYTEST_OPTIONS]
        try:
            with (
                change_directory(self.directory),
                contextlib.redirect_stdout(io.StringIO()),
                mock.patch.dict(os.environ, PYTEST_VARIABLES),
                mock.patch.object(sys, "dont_write_bytecode", True),
                warnings.catch_warnings(),
            ):
                warnings.simplefilter("ignore")
                status = pytest.main([*options, *map(os.path.basename, files)], [self])
        finally:
            for name in set(sys.modules) - previous_modules:  # the next run may reuse these names
                if getattr(sys.modules[name], "__file__", None) in files:
                    del sys.modules[name]
        if self.grader_errors:
            raise GraderError(f"the checks can't run: {self.grader_errors[0]}")
        if status == pytest.ExitCode.INTERRUPTED:
            raise KeyboardInterrupt
        if status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
            raise GraderError(f"the checks can't run: pytest exited with status {int(status)}")
        return self.results


class LiveSession(Session):
    """Expected results come from calling the solution."""

    def __init__(self, assignment: Assignment, directory: Path, seed: str) -> None:
        super().__init__(directory, seed)
        self.assignment, self.program = assignment, assignment.solution

    def get_reference(self, name: str, arguments: Any, rtol: float | None) -> Reference:
        solution = self.assignment.solution
        if "error" in (outcome := solution.call(name, arguments)):
            raise ValueError(f"the solution's own {name} {outcome['error']} ({outcome['where']})")

        def call_solution(perturbed_arguments: Any) -> Any:
            return decode(solution.call(name, encode(perturbed_arguments)).get("value"))

        @functools.cache
        def get_sensitivity() -> dict[Location, Any]:
            return measure_sensitivity(call_solution, decode(arguments), decode(outcome["value"]))

        run_mistakes = functools.partial(self.assignment.run_mistakes, name, arguments)
        return Reference(arguments, outcome, get_sensitivity, run_mistakes)


def get_key(item: Any) -> str:
    return f"{item.path.name}::{item.nodeid.partition('::')[2]}"


def get_max_score(item: Any) -> float:
    max_score: float = getattr(item.function, "points", DEFAULT_SCORE)
    return max_score


def _unwrap_outcome(name: str, outcome: Outcome, hint: str = "") -> Any:
    """Return the value of a call's outcome, or raise its error as a Failure."""
    if "error" not in outcome:
        return decode(outcome["value"])
    location = outcome["where"]
    if outcome["kind"] == NOT_ATTEMPTED:
        part_name = location.removeprefix("in ").partition(",")[0]
        raise Failure(
            f"{name}: not attempted"
            if part_name in ("", name)
            else f"{name} needs {part_name}, which is not attempted"
        )
    subject = "" if outcome["error"].startswith("there is no") else f"{name} "
    lines = [f"{subject}{outcome['error']}{f' ({location})' if location else ''}", hint]
    raise FAILURE_TYPES.get(outcome["kind"], Failure)(_format_feedback(lines, outcome))


def _format_feedback(lines: list[str], outcome: Outcome) -> str:
    output_note = f"It printed:\n{outcome['printed']}" if outcome.get("printed") else ""
    return "\n".join(filter(None, [*lines, output_note]))
