"""A module that is executed one statement at a time, so that a failure skips only that statement.

Every call returns an *outcome*: {"value": encoded data}, or {"error": message, "kind": exception
class name, "where": location}. The kind NotImplementedError marks a part that was not attempted.
"""

from __future__ import annotations

import ast
import codeop
import inspect
import os
import traceback
import types
from collections.abc import Callable, Mapping
from typing import Any

from tinyrnn.teach.statements import split_statements
from tinyrnn.teach.wire import decode, encode

SOLUTION_FILENAME = "solution.py"
NOT_ATTEMPTED = "NotImplementedError"
Outcome = dict[str, Any]


def make_failure(error_type: str, error: str, location: str = "") -> Outcome:
    return {"error": error, "kind": error_type, "where": location}


def describe_skipped_statement(line_number: int, outcome: Outcome) -> str:
    return f"The statement at line {line_number} was skipped: it {outcome['error']}."


class Program:
    """`namespace` replaces the new module's. `__file__` is in the current directory."""

    def __init__(self, namespace: dict[str, Any] | None = None) -> None:
        self.module = types.ModuleType("solution")
        self.module.__file__ = os.path.abspath(SOLUTION_FILENAME)
        self.namespace = vars(self.module) if namespace is None else namespace
        self.load_errors: list[str] = []  # one for each skipped statement
        self._compile = codeop.Compile()  # retains `from __future__` imports
        self._compile.flags = 0  # the default flags are for interactive input
        self._has_ellipsis: dict[str, bool] = {}

    def load(self, source: str) -> Program:
        for line_number, text in split_statements(source):
            if "error" in (outcome := self.run(line_number, text)):
                self.load_errors.append(describe_skipped_statement(line_number, outcome))
        return self

    def run(self, line_number: int, text: str) -> Outcome:
        def execute() -> None:
            if "get_ipython()." in text:
                self.namespace.setdefault("get_ipython", FakeShell)
            exec(
                self._compile("\n" * (line_number - 1) + text, SOLUTION_FILENAME, "exec"),
                self.namespace,
            )
            for node in ast.parse(text).body:
                if isinstance(node, ast.FunctionDef):
                    self._has_ellipsis[node.name] = _contains_ellipsis(node)

        return self._capture_outcome(execute)

    def call(
        self, name: str, arguments: Any, overrides: Mapping[str, Any] | None = None
    ) -> Outcome:
        """`arguments` is (args, kwargs), encoded. `overrides` replace functions for this call."""
        if not callable(function := self.namespace.get(name)):
            return make_failure("NameError", f"there is no function {name}")
        args, options = decode(arguments)
        originals = {other: self.namespace.get(other) for other in overrides or ()}
        self.namespace.update(overrides or {})
        try:
            outcome = self._capture_outcome(lambda: _reject_ellipsis(function(*args, **options)))
        finally:
            self.namespace.update(originals)
        if self._has_ellipsis.get(name) and outcome.get("value") is None:
            return make_failure(NOT_ATTEMPTED, "", f"in {name}")
        return outcome

    def list_exports(self) -> list[str]:
        """Return the names that `from solution import *` provides: functions and modules."""
        return [
            name
            for name, value in self.namespace.items()
            if not name.startswith("_")
            and (inspect.ismodule(value) or self._is_defined_here(value))
        ]

    def _is_defined_here(self, value: Any) -> bool:
        return callable(value) and getattr(value, "__module__", None) == self.namespace.get(
            "__name__"
        )

    def _capture_outcome(self, action: Callable[[], Any]) -> Outcome:
        try:
            return {"value": encode(action())}
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            locations = [
                f"in {frame.f_code.co_name}, line {line_number}"
                for frame, line_number in traceback.walk_tb(error.__traceback__)
                if frame.f_globals is self.namespace
            ]
            location = locations[-1] if locations else ""
            if isinstance(error, MemoryError):
                return make_failure("MemoryError", "ran out of memory", location)
            if isinstance(error, SystemExit):
                return make_failure("SystemExit", "called exit", location)
            if isinstance(error, EOFError):
                return make_failure("EOFError", "waited for input, and there is none", location)
            error_type = type(error).__name__
            return make_failure(
                error_type, f"raised {error_type}: {error}"[:1000].removesuffix(": "), location
            )


class FakeShell:
    """What `get_ipython()` returns. It ignores shell commands, and magics that run no code."""

    def system(self, command: str) -> None:
        pass

    def getoutput(self, command: str) -> list[str]:
        return []

    def run_line_magic(self, name: str, line: str) -> Any:
        return self._execute(line) if name == "time" else None

    def run_cell_magic(self, name: str, line: str, cell: str) -> Any:
        return self._execute(cell) if name in ("time", "capture", "writefile") else None

    def _execute(self, source: str) -> Any:
        caller = inspect.stack(0)[2].frame
        try:
            code = compile(source, SOLUTION_FILENAME, "eval")
        except SyntaxError:
            code = compile(source, SOLUTION_FILENAME, "exec")
        return eval(code, caller.f_globals, caller.f_locals)


def _reject_ellipsis(result: Any) -> Any:
    if any(item is ... for item in (result if isinstance(result, tuple) else [result])):
        raise NotImplementedError
    return result


def _contains_ellipsis(function: ast.FunctionDef) -> bool:
    """Return whether `...` is a statement, an assigned value or a return value in `function`."""
    values = (
        node.value
        for node in ast.walk(function)
        if isinstance(node, ast.Expr | ast.Assign | ast.Return)
    )
    return any(isinstance(value, ast.Constant) and value.value is ... for value in values)
