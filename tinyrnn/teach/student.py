"""The grader's proxy for a student's file. It treats every response as untrusted data."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tinyrnn.teach.process import WorkerProcess, configure_worker
from tinyrnn.teach.program import Outcome, describe_skipped_statement, make_failure
from tinyrnn.teach.statements import check_ipython_installed, split_statements
from tinyrnn.teach.wire import decode

LOAD_TIMEOUT, TOTAL_TIMEOUT = 10, 8 * 60  # seconds: for one top-level statement, and in total
ReferenceFunctions = Mapping[str, Callable[[Any], Outcome]]


class Student:
    """The worker process starts on demand, and restarts after it has exited or been killed."""

    def __init__(self, source: str, directory: Path, user: str = "", sandbox: bool = False) -> None:
        check_ipython_installed(source)
        self._deadline = time.monotonic() + TOTAL_TIMEOUT
        self._statements = split_statements(source)
        self._settings = configure_worker(directory, sandbox, user)
        self._skipped_statements: dict[int, str] = {}
        self._worker: WorkerProcess | None = None

    @property
    def load_errors(self) -> list[str]:
        return list(self._skipped_statements.values())

    def call(
        self, name: str, arguments: Any, references: ReferenceFunctions, timeout: float
    ) -> Outcome:
        """Call the function `name`, with `references` overriding the student's functions."""
        self.load()
        request = {"call": name, "arguments": arguments, "overrides": list(references)}
        return self._send_request(request, references, timeout)

    def load(self) -> None:
        while self._worker is None and time.monotonic() < self._deadline:
            self._worker = WorkerProcess(self._settings)
            for line_number, text in self._statements:
                if line_number not in self._skipped_statements and self._worker is not None:
                    outcome = self._send_request({"run": [line_number, text]}, {}, LOAD_TIMEOUT)
                    if "error" in outcome:
                        self._skipped_statements[line_number] = describe_skipped_statement(
                            line_number, outcome
                        )

    def _send_request(
        self, request: Outcome, references: ReferenceFunctions, timeout: float
    ) -> Outcome:
        if (worker := self._worker) is None or time.monotonic() >= self._deadline:
            self.close()
            error = f"was not run, as the total timeout of {TOTAL_TIMEOUT // 60} minutes expired"
            return make_failure("Timeout", error)
        worker.deadline = min(time.monotonic() + timeout, self._deadline)
        line = b""
        try:
            while True:
                worker.send(request)
                response = json.loads(line := worker.receive())
                if "reference" not in response:
                    return _validate_response(response)
                decode(response["arguments"])
                request = references[response["reference"]](response["arguments"])
                if "error" in request:  # its message could reveal the solution
                    request = {"error": ""}
        except Exception:  # the protocol's state is unknown, so the worker is discarded
            self.close()
            if worker.exceeded_limit == "time":
                return make_failure("Timeout", "ran out of time: is there an infinite loop?")
            if worker.exceeded_limit == "memory":
                return make_failure("MemoryError", "ran out of memory")
            if line:
                return make_failure(
                    "ValueError", "returned data that is too large or can't be read"
                )
            return make_failure("Crash", "ended Python, by an exit, a crash or a lack of memory")
        finally:
            worker.deadline = math.inf
            if worker.exceeded_limit:
                self.close()

    def close(self) -> None:
        if (worker := self._worker) is not None:
            self._worker = None
            worker.close()


def _validate_response(response: Any) -> Outcome:
    output_fields = {"printed": str(response.get("printed", ""))[:500]}
    if "error" in response:
        return {
            key: str(response[key])[:1000] for key in ("error", "kind", "where")
        } | output_fields
    decode(response["value"])
    return {"value": response["value"]} | output_fields
