"""Headers, comments, footers and quotes in delimited text."""

import csv
import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from markovia.formats import source

NAN = np.nan
PRICES = "2024-01-02,1.5,100\n2024-01-03,2.5,200\n"
TABLES = {
    "comment with separator": "t,v\n1,1.5\n# sensor swapped, 2024\n3,2.5\n",
    "disabled row": "t,v\n1,1.5\n#2,999\n3,2.5\n",
    "disabled row that is replaced": "t,v\n1,1.5\n#2,999\n2,2.5\n",
    "disabled row with a space": "t,v\n1,1.5\n# 7,999\n3,2.5\n",
    "disabled row with a date": "t,v\n2024-01-01,1.5\n#2024-01-09,999\n2024-01-03,2.5\n",
    "disabled row of text": "site,v\nA,1.5\n#A,999\nB,2.5\n",
    "comment in one column": "v\n1.5\n# moved\n2.5\n",
    "comment with quote": '"t","v"\n1,1.5\n# a 5" pipe, "open\n2,2.5\n',
    "comment that names the column": "# v\nt,v\n1,1.5\n2,2.5\n",
    "identifiers with #": "ticket,v\n#1,1.5\n#3,2.5\n",
    "error value first": "t,v\n#N/A,1.5\n2,2.5\n",
    "commented header": "# t,v\n1,1.5\n2,2.5\n",
    "R row names": '"date","v"\n"1","2020-03-01 10:01:00",1.5\n"2","2020-03-01 10:02:00",2.5\n',
    "R defaults": '"site name" "v"\n"1" "a b" 1.5\n"2" "c" 2.5\n',
    "R with tabs": "t\tv\n1\t7\t1.5\n2\t8\t2.5\n",
    "unit row": "t,v\nUTC,degC\n1,1.5\n2,2.5\n",
    "unit in one column": "v\n(mm)\n1.5\n2.5\n",
    "field widths": "# USGS\nday\tv\n20d\t14n\n2024-01-01\t1.5\n2024-01-02\t2.5\n",
    "price levels": "Price,v,Volume\nTicker,XYZ,XYZ\nDate,,\n" + PRICES,
    "metadata": "Station,123\nUnit,mm\n\nname,v\na,1.5\nb,2.5\n",
    "title with quote": 'Gauge, 5" pipe\n"t","v"\n1,1.5\n2,2.5\n',
    "titles with commas": "Gauge, north\nWinter, 2024\nt;v\n1;1,5\n2;2,5\n",
    "separator hint": "sep=;\nt;v\n1;1,5\n2;2,5\n",
    "rule and end marker": "t,v\n---,---\n1,1.5\n2,2.5\nEND\n",
    "full-width digits": "t,v\n1,\uff11\uff0e\uff15\n2,2.5\n",
    "total with no label": "date,v\n2024-01-01,1.5\n2024-01-02,2.5\n,4\n",
    "any label among years": "year,v\n2019,1.5\n2020,2.5\nGesamt,4\nSD,0.7\n",
    "label after the values": "v,date\n1.5,2024-01-01\n2.5,2024-01-02\n4.0,Total\n",
    "count set apart": "site,v\na,1.5\nb,2.5\n\nCount,2\n",
    "legend": "t,v\n1,1.5\n2,2.5\n\nSpecial value\n:,not available\n",
    "# after an empty cell": "t\ttag\tv\n1\ta\t1.5\n\t#7\t2.5\n",
    "concatenated": "t,v\n1,1.5\nt,v\n2,2.5\n",
    "total and source": "t,v\na,1.5\nb,2.5\nTotal,4\n\nSource: survey, 2024\n",
    "total in second column": "id,t,v\n1,a,1.5\n2,b,2.5\n,Total,4\n",
    "padded note": "t,v\n1,1.5\n2,2.5\n,\nAll values are provisional,\n",
    "note below text": "site,v\nNew York,1.5\nLos Angeles,2.5\nExported by the office\n",
    "note below one column": "v\n1.5\n2.5\n\nSource: survey\n",
    "inch marks": 'v,note\n1.5,5" pipe\n2.5,7" pipe\n',
    "spaces around quotes": 'note, v\n "a, b" , 1.5\n"c ""d"", e",  "2.5"\n',
    "quoted line breaks": 'note,v\n"a\n\n# b\n#c",1.5\n"d\n",2.5\n',
    "bars in cells": "tags,v\na|b,1.5\nc|d,2.5\n",
}


