"""Reading files as spreadsheets and other programs save them."""

import gzip
import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia.cli import main
from tests.cli.helpers import CLEAN_CSV, LEVEL_MODEL, LEVELS, parse_csv

TABLE_VARIANTS = {
    "clean": CLEAN_CSV,
    "semicolons": CLEAN_CSV.replace(",", ";").replace(".", ","),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "line ends": CLEAN_CSV.replace("\n", "\r"),
    "title": 'Gauge readings, winter\n"Source: ""river"" office"\n\n' + CLEAN_CSV,
    "empty rows": CLEAN_CSV.replace("\n", "\n,\n\n"),
    "spaces and case": CLEAN_CSV.replace(",", " , ").replace("level", "LEVEL"),
    "not available": CLEAN_CSV.replace(",\n", ",#N/A\n"),
    "thousands": CLEAN_CSV.replace("1234.5", '"1,234.5"').replace("-2", "\N{MINUS SIGN}2"),
    "spare separators": CLEAN_CSV.replace("\n", ",,\n"),
    "day first": "level,day\n-2.25,1/2/2024\n1.5,30/1/2024\n1234.5,2/2/2024\n,31/1/2024\n",
}


@pytest.mark.parametrize("name", TABLE_VARIANTS)
def test_table_variant_matches_clean_table(run_command, name):
    Path("data.csv").write_bytes(
        TABLE_VARIANTS[name]
        if isinstance(TABLE_VARIANTS[name], bytes)
        else TABLE_VARIANTS[name].encode()
    )
    (row,) = json.loads(run_command("score levels.json data.csv --order day --json"))
    assert row["log_likelihood"] == pytest.approx(LEVEL_MODEL.log_likelihood(LEVELS), rel=1e-14)


def test_workbooks_parquet_one_column_and_standard_input(run_command, monkeypatch):
    frame = parse_csv(CLEAN_CSV).assign(day=lambda f: pd.to_datetime(f.day))
    frame.to_excel("data.xlsx", startrow=2)
    frame[::-1].to_parquet("data.parquet")
    Path("one.csv").write_text("Readings\n\nlevel\n1,5\n\n-2,25\n1234,5\n\n")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"1.5\nNA\n-2.25\n1234.5")))
    for arguments in (
        "data.xlsx --order day",
        "data.parquet --order day",
        "one.csv --blank-rows missing",
        "-",
    ):
        assert_allclose(
            parse_csv(run_command(f"score levels.json {arguments}")).log_likelihood,
            LEVEL_MODEL.log_likelihood(LEVELS),
        )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            CLEAN_CSV.replace("-2.25", "broken"),
            "",
            "line 4 of data.csv: column 'level' has 'broken'",
        ),
        ('note,level\n"two\nlines",1\nx,inf\n', "", "line 4 of data.csv"),
        (
            "day,level\n1/2/2024,1\n2/1/2024,2\n",
            "--order day",
            "line 2 of data.csv: column 'day' has '1/2/2024'",
        ),
        (
            "level\n1\n\n2\n",
            "",
            "line 3 of data.csv is empty, which in one column may or may not be a missing "
            "value: specify --blank-rows",
        ),
        ('day,level\n1,"1,234"\n', "", "--decimal"),
        ("day,level\n1,1\n2,2,5\n3,3\n4,4\n", "", "line 3 of data.csv has more cells"),
        ("day,height\n1,1\n", "", "no column named 'level'; its columns are 'day', 'height'"),
        ("level,Level\n1,1\n", "-c LEVEL", "several columns"),
        ("day,level\n", "", "no rows"),
        ("\n", "", "is empty"),
    ],
)
def test_invalid_table_reports_error_and_preserves_output_file(run_command, text, options, message):
    Path("data.csv").write_text(text)
    Path("out.csv").write_text("earlier")
    assert message in run_command(f"decode levels.json data.csv -o out.csv {options}", 1)
    assert Path("out.csv").read_text() == "earlier"


def test_sequence_name_variants_require_near_names(run_command):
    Path("data.csv").write_text(
        "site,level\ncaf\u00e9,1\ncafe\u0301,2\nCAF\u00c9,3\n", encoding="utf-8"
    )
    line = "score levels.json data.csv --sequence site"
    assert "line 4 of data.csv" in run_command(line, 1)
    assert parse_csv(run_command(f"{line} --near-names same")).steps.tolist() == [3]
    assert parse_csv(run_command(f"{line} --near-names apart")).steps.tolist() == [2, 1]


