"""Corpus readers, a train/test split and a vocabulary for the text examples."""

from __future__ import annotations

import csv
import io
import random
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal, NoReturn, TypeVar

from common import DEFAULT_FILE_OPTIONS, FileOptions, fail, read_text

Item = TypeVar("Item")
Tagged = tuple[tuple[str, str], ...]  # a sentence, as pairs of a word and its tag
Row = tuple[int, list[str]]  # a line number and the cells; an empty row has no cells

PAD, UNKNOWN, START, END = range(4)
LABELS = dict.fromkeys(["0", "0.0", "neg", "negative"], 0)
LABELS |= dict.fromkeys(["1", "1.0", "pos", "positive"], 1)
# A quoted cell can contain tabs or newlines. With both, it is an unquoted corpus's stray marks.
QUOTED_CELL = re.compile(r'(?<![^\t\n]) *"(?!\t)(?:(?:[^"\t]|"")*|(?:[^"\n]|"")*)" *(?![^\t\n])')


class Vocabulary:
    """An id for each word that occurs at least `min_count` times. Any other word is UNKNOWN."""

    def __init__(self, sentences: Iterable[Iterable[str]], min_count: int = 1) -> None:
        counts = Counter(word for sentence in sentences for word in sentence)
        self.words = ["<pad>", "<unknown>", "<start>", "<end>"]
        self.words += [word for word, count in counts.items() if count >= min_count]
        self.ids = {word: i for i, word in enumerate(self.words)}

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, sentence: Iterable[str]) -> list[int]:
        return [self.ids.get(word, UNKNOWN) for word in sentence]


