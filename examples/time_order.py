"""Parsing of a table's time columns with pandas, to put a time series in chronological order."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
from common import fail

if TYPE_CHECKING:
    from tables import Table

OPTIONS_HINT = "see --date-format and --time-column (0 keeps the file's order)"
# A cell with a year, as in "3. Januar 2024" or "Jan-24", is a date even if pandas can't parse it.
YEAR_PATTERN = r"\b(?:1\d|20)\d\d\b|^\w{3}-\d\d$"


def sort_by_time(
    table: Table,
    values: pd.Series[float],
    value_column: int,
    time_columns: Sequence[int] | None,
    date_format: str | None,
) -> pd.Series[float]:
    """Return `values`, reversed if the dates descend. Any other order is an error."""
    if time_columns is None:
        time_columns = find_time_columns(table.cells.drop(columns=value_column), value_column)
    if not time_columns:
        return values
    name = " and ".join(map(table.describe_column, time_columns))
    texts = table.cells[list(time_columns)].agg(" ".join, axis=1)
    formats = [date_format] + [None] * (len(time_columns) - 1)
    parsed_times = [parse_times(table, *pair) for pair in zip(time_columns, formats)]
    ranks = [rank_rows(times) for times in itertools.product(*parsed_times)]
    if not ranks[0].equals(ranks[-1]):
        line = texts.index[parsed_times[0][0] != parsed_times[0][-1]][0]
        table.fail(
            line,
            f"{texts[line]!r} in {name} is ambiguous, and the order of the rows depends on it: "
            "pass --date-format, such as %d/%m/%Y or %m/%d/%Y",
        )
    differences = ranks[0].diff().iloc[1:]
    # Descending numbers can be years or ages, so only dates are reversed.
    is_reversed = parsed_times[0][0].dtype.kind == "M" and differences.lt(0).mean() > 0.5
    for line in differences.index[differences >= 0 if is_reversed else differences <= 0]:
        error_message = "repeats the previous time" if differences[line] == 0 else "is out of order"
        hint = f"keep one row per time, oldest first, or {OPTIONS_HINT}"
        table.fail(line, f"{texts[line]!r} in {name} {error_message}: {hint}")
    if is_reversed:
        print(f"{table.path}: {name} is newest first, so the rows are reversed", file=sys.stderr)
    return values.iloc[::-1] if is_reversed else values


def find_time_columns(cells: pd.DataFrame, value_column: int) -> list[int]:
    """Select the first date column, or else the first column, and those that subdivide it."""
    first_row = cells.iloc[0].astype(str)
    is_number = convert_numeric_times(first_row).notna()
    is_date = ~is_number & (convert_dates(first_row).notna() | first_row.str.contains(YEAR_PATTERN))
    columns = [int(column) for column in cells.columns]
    date_columns = [column for column in columns if is_date[column]]
    selected_columns = (date_columns or [column for column in columns if column < value_column])[:1]
    # A year is followed by a month, and a date by a time of day.
    while selected_columns and cells.duplicated(selected_columns, keep=False).mean() > 0.5:
        column = selected_columns[-1] + 1
        if (
            column not in cells
            or not (is_date if is_date[selected_columns[0]] else is_number)[column]
        ):
            break
        selected_columns.append(column)
    return selected_columns


def parse_times(table: Table, column: int, date_format: str | None) -> list[pd.Series[Any]]:
    """Parse a column of numbers or dates: twice if both day-first and month-first are valid."""
    texts = table.cells[column]
    parsed_times: list[pd.Series[Any]]
    if date_format is not None:
        try:
            parsed_times = [pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)]
        except ValueError as error:
            fail(f"invalid --date-format {date_format!r}: {error}")
    elif (numbers := convert_numeric_times(texts)).notna().mean() > 0.5:
        parsed_times = [numbers]
    else:
        # pandas treats `dayfirst` as a preference for each value, so decide for the whole column.
        fields = texts.str.extract(r"(?:^|[^\d:/.-])(\d\d?)[-/. ]+(\d\d?)[-/. ]").astype(float)
        is_day_first, is_month_first = (fields > 12).any().tolist()
        if is_day_first == is_month_first and fields[0].notna().any():
            parsed_times = [convert_dates(texts), convert_dates(texts, dayfirst=True)]
        else:
            parsed_times = [convert_dates(texts, dayfirst=is_day_first)]
    for times in parsed_times:
        for line in texts.index[times.isna()]:
            error_message = f"{texts[line]!r} in {table.describe_column(column)} is not a time"
            if line == texts.index[0] and not table.header:
                error_message += " (pass --header if this line is a header)"
            table.fail(line, f"{error_message}: correct it, or {OPTIONS_HINT}")
    return parsed_times


def convert_numeric_times(texts: pd.Series[str]) -> pd.Series[float]:
    return pd.to_numeric(texts.str.replace(",", "."), errors="coerce")


def convert_dates(texts: pd.Series[str], dayfirst: bool = False) -> pd.Series[pd.Timestamp]:
    dates = pd.to_datetime(texts, format="mixed", dayfirst=dayfirst, errors="coerce", utc=True)
    return dates.where(dates.dt.year >= 1000)  # pandas reads "Jan-24" as 24 January of year 1


def rank_rows(times: Sequence[pd.Series[Any]]) -> pd.Series[int]:
    """Rank the rows by these columns, most significant first. Equal rows have equal ranks."""
    return times[0].groupby(list(times)).ngroup()
