"""The order of rows."""

import numpy as np
import pandas as pd
import pytest

ASCENDING = {
    "two-digit years": ["1-Jan-68", "1-Jan-69", "1-Jan-70", "1-Jan-71"],
    "century": ["31/12/98", "31/12/99", "13/01/00", "13/01/01"],
    "seventy years": ["Jan-50", "Jan-75", "Jan-99", "Jan-20"],
    "month first": ["1/30/24", "1/31/24", "2/1/24", "2/2/24"],
    "times of day": ["9:30", "10:30", "11:00", "13:00"],
    "half days": ["12:30 AM", "9:05 am", "12:15 PM", "12:20 PM"],
    "elapsed times": ["9:59:59.5", "23:00:00", "36:00:00", "100:00:00"],
    "quarters": ["Q3 2023", "Q4 2023", "2024Q1", "2024-Q2"],
    "months": ["2020M09", "2020M10", "2021m1", "2021m2"],
    "weeks": ["2020-W06", "2020-W52", "2021-W01", "2021-W10"],
    "year first": ["2020 JUN", "2020 JUL", "2020 AUG", "2021 JAN"],
    "compact dates": [20111230, 20111231, 20120101, 20120102],
    "compact months": [201111, 201112, 201201, 201202],
    "decimal years": [2023.5, 2023.9, 2024.1, 2024.2],
    "offsets": [
        "2024-10-27T02:30+02:00",
        "2024-10-27T02:10+01:00",
        "2024-10-27T03:00+01:00",
        "2024-10-27T04:00+01:00",
    ],
}
AMBIGUOUS = {
    "%y-%m-%d": ["23-12-30", "23-12-31", "24-01-01", "24-01-02"],
    "%m.%Y": ["11.2023", "12.2023", "01.2024", "02.2024"],
    "%Y.%m": ["2023.8", "2023.9", "2023.10", "2023.11"],
    "%d%m%Y": ["30012024", "31012024", "1022024", "02022024"],
    "%d%m%y": ["300124", "310124", "010224", "020224"],
    "%d/%m/%Y": ["11/01/2024", "12/01/2024", "01/02/2024", "02/02/2024"],
}


def format_table(times, rows=(0, 1, 2, 3)):
    return pd.DataFrame({"t": times, "v": range(len(times))}).iloc[list(rows)].to_csv(index=False)


@pytest.mark.parametrize("rows", [(0, 1, 2, 3), (3, 2, 1, 0), (1, 0, 3, 2)])
@pytest.mark.parametrize("name", ASCENDING)
def test_rows_are_sorted(read_file, name, rows):
    loaded = read_file(format_table(ASCENDING[name], rows), "v", order="t")
    assert loaded.sequences.values.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("date_format", AMBIGUOUS)
def test_ambiguous_dates_require_a_format(read_file, date_format):
    text = format_table(AMBIGUOUS[date_format])
    with pytest.raises(ValueError, match=r"line \d .* --date-format"):
        read_file(text, "v", order="t")
    assert read_file(text, "v", order="t", date_format=date_format).sequences.values.tolist() == [
        0,
        1,
        2,
        3,
    ]


def test_numbers_that_resemble_dates(read_file):
    loaded = read_file(format_table(AMBIGUOUS["%m.%Y"]), "v", order="t", date_format="number")
    assert loaded.sequences.values.tolist() == [2, 3, 0, 1]


@pytest.mark.parametrize("rows", [(0, 1, 2, 3), (3, 2, 1, 0)])
def test_times_that_pass_midnight_are_refused(read_file, rows):
    with pytest.raises(ValueError, match=r"line 4 .* another day"):
        read_file(format_table(["22:00", "23:00", "00:00", "01:00"], rows), "v", order="t")


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("traded", ["2024-01-01", "2024-01-02", "2024-01-02", "2024-01-03"]),
        ("traded", ["Jan 30, 2024", "Jan 31, 2024", "Feb 1, 2024", "Feb 2, 2024"]),
        ("Datum", ["30.01.2024", "31.01.2024", "01.02.2024", "02.02.2024"]),
        ("TIME_PERIOD", ["2020M01", "2020M02", "2020M03", "2020M04"]),
        ("timestamp_ms", [1700000000000, 1700000000250, 1700000003000, 1700000009000]),
        ("t", [1, 2, 3, 4]),
        ("Fiscal Year", [1999, 2000, 2001, 2002]),
    ],
)
def test_newest_first_rows_are_reversed(read_file, name, times):
    loaded = read_file(format_table(times, (3, 2, 1, 0)).replace("t,", f"{name},", 1), "v")
    assert loaded.sequences.values.tolist() == [0, 1, 2, 3]
    assert "newest first" in loaded.notes[1]


@pytest.mark.parametrize(
    "text",
    [
        "stock,v\n9,0\n8,1\n7,2\n",
        "born,seen,v\n1990-01-01,2024-01-01,0\n1980-01-01,2024-01-02,1\n1970-01-01,2024-01-03,2\n",
        "month,v\n12,0\n12,1\n1,2\n",
        "lap,time,v\n1,62.1,0\n2,61.4,1\n3,60.2,2\n",
        "t,v\n3,0\n1,1\n2,2\n",
    ],
)
def test_other_rows_keep_their_order(read_file, text):
    assert read_file(text, "v").sequences.values.tolist() == [0, 1, 2]


def test_partly_descending_rows_are_sorted(read_file):
    days = [f"2024-01-0{day}" for day in range(1, 7)]
    assert read_file(format_table(days, (5, 4, 2, 3, 1, 0)), "v").sequences.values.tolist() == [
        *range(6)
    ]
    text = "id,day,v\na,2024-01-01,0\na,2024-01-02,1\nb,2024-01-02,3\nb,2024-01-01,2\n"
    assert read_file(text, "v", sequence="id").sequences.values.tolist() == [0, 1, 2, 3]


def test_descending_years_in_an_unknown_format_are_refused(read_file):
    with pytest.raises(ValueError, match=r"line \d .* --date-format"):
        read_file("year,v\n2023/24,1\n2022/23,2\n2021/22,3\n", "v")


def test_tied_times_keep_the_order_of_their_sequence(read_file):
    text = "id,t,v\na,1,0\nb,9,5\na,1,1\nb,4,4\na,6,2\nb,4,3\n"
    sequences = read_file(text, "v", sequence="id", order="t").sequences
    assert np.array_equal(list(sequences), [[0, 1, 2], [3, 4, 5]])
    with pytest.raises(ValueError, match=r"line 2 .* line 4 .* --sequence"):
        read_file(text, "v", order="t")
