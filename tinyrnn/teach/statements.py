"""Splitting a file into top-level statements, so that an invalid one affects no other."""

from __future__ import annotations

import ast
import codeop
import importlib.util
import itertools
import re
import time
import warnings

PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError)
RECOVERY_TIMEOUT = 10  # seconds, as the search for statement boundaries is quadratic at worst
UNINDENTED_CODE = re.compile(r"\f*[^\s#]")
CONTINUATION_CLAUSE = re.compile(r"(else|elif|except|finally)\b")
IPYTHON_ESCAPE = re.compile(r"^[ \t]*(\w+ *= *)?[!%]+[a-z]", re.MULTILINE)


def check_ipython_installed(source: str) -> None:
    """Raise ImportError if `source` has IPython's syntax, and IPython is missing."""
    if IPYTHON_ESCAPE.search(source) and not importlib.util.find_spec("IPython"):
        raise ImportError("a submission uses IPython's syntax: pip install ipython")


def split_statements(source: str) -> list[tuple[int, str]]:
    """Return (first line number, text) of each statement, with IPython's syntax translated."""
    lines = source.split("\n")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            nodes = ast.parse(source).body
        except PARSE_ERRORS:
            return _split_invalid_source(lines)
    starts = [
        min(child.lineno for child in [node, *getattr(node, "decorator_list", ())]) - 1
        for node in nodes
        if node.col_offset == 0
    ]
    boundaries = sorted({0, *starts, len(lines)})
    return [(a + 1, "\n".join(lines[a:b]) + "\n") for a, b in itertools.pairwise(boundaries)]


def _split_invalid_source(lines: list[str]) -> list[tuple[int, str]]:
    """Divide `lines` into blocks at unindented lines, and join the blocks that parse together."""
    starts = [index for index, line in enumerate(lines) if UNINDENTED_CODE.match(line)]
    boundaries = sorted({0, *starts, len(lines)})
    deadline = time.monotonic() + RECOVERY_TIMEOUT
    statements, first = [], 0
    while first < len(boundaries) - 1:
        start, last = boundaries[first], first + 1
        text = "\n".join(lines[start : boundaries[last]]) + "\n"
        candidate = last
        while candidate < len(boundaries) and time.monotonic() < deadline:
            end = boundaries[candidate]
            try:
                translated_source = _translate_statement("\n".join(lines[start:end]) + "\n")
            except IndentationError as error:  # retry without the misindented line
                error_index = start + (error.lineno or 0) - 1
                if not boundaries[candidate - 1] < error_index < end:
                    break
                boundaries.insert(candidate, error_index)
                continue
            except PARSE_ERRORS:
                break
            if translated_source is not None:
                text, last = translated_source, candidate
                if end == len(lines) or not CONTINUATION_CLAUSE.match(lines[end]):
                    break
            candidate += 1
        statements.append((start + 1, text))
        first = last
    return statements


def _translate_statement(text: str) -> str | None:
    """Return `text` as Python, or None if it is incomplete. Raises SyntaxError if it is invalid."""
    try:
        code = codeop.compile_command(text, symbol="exec")
    except SyntaxError as error:
        try:
            from IPython.core.inputtransformer2 import TransformerManager
        except ImportError:  # a handout needs no IPython
            raise error from None
        text = TransformerManager().transform_cell(text)  # type: ignore[no-untyped-call]
        code = codeop.compile_command(text, symbol="exec")
    return None if code is None else text
