"""Grading one submission, or a class, into Gradescope's results format."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tinyrnn.console import MESSAGE_STREAM
from tinyrnn.teach.assignment import Assignment
from tinyrnn.teach.checks import GraderError
from tinyrnn.teach.markers import strip_regions
from tinyrnn.teach.program import SOLUTION_FILENAME
from tinyrnn.teach.report import sum_points
from tinyrnn.teach.sandbox import check_paths_hidden, find_mechanism
from tinyrnn.teach.scoring import score_student
from tinyrnn.teach.student import Student
from tinyrnn.teach.submission import load_submission

PathLike = str | os.PathLike[str]
Results = dict[str, Any]


def grade(
    assignment: PathLike, submission: PathLike, *, sandbox: bool = True, user: str = ""
) -> Results:
    """Grade a file, or a directory that contains one.

    The student's code runs in the sandbox, and OSError is raised if none is available. With
    `sandbox=False` it has the caller's permissions. `user` names an unprivileged account that
    confines it instead of the sandbox, which requires root on Linux.
    """
    if not os.path.exists(submission):
        raise FileNotFoundError(f"there is no submission at {submission}")
    return _grade_paths(Assignment(assignment), [Path(submission)], sandbox and not user, user)[0]


def grade_class(
    assignment: PathLike, folder: PathLike, progress: bool = False, *, sandbox: bool = True
) -> dict[str, Results]:
    """Grade each file or subdirectory of `folder`. Returns the results, sorted by its name."""
    from tqdm import tqdm

    loaded_assignment = Assignment(assignment)
    paths = [
        path
        for path in sorted(Path(folder).iterdir(), key=lambda path: path.name)
        if not path.name.startswith((".", "__")) and (path.is_dir() or path.suffix != ".csv")
    ]
    if not paths:
        raise ValueError(f"{folder} has no submissions: expected a file or directory per student")
    for path in paths:
        if path.is_symlink() and path.resolve().is_relative_to(loaded_assignment.directory):
            raise ValueError(f"{path} is a link into the assignment directory: remove it")
    progress_bar = tqdm(paths, "grading", file=MESSAGE_STREAM, disable=not progress, leave=False)
    results = _grade_paths(loaded_assignment, progress_bar, sandbox)
    stems = [get_student_name(path) for path in paths]
    names = [stem if stems.count(stem) == 1 else path.name for stem, path in zip(stems, paths)]
    return dict(zip(names, results))


def get_student_name(submission: PathLike) -> str:
    """Return the last component of the absolute path `submission`, without a .py suffix."""
    return Path(os.path.abspath(submission)).name.removesuffix(".py")


def is_class_directory(submission: PathLike) -> bool:
    return os.path.isdir(submission) and not Path(submission, SOLUTION_FILENAME).exists()


def _grade_paths(
    assignment: Assignment, paths: Iterable[Path], sandbox: bool, user: str = ""
) -> list[Results]:
    if sandbox:
        find_mechanism()
    all_results, is_grader_checked = [], False
    for path in paths:
        if sandbox:
            check_paths_hidden([assignment.directory, path])
        try:
            source, warning = load_submission(
                path, assignment.parts, strip_regions(assignment.source, SOLUTION_FILENAME)
            )
        except (ValueError, OSError) as error:
            source, warning = None, str(error)
        results = grade_source(assignment, source or "", user, sandbox=sandbox)
        if not is_grader_checked and any(test["status"] != "passed" for test in results["tests"]):
            is_solution = source == assignment.source
            _check_grader(
                results
                if is_solution
                else grade_source(assignment, assignment.source, user, sandbox=sandbox)
            )
            is_grader_checked = True
        if warning:
            results["output"] = warning
        if source is None:
            for test in results["tests"]:
                test["output"] = warning
        all_results.append(results)
    return all_results


def _check_grader(solution_results: Results) -> None:
    """Raise GraderError if the solution fails too, as the student is then not the cause."""
    for test in solution_results["tests"]:
        if test["status"] != "passed":
            raise GraderError(
                f"the solution, run as a submission, fails the check {test['name']!r}: "
                + test["output"]
            )


def grade_source(
    assignment: Assignment, source: str, user: str = "", *, sandbox: bool = False
) -> Results:
    """Run the checks on `source`. The default confinement suits only the teacher's own code."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        scratch_directory = Path(name).resolve()
        (scratch_directory / SOLUTION_FILENAME).write_text(source, "utf-8", "replace")
        if (assignment.directory / "data").is_dir():
            shutil.copytree(assignment.directory / "data", scratch_directory / "data")
        with contextlib.closing(Student(source, scratch_directory, user, sandbox)) as student:
            tests = list(score_student(assignment, student).values())
    return {"score": sum_points(tests), "test_output_format": "text", "tests": tests}