def split_dataset(items: Iterable[Item], seed: int) -> tuple[list[Item], list[Item]]:
    """Split 90% for training and 10% for testing. Duplicates are dropped, so none is in both."""
    unique_items = list(dict.fromkeys(items))
    if len(unique_items) < 10:
        fail(f"at least 10 different sentences are needed, and there are {len(unique_items)}")
    random.Random(seed).shuffle(unique_items)
    return unique_items[len(unique_items) // 10 :], unique_items[: len(unique_items) // 10]


def read_cells(path: str | Path, encoding: str) -> list[Row]:
    """Read a tab-separated file, with a spreadsheet's quoting if the whole file follows it.

    Published corpora use no quoting, and some of their cells start or end with a quotation mark.
    """
    text = read_text(path, encoding)
    has_literal_quotes = '"' in QUOTED_CELL.sub("", text)
    for cell in QUOTED_CELL.finditer(text) if has_literal_quotes else ():
        if '""' in cell[0].strip()[1:-1]:
            line = text.count("\n", 0, cell.start()) + 1
            error_message = (
                "is quoted as in a spreadsheet, but other cells have unescaped quotation marks"
            )
            fail(f"{path}, line {line}: {cell[0][-60:]!r} {error_message}; use one convention")
    quoting: Literal[0, 3] = csv.QUOTE_NONE if has_literal_quotes else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(text), delimiter="\t", quoting=quoting, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            rows.append((line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        fail(f"{path}, line {line}: {error}")
    return rows


def read_rows(
    path: str | Path, options: FileOptions, detect_header: Callable[[list[list[str]]], bool | None]
) -> list[Row]:
    """Read the rows without the header and without the row index that pandas writes.

    `detect_header` gets the non-empty rows, and returns None if the first one is ambiguous.
    """
    rows = read_cells(path, options.encoding)
    nonempty_rows = [cells for _, cells in rows if cells]
    if not nonempty_rows:
        fail(f"{path} has no sentences")
    line, first_row = next(row for row in rows if row[1])
    has_header = options.header
    if has_header is not False and len(first_row) > 2 and not first_row[0]:
        has_header = True
        if all(cells[0].isdecimal() for cells in nonempty_rows[1:]):
            rows = [(line_number, cells[1:]) for line_number, cells in rows]
    if has_header is None:
        has_header = first_row == ["0", "1"] or detect_header(
            nonempty_rows
        )  # pandas' default column names
    if has_header is None:
        error_message = f"{'<TAB>'.join(first_row)[-60:]!r} is either data or a header"
        fail(f"{path}, line {line}: {error_message}: pass --header or --no-header")
    if has_header and len(nonempty_rows) == 1:
        fail(f"{path} has no sentences below its header")
    if has_header:
        print(f"{path}: skipped the header on line {line}", file=sys.stderr)
    return [row for row in rows if not has_header or row[0] != line]


def detect_label_header(rows: list[list[str]]) -> bool:
    """A header has short column names, and no label or number in its second cell."""
    if len(rows[0]) == 1:
        return bool(re.fullmatch("(sentence|text|review)s?", rows[0][0], re.IGNORECASE))
    is_name = [re.fullmatch(r"[^\W\d]\w*([ -]\w+){0,2}", cell) for cell in rows[0]]
    return all(is_name) and rows[0][-1].lower() not in LABELS


def detect_tag_header(rows: list[list[str]]) -> bool | None:
    """A header's second cell is not a tag: it occurs in no other row, although tags repeat."""
    first_row = [cell.lower() for cell in rows[0]]
    if len(first_row) != 2:
        return first_row[:2] == ["id", "form"]
    tag_counts = Counter(cells[-1] for cells in rows[1:])
    if rows[0][1] in tag_counts:
        return False
    if re.fullmatch(
        r"(.*[ _-])?([ux]?pos|tag|label|ner|entity|chunk|bio|iob2?|class)s?", first_row[1]
    ):
        return True
    if re.fullmatch("(word|token|form|text)s?", first_row[0]) and tag_counts.total() > len(
        tag_counts
    ):
        return True
    singleton_count = sum(count == 1 for count in tag_counts.values())
    return None if 10 * (singleton_count + 1) < tag_counts.total() else False


def detect_pair_header(rows: list[list[str]]) -> bool | None:
    """A header names a language, or at least lacks the final punctuation of the other rows."""
    is_sentence = [any(re.search(r"\W$", cell) for cell in cells[:2]) for cells in rows]
    if is_sentence[0] or rows[0][0].isdecimal() or len(rows[0]) < 2:
        return False
    name = r"(english|eng|en|source|src|input)([ _](word|sentence|text|lang)\S*)?"
    if re.fullmatch(name, rows[0][0], re.IGNORECASE) or "english" in map(str.lower, rows[0]):
        return True
    return None if sum(is_sentence) > 0.9 * (len(rows) - 1) else False


def reject_row(path: str | Path, line_number: int, cells: list[str], expected: str) -> NoReturn:
    fail(f"{path}, line {line_number}: expected {expected}, not {'<TAB>'.join(cells)[-60:]!r}")


def read_labelled(
    paths: Sequence[str], options: FileOptions = DEFAULT_FILE_OPTIONS
) -> list[tuple[str, int]]:
    """Sentences with 1 for positive and 0 for negative.

    A row is `sentence<TAB>label`, except in NAME.pos and NAME.neg, which hold sentences alone.
    Naming either of those two reads both.
    """
    files: list[Path] = []
    for path in map(Path, paths):
        paired = path.suffix in (".pos", ".neg")
        files += [path.with_suffix(".pos"), path.with_suffix(".neg")] if paired else [path]
    examples = []
    for path in dict.fromkeys(files):
        for line_number, cells in read_rows(path, options, detect_label_header):
            if cells and path.suffix in (".pos", ".neg"):
                examples.append((" ".join(cells), LABELS[path.suffix[1:]]))
            elif len(cells) == 2 and cells[0] and cells[1].lower() in LABELS:
                examples.append((cells[0], LABELS[cells[1].lower()]))
            elif cells:
                reject_row(path, line_number, cells, "a sentence, a tab, and 0 or 1")
    if len({label for _, label in examples}) < 2:
        fail(f"{', '.join(paths)}: both positive and negative sentences are needed")
    return examples


def read_tagged(path: str, options: FileOptions = DEFAULT_FILE_OPTIONS) -> list[Tagged]:
    """Sentences from CoNLL-U or from rows of `word<TAB>tag`. An empty row ends a sentence."""
    rows = read_rows(path, options, detect_tag_header)
    conllu = any(len(cells) == 10 and cells[0] == "1" for _, cells in rows)
    sentences: list[list[tuple[str, str]]] = [[]]
    for line_number, cells in rows:
        if not cells:
            sentences.append([])
        elif not conllu and len(cells) == 2 and cells[0]:
            sentences[-1].append((cells[0], cells[1]))
        elif not conllu:
            reject_row(path, line_number, cells, "a word, a tab and a tag")
        elif re.fullmatch(r"#.*|\d+[-.]\d+", cells[0]):
            continue  # a comment, a multiword token or an empty node
        elif len(cells) == 10 and cells[0].isdecimal() and cells[1] and cells[3] not in ("", "_"):
            sentences[-1].append((cells[1], cells[3]))
        else:
            reject_row(
                path, line_number, cells, "the ten columns of CoNLL-U, with a tag in the fourth"
            )
    words, tags = ({pair[i] for sentence in sentences for pair in sentence} for i in (0, 1))
    if len(tags) > 2 * len(words):
        fail(f"{path} has {len(tags)} tags for {len(words)} words: the word must come first")
    return [tuple(sentence) for sentence in sentences if sentence]


def read_pairs(path: str, options: FileOptions = DEFAULT_FILE_OPTIONS) -> list[tuple[str, str]]:
    """Rows of `english<TAB>translation`.

    manythings.org adds a column of credits, and tatoeba.org puts a number before each sentence.
    """
    pairs = []
    for line_number, cells in read_rows(path, options, detect_pair_header):
        if len(cells) == 4 and cells[0].isdecimal() and cells[2].isdecimal():
            cells = cells[1::2]
        elif len(cells) == 3 and cells[2].startswith("CC"):
            cells = cells[:2]
        if len(cells) == 2 and all(cells):
            pairs.append((cells[0], cells[1]))
        elif cells:
            reject_row(path, line_number, cells, "a sentence, a tab and its translation")
    return pairs
