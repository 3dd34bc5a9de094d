"""The examples' reader of time series: separators, headers, numbers and dates."""

import importlib
from pathlib import Path

import pandas as pd
import pytest

VALUES = [1.5, -2, 30]


@pytest.fixture
def read_series(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    tables = importlib.import_module("tables")

    def read_text(text, *arguments, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(text.encode(options.get("encoding", "utf-8")))
        keywords = {"options": tables.FileOptions(**options)} if options else {}
        return tables.read_series(str(path), *arguments, **keywords)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "1.5\n-2\n30\n",
        '\ufeff"Date","Temp"\r\n"1981-01-01",1.5\r\n"1981-01-02",-2\r\n"1981-01-03",30',
        "Melbourne, daily\n\nDate;Temp\n31.01.1981;1,5\n;\n01.02.1981;-2\n02.02.1981;30\n\n",
        "month\tspots\t\n1749-11\t 1.5\t\n1749-12\t−2\t\n1750-01\t3e1\t\n",
        "01/31/1981,1.5\n02/01/1981,-2\n02/02/1981,30\n",
        "01/01/1981,1.5\n01/02/1981,-2\n01/03/1981,30\n",  # either reading gives this order
        "2024-10-27T02:30+02:00,1.5\n2024-10-27T02:00+01:00,-2\n2024-10-27T02:30+01:00,30\n",
        ",0\n0,1.5\n1,-2\n2,30\n",
        "0,1\n0,1.5\n1,-2\n2,30\n",
        "0,1\n1981-01,1.5\n1981-02,-2\n1981-03,30\n",
        "Date,0\n1981-01,1.5\n1981-02,-2\n1981-03,30\n",
        ",Date,Temp\n0,1981-03,30\n1,1981-02,-2\n2,1981-01,1.5\n",
        "t,x\n0,1.5\n1,-2\n2,30\n",
    ],
)
def test_file_variants_give_the_same_series(read_series, text):
    assert read_series(text) == VALUES


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S+00:00",
        "%Y-%m-%dT%H:%M:%S.%f",
        "%Y/%m/%d %I:%M %p",
        "%m/%d/%Y %I:%M %p",
        "%d/%m/%Y %H:%M",
        "%d.%m.%y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%B %d, %Y %I:%M %p",
    ],
)
def test_dates_are_read_oldest_first(read_series, date_format, step):
    times = pd.date_range("2023-12-30", periods=40, freq="11h").strftime(date_format)
    series = pd.Series(range(40), times).iloc[::step]
    assert read_series(series.to_csv(header=["value"])) == list(range(40))


def test_time_of_day_orders_an_ambiguous_date(read_series):
    text = "1/3/2024 1:00 PM,30\n1/3/2024 12:00 PM,-2\n1/3/2024 11:00 AM,1.5\n"
    assert read_series(text) == VALUES


@pytest.mark.parametrize(
    "text, column",
    [
        ("1749;01; 1.5;-1\n1749;02;-2;-1\n1750;01;30;-1\n", 3),
        ("id,date,x\n1,1981-03,30\n2,1981-02,-2\n3,1981-01,1.5\n", 3),
        ("x,date\n30,1981-03\n-2,1981-02\n1.5,1981-01\n", 1),
        ("2024-01-03,13:00,30\n2024-01-03,12:00,-2\n2024-01-03,9:00,1.5\n", 3),
    ],
)
def test_time_columns_are_found_among_several(read_series, text, column):
    assert read_series(text, column) == VALUES


@pytest.mark.parametrize(
    "cells, expected",
    [
        (["1.200", "950", "1.350,5"], [1200, 950, 1350.5]),
        (["1,200", "950", "1,350.5"], [1200, 950, 1350.5]),
        (["1.200", "950", "1.350.000"], [1200, 950, 1350000]),
        (["1 200", "1\u202f200", "1'350"], [1200, 1200, 1350]),
        (["1.200", "0.950", "1.350"], [1.2, 0.95, 1.35]),
        (["1,200", "9,5", "1e-100"], [1.2, 9.5, 1e-100]),
    ],
)
def test_the_column_determines_the_decimal_mark(read_series, cells, expected):
    assert read_series("".join(f"{t};{cell}\n" for t, cell in enumerate(cells, 1))) == expected


