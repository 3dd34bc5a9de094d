"""Results as text for the terminal, and as a CSV table."""

from __future__ import annotations

import csv
import io
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

from tinyrnn.teach.checks import sum_scores


def sum_points(tests: Iterable[Mapping[str, Any]], key: str = "score") -> float:
    return sum_scores(test[key] for test in tests)


def format_csv(results_by_student: Mapping[str, Mapping[str, Any]]) -> str:
    tests = next(iter(results_by_student.values()))["tests"]
    table = csv.writer(output := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    table.writerow(["student", "score", "max_score", *(_escape_formula(t["name"]) for t in tests)])
    for name, results in results_by_student.items():
        totals = [sum_points(results["tests"], key) for key in ("score", "max_score")]
        table.writerow([_escape_formula(name), *totals, *(t["score"] for t in results["tests"])])
    return output.getvalue()


def _escape_formula(cell: str) -> str:
    """Prefix a cell such as =cmd(), which a spreadsheet would evaluate."""
    is_formula = cell.lstrip()[:1] in ("=", "+", "-", "@") or cell[:1] in "\t\r\n"
    return f"'{cell}" if is_formula else cell


def replace_control_characters(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else "\ufffd" for c in text)


def format_text(tests: list[dict[str, Any]]) -> str:
    lines = []
    for test in tests:
        lines.append(f"{test['status']:8}{test['score']:g}/{test['max_score']:g}  {test['name']}")
        if output := replace_control_characters(test["output"]):
            lines.append(textwrap.indent(output, " " * 13))
    lines.append(f"score {sum_points(tests):g} of {sum_points(tests, 'max_score'):g}")
    return "\n".join(lines)
