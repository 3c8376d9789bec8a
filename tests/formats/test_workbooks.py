"""Workbooks and Parquet files, whose cells have types."""

import datetime

import openpyxl
import pandas as pd
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from markovia.formats.columns import infer_column_type


@pytest.fixture
def read_rows(read_file):
    def read_rows(rows, *columns, merged_ranges=(), **options):
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        for cell_range in merged_ranges:
            workbook.active.merge_cells(cell_range)
        workbook.save("data.xlsx")
        return read_file(None, *columns, name="data.xlsx", **options)

    return read_rows


@pytest.mark.parametrize(
    "times",
    [
        [datetime.datetime(2024, 1, 1, 23) + datetime.timedelta(hours=hour) for hour in range(3)],
        [datetime.time(0, 0), datetime.time(9, 30), datetime.time(10, 15)],
        [datetime.date(2024, 1, 2), "13/01/2024", datetime.datetime(2024, 2, 1, 6)],
        [datetime.timedelta(hours=hours) for hours in (9, 30, 100)],
    ],
    ids=["midnight", "times of day", "some text", "durations"],
)
def test_typed_times_order_rows(read_rows, times):
    loaded = read_rows([["t", "v"], *([times[i], i] for i in (1, 0, 2))], "v", order="t")
    assert loaded.sequences.values.tolist() == [0, 1, 2]


def test_decimal_comma_applies_only_to_text(read_rows):
    loaded = read_rows([["v"], [1.125], ["2,5"], [1e-20], [8.375]], decimal=",")
    assert_array_equal(loaded.sequences.values, [1.125, 2.5, 1e-20, 8.375])
    assert infer_column_type(loaded.table, "v").to_list() == [1.125, 2.5, 1e-20, 8.375]
    wide = read_rows([["a", "b"], [1.125, "2,5"], [1.375, 3]], decimal=",", wide=True)
    assert_array_equal(wide.sequences.values, [1.125, 2.5, 1.375, 3])


def test_merged_headers(read_rows):
    rows = [["t", "v"], [None, None], [1, 1.5], [2, 8.5]]
    assert read_rows(rows, "v", merged_ranges=["A1:A2", "B1:B2"]).sequences.values.tolist() == [
        1.5,
        8.5,
    ]
    rows = [
        ["t", "North", None, "South", None],
        [None, "rain", "sun", "rain", "sun"],
        [1, 2, 3, 4, 5],
    ]
    loaded = read_rows(rows, "South rain", order="t", merged_ranges=["A1:A2", "B1:C1", "D1:E1"])
    assert loaded.sequences.values.tolist() == [4]


@pytest.mark.parametrize(
    ("rows", "cell"),
    [
        ([["v"], [5], [6], ["=A2+A3"]], "A4"),
        ([["v", "w"], [5, "=A2"]], "B2"),
        ([["=1"], ["v"], [5]], "A1"),
    ],
)
def test_formula_with_no_value_is_refused(read_rows, rows, cell):
    with pytest.raises(ValueError, match=f"cell {cell}, .* formula"):
        read_rows(rows, "v")


def test_formula_with_placeholder_is_refused(read_file):
    def read_formula(**options):
        with xlsxwriter.Workbook("data.xlsx") as workbook:
            workbook.add_worksheet("notes").write_formula("A1", "=1+1")
            sheet = workbook.add_worksheet("data")
            sheet.write_column("A1", ["v", 5])
            sheet.write_formula("A3", "=A2+1", **options)
        return read_file(None, "v", name="data.xlsx").sequences.values.tolist()

    assert read_formula(value=6) == [5, 6]
    with pytest.raises(ValueError, match=r"cell A3, .* formula"):
        read_formula()


def test_distant_cell_is_refused(read_file):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save("data.xlsx")
    with pytest.raises(ValueError, match="extends to XFD1048576"):
        read_file(None, name="data.xlsx")


@pytest.mark.parametrize("values", [[[1.0], [2.0]], [{"a": 1}, {"a": 2}], [b"a", b"\xff"]])
@pytest.mark.parametrize("role", ["columns", "sequence", "order"])
def test_nested_parquet_column_is_refused(read_file, values, role):
    pd.DataFrame({"samples": values, "v": [1.0, 2.0]}).to_parquet("data.parquet")
    columns, options = ("samples", {}) if role == "columns" else ("v", {role: "samples"})
    with pytest.raises(ValueError, match=r"column 'samples' .* must hold"):
        read_file(None, columns, name="data.parquet", **options)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.10", "1.1", "1e5", "none"], None),
        (["1.10", "1.2"], None),
        (["007", "12"], None),
        (["1234567890123456789", "1"], None),
        (["1.10", "2.25", "NA"], [1.1, 2.25, None]),
        (["1", "-2.5", "1e-05"], [1, -2.5, 1e-05]),
        (["3", ""], [3, None]),
    ],
)
def test_other_column_becomes_numbers_only_without_loss(read_file, cells, expected):
    table = read_file("code,v\n" + "".join(f"{cell},1\n" for cell in cells), "v").table
    assert infer_column_type(table, "code").to_list() == (expected or cells)
