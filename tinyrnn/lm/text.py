"""Text sources: files, directories, a string, or the documentation that ships with Python."""

from __future__ import annotations

import errno
import glob
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from tinyrnn.files import FilePath
from tinyrnn.lm.vocabulary import format_list

Files = FilePath | Iterable[FilePath]

DEFAULT_ENCODING = "utf-8"
BYTE_ORDER_MARK = "\ufeff"


def expand_paths(files: Files) -> list[FilePath]:
    """Return `files` as a list, with `*` and `?` expanded, which Windows shells do not do."""
    paths = [files] if isinstance(files, str | os.PathLike) else files
    return [match for path in paths for match in _expand_wildcards(path)]


def _expand_wildcards(path: FilePath) -> list[FilePath]:
    pattern = os.fspath(path)
    if os.path.lexists(path) or {"*", "?"}.isdisjoint(pattern):
        return [path]
    matches = glob.glob(pattern.replace("[", "[[]"))  # brackets are literal, as on Windows
    if not matches:
        raise FileNotFoundError(errno.ENOENT, "no file matches this pattern", pattern)
    return [*sorted(matches, key=_get_sort_key)]


def _get_sort_key(path: FilePath) -> list[tuple[str, str]]:
    """Order paths by code point, whatever the platform's separator, case rule and Unicode form."""
    return [(normalise_text(component), component) for component in Path(path).parts]


def check_not_input(output_path: FilePath, input_paths: list[FilePath]) -> None:
    """Raise ValueError if `output_path` is one of `input_paths`, under any name."""
    for path in filter(os.path.exists, input_paths):
        if os.path.exists(output_path) and os.path.samefile(output_path, path):
            raise ValueError(f"--out {output_path} is the input file {path}: choose another name")


def load_text(
    paths: list[FilePath], text: str | None, encoding: str, log_message: Callable[[str], None]
) -> str:
    """Return `text`, or the concatenated files under `paths`, each starting on a new line."""
    if (text is None) == (not paths):
        raise ValueError("pass either files or text=, and not both")
    if text is not None:
        return normalise_text(text)
    texts: list[str] = []
    for path in paths:
        texts += (
            read_directory(path, encoding, log_message)
            if os.path.isdir(path)
            else [read_text_file(path, encoding)]
        )
    return "".join([t if t.endswith("\n") else t + "\n" for t in texts[:-1]] + texts[-1:])


def read_text_file(path: FilePath, encoding: str) -> str:
    try:
        text = _decode_file(path, encoding)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text ({error}): specify its encoding, "
            "as in --encoding cp1252 or --encoding utf-16"
        ) from error
    if not text:
        raise ValueError(f"{path} is empty")
    return text


def read_directory(
    directory: FilePath, encoding: str, log_message: Callable[[str], None]
) -> list[str]:
    """Read the text files recursively, skipping those that fail to decode or contain a NUL."""
    texts, skipped_paths = [], []
    for path in _iterate_visible_files(Path(directory)):
        try:
            text = _decode_file(path, encoding)
        except UnicodeError:
            text = None
        if text is None or "\0" in text:
            skipped_paths.append(path.relative_to(directory).as_posix())
        elif text:
            texts.append(text)
    skipped_note = (
        f"; skipped {format_list(skipped_paths, 5)}, as binary or not {encoding} (see --encoding)"
    ) * bool(skipped_paths)
    if not texts:
        raise ValueError(f"the directory {directory} contains no text{skipped_note}")
    log_message(f"{directory}: read {len(texts):,} file{'s' * (len(texts) > 1)}{skipped_note}")
    return texts


def _iterate_visible_files(directory: Path) -> Iterator[Path]:
    for path in sorted(directory.iterdir(), key=_get_sort_key):
        if path.name.startswith("."):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():  # a symbolic link could form a cycle
            yield from _iterate_visible_files(path)


def _decode_file(path: FilePath, encoding: str) -> str:
    try:
        return normalise_text(Path(path).read_text(encoding).removeprefix(BYTE_ORDER_MARK))
    except LookupError as error:
        raise ValueError(
            f"--encoding {encoding} is not a text encoding: try utf-8, utf-16 or cp1252"
        ) from error


def normalise_text(text: str) -> str:
    """Convert to NFC, so that é is one code point however it was typed."""
    return unicodedata.normalize("NFC", text)


def load_python_docs() -> str:
    """Return the language reference topics of Python's help()."""
    from pydoc_data.topics import topics

    # Topics quote each other at length. Duplicates would leak into the validation set.
    paragraphs = dict.fromkeys(p.strip("\n") for t in topics.values() for p in t.split("\n\n"))
    return normalise_text("\n\n".join(paragraphs) + "\n")
