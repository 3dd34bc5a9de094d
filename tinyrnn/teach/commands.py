"""The `tinyrnn assign` and `tinyrnn grade` commands."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from tinyrnn.console import log_message, write_output
from tinyrnn.files import check_replaceable, write_atomically
from tinyrnn.teach import grading, handout
from tinyrnn.teach.report import format_csv, format_text, replace_control_characters

# A spreadsheet removes these quotes when it saves, so a table that was edited is protected.
TABLE_SIGNATURE = '\ufeff"student","score","max_score"'


def run_assign(out: str, **options: Any) -> None:
    total = handout.assign(out=out, **options)
    log_message(f"the solution gets {total:g} of {total:g} points, and the stubs get none")
    write_output(f"{os.path.join(out, 'handout')}\n{os.path.join(out, 'autograder.zip')}\n")


def run_grade(
    assignment: str,
    submission: str,
    as_json: bool = False,
    out: str | None = None,
    sandbox: bool = True,
    overwrite: bool = False,
) -> None:
    if out is not None and (as_json or Path(out).suffix.lower() != ".csv"):
        raise ValueError(f"--out must be a .csv file and excludes --json, got {out!r}")
    if out is not None:  # before a whole class is graded
        check_replaceable(out, TABLE_SIGNATURE, "a table of `tinyrnn grade`", overwrite)
    if grading.is_class_directory(submission):
        class_results = grading.grade_class(assignment, submission, progress=True, sandbox=sandbox)
        report = (
            json.dumps(class_results, indent=1) + "\n" if as_json else format_csv(class_results)
        )
    else:
        if os.path.isdir(submission):
            log_message(
                f"{submission} has a solution.py, so it is graded as one student and not a class"
            )
        results = grading.grade(assignment, submission, sandbox=sandbox)
        class_results = {grading.get_student_name(submission): results}
        report = (
            json.dumps(results, indent=1) if as_json else format_text(results["tests"])
        ) + "\n"
    for name, results in class_results.items():
        if "output" in results:
            message = f"{name} gets {results['score']:g}: {results['output']}"
            log_message(replace_control_characters(message))
    if out is None:
        write_output(report)
    else:  # Excel needs the byte-order mark to read names in any alphabet
        with write_atomically(out) as file:
            file.write(format_csv(class_results).encode("utf-8-sig", "replace"))
        log_message(f"saved {out}")
