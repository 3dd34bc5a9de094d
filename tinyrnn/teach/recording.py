"""Record the solution's results, and replay them in a handout, which has no solution."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from tinyrnn.teach.assignment import Assignment
from tinyrnn.teach.program import SOLUTION_FILENAME, Program
from tinyrnn.teach.report import format_text
from tinyrnn.teach.session import Failure, LiveSession, Reference, Session
from tinyrnn.teach.submission import read_submission
from tinyrnn.teach.wire import decode, encode

RECORDING_FILENAME = "recorded.json"


class RecordingSession(LiveSession):
    """Runs the checks on the solution, and records each comparison."""

    def __init__(self, assignment: Assignment, directory: Path, seed: str) -> None:
        super().__init__(assignment, directory, seed)
        self.calls: dict[str, list[dict[str, Any]]] = {}

    def get_reference(self, name: str, arguments: Any, rtol: float | None) -> Reference:
        reference = super().get_reference(name, arguments, rtol)
        mistakes = [
            (feedback, outcome | {"where": ""})
            for feedback, outcome in reference.get_mistake_outcomes()
            if not reference.is_match(outcome, reference.outcome, rtol)
        ]
        call = {"name": name, "arguments": arguments, "expected": reference.outcome}
        call |= {"sensitivity": encode(reference.get_sensitivity()), "mistakes": mistakes}
        self.calls.setdefault(self.key, []).append(call)
        return reference


class ReplaySession(Session):
    """Runs the student's code in this process, and compares it with the recorded results."""

    def __init__(self, directory: Path, namespace: dict[str, Any] | None = None) -> None:
        super().__init__(directory)
        self.calls = json.loads((directory / RECORDING_FILENAME).read_text("utf-8"))
        self.namespace = namespace

    def pytest_sessionstart(self) -> None:
        super().pytest_sessionstart()
        self.program = Program(self.namespace)
        if self.namespace is None:
            try:
                self.program.load(read_submission(self.directory / SOLUTION_FILENAME))
            except (ValueError, OSError) as error:
                self.program.load_errors.append(str(error))

    def get_reference(self, name: str, arguments: Any, rtol: float | None) -> Reference:
        calls = self.calls.get(self.key, [])[self.comparison_count :]
        if not calls or (call := calls[0])["name"] != name:
            raise Failure("This check has been changed, and no result is recorded for it.")
        return Reference(
            call["arguments"],
            call["expected"],
            lambda: decode(call["sensitivity"]),
            lambda: call["mistakes"],
        )

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        total = format_text(list(self.results.values())).splitlines()[-1]
        terminalreporter.write_line(f"Visible checks: {total}")