@pytest.mark.parametrize("name", TABLES)
def test_table_has_two_observations(read_file, name):
    assert_array_equal(read_file(TABLES[name], "v").sequences.values, [1.5, 2.5])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.5\n2.5\n", [1.5, 2.5]),
        ("NA\n1.5\n", [NAN, 1.5]),
        ("Gauge readings\n\nlevel\n1.5\n2.5\n", [1.5, 2.5]),
        ("# level\n1.5\n2.5\n", [1.5, 2.5]),
        (",0\n0,1.5\n1,2.5\n", [1.5, 2.5]),
        ('"","x"\n"1",1.5\n"2",2.5\n', [1.5, 2.5]),
        ("rain\nsun\nrain\n", ["rain", "sun", "rain"]),
        ("sky\nsun\nrain\nsun\n", ["sun", "rain", "sun"]),
        ("Weather log\n\nsky\nsun\nsun\n", ["sun", "sun"]),
        ("light rain\nsun\nlight rain\n", ["light rain", "sun", "light rain"]),
        ("page\nhome\ncart\n404\n", ["home", "cart", "404"]),
        ("page\n404\nhome\ncart\n", ["404", "home", "cart"]),
        (
            "page\nhome page\nmy cart\nhome page\n404\n",
            ["home page", "my cart", "home page", "404"],
        ),
        ("s\na\n#\na\n#\nb\n", ["a", "#", "a", "#", "b"]),
        ("tag\n#ai\n#ml\n#ai\n", ["#ai", "#ml", "#ai"]),
        ("step\ncart\ntotal\ncart\ntotal\n", ["cart", "total", "cart", "total"]),
    ],
)
def test_header_is_found_without_names(read_file, text, expected):
    assert_array_equal(read_file(text).sequences.values, expected)


def test_header_option_overrides_detection(read_file):
    assert read_file("fog\nsun\nsun\n", header=0).sequences.values.tolist() == ["fog", "sun", "sun"]
    assert read_file("x\n2024\n1\n2\n", header=2).sequences.columns == ("2024",)
    with pytest.raises(ValueError, match="--header is 9"):
        read_file("v\n1\n", header=9)


@pytest.mark.parametrize("levels", [["Price", "Ticker"], ["Ticker", "Price"]])
def test_column_levels_are_joined(read_file, levels):
    names = {"Price": ["Close", "Open"], "Ticker": ["AAA", "BBB"]}
    columns = pd.MultiIndex.from_product([names[level] for level in levels], names=levels)
    frame = pd.DataFrame(
        np.arange(12.0).reshape(3, 4), pd.date_range("2024", periods=3, name="Date"), columns
    )
    name = " ".join(columns[1])
    loaded = read_file(frame.to_csv(), name, order="Date")
    assert loaded.table.frame.columns == ["Date", *map(" ".join, columns)]
    assert_array_equal(loaded.sequences.values, [1, 5, 9])


def test_one_field_of_several_tickers(read_file):
    text = "Price,Close,Close\nTicker,AAA,BBB\nDate,,\n" + PRICES
    for name in "Close BBB", "BBB":
        assert_array_equal(read_file(text, name).sequences.values, [100, 200])


def test_last_symbol_is_not_a_summary(read_file):
    text = "level,t\nlow,1\nhigh,2\nlow,3\naverage,4\n"
    assert len(read_file(text, "level").sequences.values) == 4


def test_group_names_span_their_columns(read_file):
    loaded = read_file(",North,,South,\nt,rain,sun,rain,sun\n1,2,3,4,5\n", "South sun")
    assert loaded.table.frame.columns == ["t", "North rain", "North sun", "South rain", "South sun"]


def test_note_accounts_for_every_line(read_file):
    text = "Gauge readings\n\nt,v\n1,1\n# moved\n\n2,2\n3,\nTotal,3\nSource: survey\n"
    expected = "lines 1-2 (preamble); line 3 (header); line 5 (comment); line 6 (empty); "
    expected += "lines 9-10 (footer)"
    assert read_file(text, "v").notes == (f"Read 3 rows of data.txt. Not data: {expected}.",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('v,note\n1,ok\n1,"check\n' + "1,ok\n" * 98, "line 3 .* never closed"),
        ('v,note\n1,"a\n1,ok\n1,"b\n2,ok\n', "line 2 .* never closed"),
        ('v,note\n1,ok\n#2,"a\n3,ok\n4,"b\n5,ok\n', "line 3 .* never closed"),
        ('v,note\n1,"a"\n2,5" pipe\n', "line 3 .* quote inside a cell"),
        ('note,v\n"a\nb",1\nc,2,3\n', "line 4 .* more cells"),
        ("t,v\n1,1,5\n2,2,5\n", "line 2 .* more cells"),
        ("t,v\n" + "1,1\n" * 999 + "2,2,,5\n", "line 1001 .* more cells"),
        ("id,v\n1,1\n#7,5\n3,2\n", "line 3 .* may be a comment .* delete the #"),
        ("id,v\n1,1\n2,2\n#3,5\n", "line 4 .* may be a comment"),
        ("id,v\n1,1\n#A2,5\n3,2\n", "line 3 .* may be a comment"),
        ("id,v\n#1,5\n2,1\n3,2\n", "line 2 .* may be a comment"),
        ("t,v\n1,1\nSensor replaced\n2,2\n", "line 3 .* text between the rows"),
        ("t,v\n1,1\nSubtotal,1\n2,2\n3,3\n", "line 3 .* text between the rows"),
        ("site,t,v\nA,1,1\nA Total,,1\nB,2,2\nB,3,3\n", "line 3 .* text between the rows"),
        ("brand,v\na,40\nb,35\na,42\nTotal,38\n", "line 5 .* no sum"),
        ("v\n1\n2\nsensor error\n", "line 4 .* 'sensor error'"),
        ("CLUSTAL W\n\ns1  ACGT\n", "convert it to FASTA"),
        ("v\nbroken\n1\n2\n", "line 2 .* 'broken'"),
        ("v\n1\n2\nbroken\n", "line 4 .* 'broken'"),
        ("t,v\n1,broken\n2,2\n3,3\n", "line 2 .* 'broken'"),
    ],
)
def test_unaccounted_line_is_refused(read_file, text, message):
    with pytest.raises(ValueError, match=message):
        read_file(text, "v", types=["numbers"])


