"""Numeric tables and time series, read from CSV and TSV files with pandas."""

from __future__ import annotations

import csv
import io
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
from common import DEFAULT_FILE_OPTIONS, FileOptions, fail, read_text

try:
    import pandas as pd
    from time_order import sort_by_time
except ModuleNotFoundError as error:
    fail(f'--data requires {error.name}: pip install ".[examples]"')

# Cells that are not column names: numbers, dates without words, and markers of missing values.
VALUE_PATTERN = re.compile(r"\W*\d(?!.*[^\W\d]{2})|(-?inf|nan|#?n/?a|null|#\S+!)$", re.IGNORECASE)


class Table:
    """The data rows of a file. `cells` holds strings, indexed by line and column number from 1."""

    def __init__(self, path: str, options: FileOptions = DEFAULT_FILE_OPTIONS) -> None:
        self.path, self.options = path, options
        text = read_text(path, options.encoding)
        self.separator = options.separator or sniff_separator(text)
        # A missing value in a one-column file is written as "", which is not a blank line.
        cells = self.read_cells(re.sub('(?m)^""$', "NaN", text))
        row_widths = ((cells != "") * cells.columns).max(axis=1)
        cells, row_widths = cells[row_widths > 0], row_widths[row_widths > 0]
        data_widths = row_widths[cells.map(VALUE_PATTERN.match).notna().any(axis=1)]
        if data_widths.empty:
            fail(f"{path} has no rows of numbers separated by commas, semicolons or tabs")
        width = int(data_widths.mode().max())
        self.header: list[str] = []
        self.cells = self.drop_header(cells.loc[:, :width])
        if self.cells.empty:
            fail(f"{path} has no rows of numbers below its header")
        for line in self.cells.index[row_widths[self.cells.index] > width]:
            self.fail(line, f"{row_widths[line]} columns, but most lines have {width}")
        if width > 2 and self.header[:1] == [""] and is_row_index(self.cells[1]):
            self.cells = self.cells.drop(columns=1)
        print(f"{path}: {len(self.cells)} rows, from line {self.cells.index[0]}", file=sys.stderr)

    @property
    def columns(self) -> list[int]:
        return [int(column) for column in self.cells.columns]

    def read_cells(self, text: str) -> pd.DataFrame:
        max_width = max(line.count(self.separator) for line in text.split("\n")) + 1
        try:
            cells = pd.read_csv(
                io.StringIO(text),
                sep=self.separator,
                names=range(1, max_width + 1),
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
        except pd.errors.ParserError as error:
            fail(f"{self.path}: {str(error).strip()}; check the quotation marks")
        line_counts = cells.map(lambda cell: cell.count("\n")).sum(axis=1) + 1
        return cells.map(str.strip).set_axis(line_counts.cumsum() - line_counts + 1)

    def drop_header(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Drop titles and the header. A first data row with an invalid value is kept."""
        for index, (line, *row) in enumerate(cells.itertuples()):
            is_value = [bool(VALUE_PATTERN.match(cell)) for cell in row]
            if not is_value[0] and row[0] and 2 * sum(map(bool, row)) <= len(row):
                continue  # a title
            if self.options.header is not None:
                is_header = self.options.header and not self.header
            elif is_default_header(row):
                # As data, `0` is a plausible first value, and `0,1` is if the next time is later.
                next_times = pd.to_numeric(cells[1].iloc[index + 1 : index + 2], errors="coerce")
                is_header = len(row) > 2 or (len(row) == 2 and not (next_times > 0).any())
                if not is_header and not self.header:
                    error_message = (
                        f"{self.separator.join(row)!r} is either data or a pandas header"
                    )
                    self.fail(line, f"{error_message}: pass --header or --no-header")
            elif not self.header and not re.search(r"\d", row[0]) and is_default_header(row[1:]):
                is_header = not is_value[0]  # the name of the index, then unnamed columns
            else:
                is_header = not any(is_value)
            if not is_header:
                return cells.iloc[index:]
            self.header = row
        return cells.iloc[:0]

    def parse_numbers(self, column: int) -> pd.Series[float]:
        """Parse a column. Without --decimal, every valid decimal mark must give the same values."""
        texts = self.cells[column]
        marks = self.options.decimal or ".,"
        parsed_values = {mark: convert_numbers(texts, mark) for mark in marks}
        valid_values = [values for values in parsed_values.values() if values.notna().all()]
        name = self.describe_column(column)
        if not valid_values:
            mark = min(marks, key=lambda mark: parsed_values[mark].isna().sum())
            line = texts.index[parsed_values[mark].isna()][0]
            if not texts[line]:
                self.fail(line, f"{name} is empty: add the value or delete the line")
            self.fail(line, f"{texts[line]!r} in {name} is not a number like 1234{mark}5")
        # A comma-separated file with a point in every value is standard CSV.
        is_standard = self.separator == "," and texts.str.contains(".", regex=False).all()
        if not valid_values[0].equals(valid_values[-1]) and not is_standard:
            line = texts.index[valid_values[0] != valid_values[-1]][0]
            choices = [f"--decimal {mark} for {parsed_values[mark][line]:g}" for mark in marks]
            self.fail(line, f"{texts[line]!r} in {name} is ambiguous: pass {' or '.join(choices)}")
        return valid_values[0]

    def describe_column(self, column: int) -> str:
        name = self.header[column - 1] if self.header else ""
        return f"column {column} ({name!r})" if name else f"column {column}"

    def fail(self, line: object, message: str) -> NoReturn:
        fail(f"{self.path}, line {line}: {message}")


def sniff_separator(text: str) -> str:
    """Run `csv.Sniffer` on the middle line with a digit, which is neither a title nor a footer."""
    lines = [line for line in text.split("\n") if re.search(r"\d", line)] or [""]
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", ","]  # beside a tab or a semicolon, a comma is a decimal mark
    try:
        return sniffer.sniff(lines[len(lines) // 2], "\t;,").delimiter
    except csv.Error:
        return ","  # one column


def is_default_header(row: list[str]) -> bool:
    """Whether `row` is 0, 1, 2, ..., which pandas writes for unnamed columns."""
    return row == [str(index) for index in range(len(row))]


def is_row_index(texts: pd.Series[str]) -> bool:
    """Whether `texts` are the row numbers that pandas (from 0) or R (from 1) writes."""
    return any(set(texts) == set(map(str, range(n, n + len(texts)))) for n in (0, 1))


def convert_numbers(texts: pd.Series[str], decimal: str) -> pd.Series[float]:
    """Convert to floats, with NaN for each text that is not a finite number with this mark."""
    # The `thousands` option of pandas ignores group sizes, and would read 1,5 as 15.
    thousands = "[ '’\u00a0\u202f" + ("," if decimal == "." else ".") + "]"
    integer = f"([0-9]*|[1-9][0-9]{{0,2}}({thousands}[0-9]{{3}})+)"
    texts = texts.str.replace("−", "-")
    is_valid = texts.str.fullmatch(f"[-+]?{integer}([{decimal}][0-9]*)?([eE][-+]?[0-9]+)?")
    texts = texts.str.replace(thousands, "", regex=True).str.replace(",", ".")
    is_finite = np.isfinite(pd.to_numeric(texts, errors="coerce"))
    return texts.where(is_valid & is_finite).astype(float)  # to_numeric rounds less exactly


def read_series(
    path: str,
    column: int | None = None,
    time_columns: Sequence[int] | None = None,
    date_format: str | None = None,
    options: FileOptions = DEFAULT_FILE_OPTIONS,
) -> list[float]:
    """Read the values, oldest first, from `time,value` rows, bare values or one column of many."""
    table = Table(path, options)
    columns, first_line = table.columns, table.cells.index[0]
    if column is None and len(columns) > 2:
        table.fail(first_line, f"{columns[-1]} columns: choose one with --column NUMBER")
    column = columns[-1] if column is None else column
    time_columns = [] if time_columns == [0] else time_columns
    for option, number in [
        ("--column", column),
        *(("--time-column", n) for n in time_columns or ()),
    ]:
        if number not in columns:
            fail(f"{path}: {option} must be from {columns[0]} to {columns[-1]}, not {number}")
    values = table.parse_numbers(column)
    if table.separator == "," and not (options.separator or table.header) and len(columns) == 2:
        is_integer = table.cells.map(lambda cell: cell.lstrip("-").isdecimal()).to_numpy().all()
        if is_integer and table.cells[1].astype(float).diff().nunique() > 1:
            table.fail(
                first_line,
                f"{','.join(table.cells.iloc[0])!r} is ambiguous: pass --separator , for unevenly "
                "spaced time,value rows or --separator ';' for values with a decimal comma",
            )
    return sort_by_time(table, values, column, time_columns, date_format).tolist()
