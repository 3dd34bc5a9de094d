"""Finding a student's file in a submission, and decoding it."""

from __future__ import annotations

import ast
import io
import re
import tokenize
from collections.abc import Sequence
from pathlib import Path

from tinyrnn.teach.program import SOLUTION_FILENAME
from tinyrnn.teach.statements import PARSE_ERRORS, split_statements

MAX_FILE_BYTES = 1 << 20
UNSUPPORTED_FORMATS = {".ipynb": "a notebook", ".zip": "an archive"}
IGNORED_NAMES = {"tinyrnn", "tinyrnn_backends", "conftest.py", "site-packages"}


def read_submission(path: Path) -> str:
    """Decode a file as Python does, but replace undecodable bytes, which a comment may contain."""
    if format_name := UNSUPPORTED_FORMATS.get(path.suffix.lower()):
        raise ValueError(
            f"{path.name} is {format_name}: "
            f"submit the functions as a Python file, {SOLUTION_FILENAME}"
        )
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path.name} is larger than 1 MB")
    content = path.read_bytes()
    if b"\0" in content:
        raise ValueError(f"{path.name} is not UTF-8 text (it has null bytes): save it as UTF-8")
    try:
        header = io.BytesIO(content.decode(errors="replace").encode())
        encoding, _ = tokenize.detect_encoding(header.readline)
        source = io.TextIOWrapper(io.BytesIO(content), encoding, "replace").read()
    except (SyntaxError, LookupError, UnicodeError) as error:
        raise ValueError(f"{path.name} has an invalid encoding declaration: {error}") from error
    return source


def load_submission(path: Path, part_names: Sequence[str], stub_source: str) -> tuple[str, str]:
    """Return the source to grade, and a warning ("" if none) about work that is not graded.

    In a directory, the graded file is the one whose definitions of `part_names` differ from those
    in `stub_source`. Raises ValueError if there is no such file, or the choice is ambiguous.
    """
    if not path.is_dir():
        return read_submission(path), ""
    stubs = _extract_definitions(stub_source, part_names)
    # Both are keyed by relative path, and `attempts` has one entry for each distinct attempt.
    sources: dict[str, str] = {}
    attempts: dict[str, set[str]] = {}
    errors = []
    for name, file in _list_files(path):
        is_python = file.suffix.lower() == ".py"
        if not (is_python or file.suffix.lower() in UNSUPPORTED_FORMATS or ".py." in file.name):
            continue
        try:
            sources[name] = read_submission(file)
        except (ValueError, OSError) as error:
            errors.append(str(error))
            continue
        definitions = _extract_definitions(sources[name], part_names) - stubs
        if definitions and definitions not in attempts.values():
            attempts[name] = definitions
    candidates = list(attempts or sources)
    selected_names = [
        name for name in candidates if Path(name).name == SOLUTION_FILENAME
    ] or candidates
    if errors and not attempts:
        raise ValueError(f"No completed {SOLUTION_FILENAME} was found. {'; '.join(errors[:5])}")
    if len(selected_names) != 1:
        description = (
            f"more than one: {', '.join(selected_names[:5])}" if selected_names else "none"
        )
        raise ValueError(f"Submit one file, {SOLUTION_FILENAME}. There is {description}.")
    skipped_names = ", ".join([name for name in attempts if name not in selected_names][:5])
    warning = f"{selected_names[0]} was graded, and the different work in {skipped_names} was not."
    return sources[selected_names[0]], warning if skipped_names else ""


def _list_files(directory: Path) -> list[tuple[str, Path]]:
    """Return (relative path, path) of each of the student's files, with solution.py first."""
    files = [
        (path.relative_to(directory).as_posix(), path)
        for path in directory.rglob("*")
        if not any(
            name.startswith((".", "__", "test_")) or name in IGNORED_NAMES
            for name in path.relative_to(directory).parts
        )
        and path.is_file()
        and path.resolve().is_relative_to(directory.resolve())  # a link may point to the solution
    ]
    return sorted(files, key=lambda entry: (entry[1].name != SOLUTION_FILENAME, entry[0]))


def _extract_definitions(source: str, part_names: Sequence[str]) -> set[str]:
    """Return the definitions of `part_names` in `source`, without comments and formatting."""
    pattern = re.compile(rf"^def\s+({'|'.join(part_names)})\b", re.MULTILINE)
    definitions = set()
    for _, text in split_statements(source) if pattern.search(source) else ():
        if pattern.search(text):
            try:
                definitions.add(ast.dump(ast.parse(text)))
            except PARSE_ERRORS:
                definitions.add(text)
    return definitions