def test_fasta(run_command):
    bases = mk.Categorical([[0.45, 0.05, 0.05, 0.45], [0.05, 0.45, 0.45, 0.05]], symbols="ACGT")
    model = mk.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], bases, states=["at", "gc"])
    model.save("bases.json")
    Path("two.fa.gz").write_bytes(gzip.compress(b">one a>b\r\natNtat\r\n\r\nGCRGCC\r\n>two\nGG\n"))
    bed = [line.split("\t")[:4] for line in run_command("decode bases.json two.fa.gz").splitlines()]
    assert bed == [["one", "0", "6", "at"], ["one", "6", "12", "gc"], ["two", "0", "2", "gc"]]
    expected = model.log_likelihood([None if base == "-" else base for base in "AT-TATGC-GCC"])
    assert_allclose(
        parse_csv(run_command("score bases.json two.fa.gz")).log_likelihood[0], expected
    )
    run_command("sample bases.json --length 100 --sequences 2 --seed 0 -o sample.fa")
    assert parse_csv(run_command("score bases.json sample.fa")).steps.tolist() == [100, 100]
    Path("bad.fa").write_text(">one\nACGTACGTACGT7\n")
    assert "sequence 'one', step 12 is '7'" in run_command("score bases.json bad.fa", 1)


def test_workbook_merged_cells_errors_and_formulas(run_command):
    frame = parse_csv(CLEAN_CSV).assign(site=["a", "a", "b", "b"]).set_index(["site", "day"])
    frame.fillna(0).to_excel("merged.xlsx")
    scores = parse_csv(run_command("score levels.json merged.xlsx --sequence site")).log_likelihood
    assert_allclose(
        scores, LEVEL_MODEL.log_likelihood(mk.Sequences([1.5, 0, -2.25, 1234.5], [2, 2]))
    )
    for cell, message in ("#DIV/0!", "#DIV/0!"), ("=1+1", "no spreadsheet has calculated"):
        workbook = openpyxl.load_workbook("merged.xlsx")
        workbook.active["C4"] = cell
        workbook.save("invalid.xlsx")
        error = run_command("score levels.json invalid.xlsx", 1)
        assert "row 4" in error
        assert message in error


def test_near_names_in_text_and_model_symbols(run_command):
    Path("days.txt").write_text("\nsun Sun rain sun.\n")
    assert "line 2 of days.txt has 'Sun'" in run_command("chain days.txt --format words", 1)
    run_command("chain days.txt --format words --near-names same -o chain.json")
    assert mk.load("chain.json").states == ("rain", "sun")
    Path("later.csv").write_text("sky\nSUN\nrain\n")
    assert "the model has 'sun'" in run_command("score chain.json later.csv", 1)
    total = parse_csv(run_command("score chain.json later.csv --near-names same")).log_likelihood
    assert_allclose(total, np.log(0.75 * 0.5))


@pytest.mark.parametrize("command", ["chain", "chain --lags 2", "fit --states 1"])
@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("abb\nba\n", "--format letters"),
        ("a a > b > b\nb > a a\n", "--format words --separator '>'"),
        ("t1,t2,t3\na,b,b\nb,a,\n", "--wide"),
    ],
)
def test_model_remembers_its_format(run_command, command, text, options):
    Path("paths.txt").write_text(text)
    run_command(f"{command} paths.txt {options} -o model.json")
    assert parse_csv(run_command("score model.json paths.txt")).steps.tolist() == [3, 2]
    Path("long.csv").write_text("t,state\n1,b\n2,b\n")
    assert parse_csv(run_command("score model.json long.csv -c state")).steps.tolist() == [2]


def test_wide_model_does_not_assume_short_rows_are_sequences(run_command):
    Path("wide.csv").write_text("t1,t2,t3\na,b,b\nb,a,a\n")
    run_command("chain wide.csv --wide -o chain.json")
    run_command("sample chain.json --length 9 --seed 0 -o sample.csv")
    assert "--wide or --no-wide" in run_command("score chain.json sample.csv", 1)
    assert parse_csv(run_command("score chain.json sample.csv --no-wide")).steps.tolist() == [9]


def test_reading_is_reported_on_standard_error(capsys):
    assert main(["score", "levels.json", "data.csv"]) == 0
    assert "Read 4 rows of data.csv. Not data: line 1 (header)." in capsys.readouterr().err


def test_workbook_columns_pass_through_as_written(run_command):
    frame = pd.DataFrame(
        {"t": pd.date_range("2024-01-01 23:00", periods=2, freq="h"), "level": [1.5, 2]}
    )
    frame.to_excel("data.xlsx", index=False)
    lines = run_command("decode levels.json data.xlsx --order t").splitlines()[1:]
    assert [line.split(",")[:2] for line in lines] == [
        ["2024-01-01 23:00:00", "1.5"],
        ["2024-01-02 00:00:00", "2"],
    ]
