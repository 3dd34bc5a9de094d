"""Properties of a text that a unit might track. Each is a number for each character: its value
after that character has been read. An opening quote is inside quotes; a closing one is not."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

# A quotation that is never closed ends with its paragraph, as in a speech of several.
QUOTATION_PATTERN = re.compile(r'("(?:\\.|[^"\n]|\n(?!\n))*)"?|([“«](?:[^”»\n]|\n(?!\n))*)')
# Comments of C, Python and LaTeX. A string is matched too, so that a // in one is ignored.
STRING_OR_COMMENT = re.compile(
    r"""(?P<string>"(?:\\.|[^"\\\n]){0,1000}"|'(?:\\.|[^'\\\n])')"""
    r"|/\*[\s\S]*?(?:\*/|\Z)|(?<!:)//.*|(?<!\S)#[ \t].*|^[ \t]*%.*",
    re.MULTILINE,
)
PYTHON_IF = re.compile(r"^[ \t]*(?:el)?if (?!\()(.*):$", re.MULTILINE)


def compute_properties(text: str, patterns: Iterable[str] = ()) -> dict[str, Any]:
    """Return the built-in properties, and a mask of the matches of each regular expression."""
    tokens = list(STRING_OR_COMMENT.finditer(text))
    is_code = ~_make_span_mask(text, (match.span() for match in tokens))
    depth, conditions = _parse_brackets(text, is_code)
    newline_indices = np.flatnonzero(np.frombuffer(text.encode("utf-32-le"), "<u4") == ord("\n"))
    line_start = np.full(len(text), -1)
    line_start[newline_indices] = newline_indices
    properties = {
        "inside quotes": _make_span_mask(
            text, (m.span(m.lastindex or 0) for m in QUOTATION_PATTERN.finditer(text))
        ),
        "inside an if condition": _make_span_mask(text, conditions),
        "inside a comment": _make_span_mask(text, (m.span() for m in tokens if not m["string"])),
        "depth of brackets": depth,
        "position in the line": np.arange(len(text)) - np.maximum.accumulate(line_start),
    }
    for pattern in patterns:
        properties[f"matches {pattern}"] = _make_span_mask(
            text, (m.span() for m in compile_pattern(pattern).finditer(text))
        )
    return properties


def compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.MULTILINE)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error


def _make_span_mask(text: str, spans: Iterable[tuple[int, int]]) -> Any:
    mask = np.zeros(len(text), bool)
    for start, end in spans:
        mask[start:end] = True
    return mask


def _parse_brackets(text: str, is_code: Any) -> tuple[Any, list[tuple[int, int]]]:
    """Return the bracket depth at each character, and the spans of the `if` conditions."""
    depth_change = np.zeros(len(text), np.int64)
    conditions = [match.span(1) for match in PYTHON_IF.finditer(text)]
    stack: list[int | None] = []  # for each open bracket, its index if it opens a condition
    for match in re.finditer(r"(\bif[ \t]*)?\(|[\[{)\]}]", text):
        index, previous_depth = match.end() - 1, len(stack)
        if not is_code[index]:
            continue
        if text[index] in "([{":
            stack.append(index if match[1] else None)
        elif text[index - 1 : index + 1] == "\n}":
            stack.clear()  # a function's end; #if branches can leave brackets unpaired
        elif stack and (start := stack.pop()) is not None:
            conditions.append((start, index))
        depth_change[index] = len(stack) - previous_depth
    return depth_change.cumsum(), conditions
