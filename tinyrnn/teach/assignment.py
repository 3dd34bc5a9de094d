"""An assignment directory: the solution, its parts, the checks and the known mistakes."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinyrnn.teach.checks import GraderError
from tinyrnn.teach.markers import find_regions, strip_regions
from tinyrnn.teach.program import SOLUTION_FILENAME, Outcome, Program
from tinyrnn.teach.statements import PARSE_ERRORS

MAX_FILE_BYTES = 1 << 20


@dataclass
class Mistake:
    """Feedback for a student whose results equal those of the solution with `edits` applied.

    A `convention` is a valid choice, such as another gate order, that is not the one asked for.
    """

    message: str
    edits: Mapping[str, str]
    convention: bool = False

    def apply_edits(self, source: str) -> str:
        for old_text, new_text in self.edits.items():
            if not old_text or old_text not in source:
                raise GraderError(
                    f"mistakes.py edits {old_text!r}, which is not in {SOLUTION_FILENAME}"
                )
            source = source.replace(old_text, new_text)
        return source

    @property
    def feedback(self) -> str:
        if self.convention:
            return f"This is another convention, and not the one that was asked for. {self.message}"
        return f"This looks like a known mistake. {self.message}"


def read_source(path: Path) -> str:
    """Read a Python file with the encoding that Python would use."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path.name} is larger than 1 MB")
    try:
        return importlib.util.decode_source(path.read_bytes())
    except (SyntaxError, UnicodeError) as error:
        raise ValueError(f"{path.name} is not UTF-8 text ({error}): save it as UTF-8") from error


def parse(source: str, filename: str) -> ast.Module:
    try:
        return ast.parse(source, filename)
    except PARSE_ERRORS as error:
        raise GraderError(f"{filename} is not valid Python: {error}") from error


@contextlib.contextmanager
def change_directory(directory: Path) -> Iterator[None]:
    # In a handout or an autograder, this package is found through the current directory.
    importlib.import_module("tinyrnn_backends")
    previous_directory = os.getcwd()
    os.chdir(directory)
    try:
        yield
    finally:
        os.chdir(previous_directory)


class Assignment:
    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory).resolve()
        self.checks = sorted(self.directory.glob("test_*.py"))
        if not ((self.directory / SOLUTION_FILENAME).is_file() and self.checks):
            raise ValueError(
                f"{directory} is not an assignment: it needs {SOLUTION_FILENAME} and a test_*.py"
            )
        self.source = read_source(self.directory / SOLUTION_FILENAME)
        starts = [
            first_line
            for region_type, first_line, _ in find_regions(self.source, SOLUTION_FILENAME)
            if region_type == "SOLUTION"
        ]
        if not starts:
            raise ValueError(
                f"{directory}/{SOLUTION_FILENAME} has no ### BEGIN SOLUTION: is it a handout?"
            )
        module = parse(self.source, SOLUTION_FILENAME)
        self.seed = _derive_seed(module)
        self.parts = [
            node.name
            for node in module.body
            if isinstance(node, ast.FunctionDef)
            and any(node.lineno < line <= (node.end_lineno or 0) for line in starts)
        ]
        self.check_sources = {path.name: read_source(path) for path in self.checks}
        self.visible_check_sources = {}
        for filename, source in self.check_sources.items():
            _check_unique_test_names(parse(source, filename), filename)
            self.visible_check_sources[filename] = visible_source = strip_regions(source, filename)
            parse(visible_source, f"{filename}, without its hidden tests,")
        self.mistakes: list[Mistake] = []
        if (path := self.directory / "mistakes.py").exists():
            self.mistakes = self.load_program(read_source(path), path.name).namespace.get(
                "MISTAKES", 0
            )
            if not isinstance(self.mistakes, list) or not all(
                isinstance(mistake, Mistake) for mistake in self.mistakes
            ):
                raise GraderError("mistakes.py must set MISTAKES to a list of teach.Mistake")
        self._mistake_sources = [mistake.apply_edits(self.source) for mistake in self.mistakes]

    def load_program(self, source: str, filename: str) -> Program:
        """Load the teacher's code in this process, with relative paths resolved as in grading."""
        parse(source, filename)
        with change_directory(self.directory):
            program = Program().load(source)
        if program.load_errors:
            raise GraderError(f"{filename} does not load. {program.load_errors[0]}")
        return program

    @functools.cached_property
    def solution(self) -> Program:
        return self.load_program(self.source, SOLUTION_FILENAME)

    @functools.cached_property
    def mistake_programs(self) -> list[Program]:
        labels = (
            f"{SOLUTION_FILENAME} with the mistake {mistake.message!r}" for mistake in self.mistakes
        )
        return list(map(self.load_program, self._mistake_sources, labels))

    def run_mistakes(self, name: str, arguments: Any) -> list[tuple[str, Outcome]]:
        """Return each mistake's feedback, with its outcome for this call."""
        pairs = zip(self.mistakes, self.mistake_programs)
        return [(mistake.feedback, program.call(name, arguments)) for mistake, program in pairs]

    def find_dependencies(self, name: str, arguments: Any) -> set[str]:
        """Return the other parts that the solution's part `name` calls, directly or not."""
        dependencies: set[str] = set()

        def record_calls(part_name: str) -> Any:
            function = self.solution.namespace[part_name]

            def call(*args: Any, **kwargs: Any) -> Any:
                dependencies.add(part_name)
                return function(*args, **kwargs)

            return call

        if name in self.parts:
            overrides = {
                part_name: record_calls(part_name) for part_name in self.parts if part_name != name
            }
            self.solution.call(name, arguments, overrides)
        return dependencies


def _derive_seed(solution: ast.Module) -> str:
    """Return a seed that students cannot compute: the solution's identifiers and operators.

    Comments, docstrings, formatting and the Python version do not affect it.
    """
    return " ".join(
        node.id if isinstance(node, ast.Name) else type(node).__name__
        for node in ast.walk(solution)
        if isinstance(node, ast.Name | ast.operator | ast.cmpop)
    )


def is_test_definition(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name[:4].lower() == "test"


def _check_unique_test_names(
    scope: ast.AST, filename: str, line_numbers: dict[str, int] | None = None
) -> None:
    """Raise GraderError if a test is redefined, because pytest would run only the last one."""
    line_numbers = {} if line_numbers is None else line_numbers
    for node in ast.iter_child_nodes(scope):
        if not isinstance(node, ast.FunctionDef | ast.ClassDef):
            _check_unique_test_names(node, filename, line_numbers)
        elif is_test_definition(node):
            if node.name in line_numbers:
                raise GraderError(
                    f"{filename} defines {node.name} twice, at lines {line_numbers[node.name]} "
                    f"and {node.lineno}: rename one"
                )
            line_numbers[node.name] = node.lineno
            _check_unique_test_names(node, filename)