def test_na_among_symbols(read_file):
    def read_symbols(text, **options):
        return read_file(text, "sky", **options).sequences.values.tolist()

    text = "day,sky\n1,a\n2,NA\n3,b\n"
    with pytest.raises(ValueError, match=r"line 3 .* --na missing or --na symbol"):
        read_symbols(text)
    assert (
        read_symbols(text, na="missing")
        == read_symbols(text, types=[("a", "b")])
        == ["a", None, "b"]
    )
    assert (
        read_symbols(text, na="symbol")
        == read_symbols(text, types=[("a", "b", "NA")])
        == ["a", "NA", "b"]
    )
    assert read_symbols('"day","sky"\n1,"a"\n2,NA\n3,"b"\n') == ["a", None, "b"]


def test_gzip_expansion_is_limited(read_file, monkeypatch):
    monkeypatch.setattr(source, "UNCHECKED_SIZE", 1 << 16)
    bases = np.random.default_rng(0).choice(np.frombuffer(b"ACGT", "S1"), 1 << 20).tobytes()
    assert len(read_file(gzip.compress(b">one\n" + bases)).sequences.values) == 1 << 20
    with pytest.raises(ValueError, match="more than 100 times"):
        read_file(gzip.compress(b"1\n" * (1 << 20)))


def test_mostly_absent_cells_are_limited(read_file):
    with pytest.raises(ValueError, match="absent cells"):
        read_file(",".join(f"c{i}" for i in range(20_000)) + "\n" + "1,2\n" * 20_000)


def write_random_table(rng, rows):
    """`rows` in a random dialect, with random lines that are not data."""

    def choose_option(*options):
        return options[rng.integers(len(options))]

    separator, newline = choose_option(*",;\t|"), choose_option("\n", "\r\n", "\r")
    quoting = choose_option(csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    decimal, missing = (
        choose_option(".", ",") if separator == ";" else ".",
        choose_option("", "NA", "#N/A"),
    )
    order, trailing = rng.permutation(len(rows[0])), [""] * choose_option(0, 0, 2)

    def format_row(row):
        cells = [
            missing if c != c else repr(c).replace(".", decimal) if isinstance(c, float) else c
            for c in row
        ]
        writer = csv.writer(file := io.StringIO(), delimiter=separator, quoting=quoting)
        writer.writerow([cells[i] for i in order] + trailing)
        return file.getvalue().removesuffix("\r\n")

    extras = "", separator * 3, "# checked, twice; 2024", '# a 5" gauge', "#", "## 1,2,3,4"
    titles = (
        "Gauge readings, winter",
        "Exported 2024-05-01",
        'The "north" site; v2',
        "2024",
        *extras,
    )
    lines = [choose_option(*titles) for _ in range(rng.integers(4))]
    for row in rows:
        lines += [format_row(row)] + [choose_option(*extras)] * (rng.random() < 0.15)
    lines += choose_option([], [], ["", "Source: survey, 2024"], ["Notes: provisional", ""])
    content = newline.join(lines).encode(choose_option("utf-8", "utf-8-sig", "utf-16"))
    return gzip.compress(content) if rng.random() < 0.2 else content


@pytest.mark.parametrize("seed", range(4))
def test_random_dialects_give_the_same_observations(read_file, seed):
    rng = np.random.default_rng(seed)
    notes = "ok", "", "a, b; c|d", 'say "hi"', "two\nlines", "404", "é\tü", "#7"
    for _ in range(60):
        count = rng.integers(2, 25)
        values = np.where(rng.random(count) < 0.1, NAN, np.round(rng.normal(0, 50, count), 2))
        days = (np.datetime64("2023-12-20") + np.arange(count)).astype(str).tolist()
        rows = zip(
            days, values.tolist(), ["north"] * count, rng.choice(notes, count).tolist(), strict=True
        )
        content = write_random_table(rng, [("Day", "Level", "site", "note"), *rows])
        loaded = read_file(content, "level", sequence="site", order="day", types=["numbers"])
        assert_array_equal(
            loaded.sequences.values, values, err_msg=repr(Path("data.txt").read_bytes())
        )