def test_three_decimals_in_standard_csv_are_not_ambiguous(read_series):
    assert read_series("1,1.200\n2,1.350\n") == read_series("1.200\n1.350\n") == [1.2, 1.35]


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "no rows of numbers"),
        ('1,2\n2,"3\n', "check the quotation marks"),
        ("t,x\n1981-01,\n1981-02,2\n1981-03,3\n", r"line 2: column 2 \('x'\) is empty"),
        ('t,"x\ny"\n1981-01,NA\n1981-02,2\n', "line 3: 'NA' in column 2 .* not a number"),
        ("1,5\n2,nan\n3,7\n", "line 2: 'nan'"),
        ("x\nNaN\n2\n", "line 2: 'NaN'"),
        ('x\n1\n""\n2\n', "line 3: 'NaN'"),
        ("1,5\n2,1e999\n3,7\n", "line 2: '1e999'"),
        ("1;1.200\n2;950\n3;1.350\n", "line 1: '1.200' .* --decimal . for 1.2 or .* , for 1200"),
        ("1\t1.200\n2\t1.350\n", "line 1: '1.200' .* ambiguous"),
        ("950\n1.350\n", "line 2: '1.350' .* ambiguous"),
        ("1;900\n2;1,234\n", "line 2: '1,234' .* ambiguous"),
        ("1;9,5\n2;2,5\n3;1.23\n", "line 3: '1.23' in column 2 is not a number like 1234,5"),
        ("Total\n10,5\n12,25\n17,5\n", "line 2: '10,5' is ambiguous: pass --separator"),
        ("1,900\n2,1,234\n3,800\n", "line 2: 3 columns"),
        ("1,2,3\n2,3,4\n", "line 1: 3 columns: choose one with --column"),
        ("0\n1.5\n-2\n", "line 1: '0' is either .* --header or --no-header"),
        ("Date,2024\n1981-01,1\n1981-02,2\n", "line 1: 'Date' .* not a time .*--header"),
        ("1981-01,1\n1981-03,2\n1981-02,2\n", "line 3: '1981-02' in column 1 is out of order"),
        ("1981-03,1\n1981-03,2\n", "line 2: '1981-03' in column 1 repeats"),
        ("1981-01,1\n1981-02,2\nTotal,3\n", "line 3: 'Total' in column 1 is not a time"),
        ("Day,x\nMonday,1\nTuesday,2\n", r"line 2: 'Monday' in column 1 \('Day'\) is not a time"),
        ("Dec-23,1\nJan-24,2\n", "line 1: 'Dec-23' .* --date-format"),
        ("01/02/2024,1\n02/01/2024,2\n", "line 1: '01/02/2024' .* ambiguous.* --date-format"),
        ("20,7.5\n17,9\n18,8\n", "line 2: '17' in column 1 is out of order"),
    ],
)
def test_invalid_or_ambiguous_series_is_an_error(read_series, text, message):
    with pytest.raises(SystemExit, match=message) as error:
        read_series(text)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "text, arguments, message",
    [
        ("1,2,3\n2,3,4\n", [5], "--column must be from 1 to 3, not 5"),
        ("1,2,3\n2,3,4\n", [3, [4]], "--time-column must be from 1 to 3, not 4"),
        ("1,2,3\n2,3,4\n", [3, [1], "%Q"], "invalid --date-format '%Q'"),
        ("1981-01,1,5\n1981-01,2,6\n", [3], "line 2: '1981-01' in column 1 repeats"),
        ("1,3. Januar 2024,5\n2,2. Januar 2024,6\n", [3], "in column 2 is not a time"),
    ],
)
def test_invalid_column_is_an_error(read_series, text, arguments, message):
    with pytest.raises(SystemExit, match=message):
        read_series(text, *arguments)


def test_options_resolve_each_ambiguity(read_series):
    assert read_series("1;1.200\n2;950\n", decimal=",") == [1200, 950]
    assert read_series("1;1.200\n2;950\n", decimal=".") == [1.2, 950]
    assert read_series("10,5\n12,25\n17,5\n", separator=";") == [10.5, 12.25, 17.5]
    assert read_series("10,5\n12,25\n17,5\n", separator=",") == [5, 25, 5]
    assert read_series("0\n1\n", header=True) == [1]
    assert read_series("0\n1\n", header=False) == [0, 1]
    assert read_series("\ufeff°C\n1\n", encoding="utf-16-le") == [1]
    assert read_series("Monday,1\nTuesday,2\n", None, [0]) == [1, 2]
    assert read_series("01/02/2024,1\n02/01/2024,2\n", None, None, "%m/%d/%Y") == [1, 2]
    assert read_series("01/02/2024,1\n02/01/2024,2\n", None, None, "%d/%m/%Y") == [2, 1]
    assert read_series("12,2023,1\n1,2024,2\n", 3, [2, 1]) == [1, 2]
