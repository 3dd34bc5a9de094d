"""`tinyrnn assign`: build the handout and the autograder. `check` runs a handout in a notebook."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tinyrnn.files import check_writable, write_atomically
from tinyrnn.teach import gradescope
from tinyrnn.teach.assignment import Assignment
from tinyrnn.teach.markers import strip_regions
from tinyrnn.teach.program import SOLUTION_FILENAME
from tinyrnn.teach.recording import RECORDING_FILENAME, RecordingSession, ReplaySession
from tinyrnn.teach.report import format_text
from tinyrnn.teach.validation import require_passes, validate_assignment

PathLike = str | os.PathLike[str]
EMBEDDED_MARKER = re.compile(rb"(#|<!--)[ \t]*BEGIN[ \t]+(SOLUTION|HIDDEN[ \t]+TEST)", re.I)
CONFTEST = '''\
"""This connects the checks to your solution.py, and to the recorded results."""

from pathlib import Path

from tinyrnn.teach.recording import ReplaySession


def pytest_configure(config):
    config.pluginmanager.register(ReplaySession(Path(__file__).parent))
'''


def assign(assignment: PathLike, out: PathLike, *, overwrite: bool = False) -> float:
    """Validate the checks, then write OUT/handout/ and OUT/autograder.zip.

    Returns the maximum score.
    """
    task, output_directory = Assignment(assignment), Path(out).resolve()
    handout, archive = output_directory / "handout", output_directory / "autograder.zip"
    if not (task.directory / "README.md").is_file():
        raise ValueError(f"{assignment} needs a README.md with the task")
    if task.directory.is_relative_to(handout) or handout.is_relative_to(task.directory / "data"):
        raise ValueError(
            f"--out {output_directory} overlaps the assignment directory {task.directory}; "
            "choose a separate directory"
        )
    if not overwrite and (handout.exists() or archive.exists()):
        raise FileExistsError(f"{output_directory} already has a handout: --overwrite replaces it")
    max_score = validate_assignment(task)

    output_directory.mkdir(parents=True, exist_ok=True)
    check_writable(archive)  # on Windows, tempfile hangs in an unwritable directory
    with tempfile.TemporaryDirectory(dir=output_directory) as scratch:  # a failure leaves nothing
        _write_handout(task, Path(scratch, "handout"))
        _write_autograder(task, Path(scratch, archive.name))
        gradescope.verify_autograder(Path(scratch, archive.name), task.source, max_score)
        if handout.exists():
            handout.rename(Path(scratch, "old"))
        Path(scratch, "handout").rename(handout)
        with write_atomically(archive) as file:
            file.write(Path(scratch, archive.name).read_bytes())
    return max_score


def _iterate_files(directory: Path, prefix: str) -> Iterator[tuple[str, Path]]:
    """Yield each file under `directory`, with its relative name under `prefix`."""
    for path in sorted(directory.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            yield f"{prefix}/{path.relative_to(directory).as_posix()}", path


def _iterate_library_files() -> Iterator[tuple[str, Path]]:
    import tinyrnn_backends

    yield from _iterate_files(Path(__file__).parents[1], "tinyrnn")
    yield from _iterate_files(Path(tinyrnn_backends.__file__).parent, "tinyrnn_backends")


def _write_handout(assignment: Assignment, directory: Path) -> None:
    data_files = list(_iterate_files(assignment.directory / "data", "data"))
    for name, path in data_files:
        if EMBEDDED_MARKER.search(path.read_bytes()):
            raise ValueError(
                f"{name} contains a BEGIN SOLUTION or BEGIN HIDDEN TESTS marker, but data/ is "
                "copied to the handout unchanged: move the file out of data/"
            )
    requirements = [(path.name, path) for path in assignment.directory.glob("requirements.txt")]
    for name, path in [*data_files, *requirements, *_iterate_library_files()]:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, directory / name)
    readme = (assignment.directory / "README.md").read_text("utf-8-sig", "surrogateescape")
    texts = assignment.visible_check_sources | {
        "README.md": strip_regions(readme, "README.md"),
        SOLUTION_FILENAME: strip_regions(assignment.source, SOLUTION_FILENAME),
        "conftest.py": CONFTEST,
        "pytest.ini": "[pytest]\nnorecursedirs = *\n",
    }
    for name, text in texts.items():
        (directory / name).write_text(text, "utf-8", "surrogateescape")
    recording = RecordingSession(assignment, directory, seed="")
    if not (results := recording.run_checks()):
        raise ValueError("every check is hidden: the handout needs at least one visible check")
    require_passes(results.values(), "in the handout, the solution")
    (directory / RECORDING_FILENAME).write_text(json.dumps(recording.calls), "utf-8")


def _write_autograder(assignment: Assignment, path: Path) -> None:
    directory = assignment.directory
    sources = [directory / SOLUTION_FILENAME, *assignment.checks]
    sources += [*directory.glob("mistakes.py"), *directory.glob("requirements.txt")]
    files = [(f"assignment/{file.name}", file) for file in sources]
    files += [*_iterate_files(directory / "data", "assignment/data"), *_iterate_library_files()]
    contents = {name: file.read_bytes() for name, file in files}
    scripts = {"setup.sh": gradescope.SETUP.encode(), "run_autograder": gradescope.RUN.encode()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (scripts | contents).items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3  # Unix, even on Windows, so that unzip applies the mode
            entry.external_attr = (0o100755 if name in scripts else 0o100644) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)


def check(functions: dict[str, Any], folder: PathLike = os.curdir) -> None:
    """Check a notebook's functions: `teach.check(globals())`. `folder` is the handout directory."""
    if not (directory := Path(folder).resolve()).joinpath(RECORDING_FILENAME).is_file():
        raise FileNotFoundError(f"{directory} is not a handout: pass the handout's directory too")
    print(format_text(list(ReplaySession(directory, functions).run_checks().values())))
