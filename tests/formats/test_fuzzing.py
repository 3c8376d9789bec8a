"""Damaged files are read, or raise `ValueError`."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from markovia.formats.cells import iterate_tables
from markovia.formats.header import Expectation
from markovia.formats.source import InputFile
from tests.formats.test_tables import TABLES
from tests.formats.test_times import AMBIGUOUS, ASCENDING, format_table

ROUND_COUNT = int(os.environ.get("MARKOVIA_FUZZ_ROUNDS", 250))
FRAGMENTS = [
    *'",;\t|\n\r #>-.:/%\x00\x1fé²٣',
    '""',
    "\n\n",
    "NA",
    "v",
    "Total",
    "1e999",
    "9" * 30,
    "\ufeff",
]
OPTIONS = [{}] * 8 + [
    {"wide": True},
    {"header": 0},
    {"header": 2},
    {"separator": " "},
    {"separator": "x"},
]
OPTIONS += [
    {"blank_rows": "missing"},
    {"decimal": ","},
    {"encoding": "utf-16"},
    {"format": "words"},
]


def choose_option(rng, options):
    return options[rng.integers(len(options))]


def mutate_text(rng, text):
    for _ in range(rng.integers(1, 5)):
        start = rng.integers(len(text) + 1)
        removed = text[start : start + choose_option(rng, [0, 0, 1, 1, 3, 30])]
        text = (
            text[:start]
            + choose_option(rng, ["", removed * 2, *FRAGMENTS])
            + text[start + len(removed) :]
        )
    return text


def test_tables(read_file):
    rng = np.random.default_rng(0)
    for _ in range(ROUND_COUNT):
        text, options = (
            mutate_text(rng, choose_option(rng, [*TABLES.values()])),
            choose_option(rng, OPTIONS),
        )
        types = choose_option(rng, [(), ["numbers"], ["symbols"], [("a", "b")]])
        with suppress(ValueError):
            loaded = read_file(
                text, *choose_option(rng, [(), ("v",), ("v",)]), types=types, **options
            )
            if loaded.table and not options.get("wide"):
                lines = np.concatenate([loaded.table.lines, *loaded.table.skipped_lines.values()])
                assert len(set(lines)) == len(lines) > 0
                assert '"' in text or sorted(lines) == list(range(1, len(lines) + 1))
        with suppress(ValueError):
            list(iterate_tables(InputFile("-"), text.splitlines(True), Expectation(["v"])))


def test_dates(read_file):
    rng, samples = np.random.default_rng(1), [*ASCENDING.values(), *AMBIGUOUS.values()]
    for _ in range(ROUND_COUNT):
        times = [
            mutate_text(rng, str(t)) if rng.random() < 0.3 else t
            for t in choose_option(rng, samples)
        ]
        date_format = (
            mutate_text(rng, choose_option(rng, [*AMBIGUOUS, "%H:%M %z"]))
            if rng.random() < 0.3
            else None
        )
        with suppress(ValueError):
            loaded = read_file(
                format_table(times),
                "v",
                order=choose_option(rng, ["t", None]),
                date_format=date_format,
            )
            assert set(loaded.sequences.values.tolist()) <= {0, 1, 2, 3}


def test_fasta(read_file):
    rng = np.random.default_rng(2)
    for _ in range(4 * ROUND_COUNT):
        text = mutate_text(
            rng, choose_option(rng, [">one a\nACGTN-ac\nGG\n>two\nMKL*\n", "ACGT" * 9])
        )
        with suppress(ValueError):
            loaded = read_file(text.encode(choose_option(rng, ["utf-8", "utf-16"])), name="data.fa")
            assert loaded.missing_symbol in "NX"


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "csv.gz"])
def test_binary_files(read_file, suffix):
    rng, name = np.random.default_rng(3), f"data.{suffix}"
    frame = pd.DataFrame({"t": pd.date_range("2024", periods=3), "v": [1.5, 2, 3]})
    {"xlsx": frame.to_excel, "parquet": frame.to_parquet, "csv.gz": frame.to_csv}[suffix](name)
    original = Path(name).read_bytes()
    for _ in range(ROUND_COUNT // 3):
        content = bytearray(
            original[: choose_option(rng, [None, None, None, rng.integers(1, len(original))])]
        )
        content[rng.integers(len(content))] = rng.integers(256)
        with suppress(ValueError):
            assert len(read_file(bytes(content), "v", name=name, order="t").sequences.values) <= 3
