"""`markovia filter`."""

import gzip
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia.cli import main
from markovia.formats import source
from tests.cli.helpers import CLEAN_CSV, LEVEL_MODEL, LEVELS, PROGRAM, parse_csv


def test_pipe_is_processed_line_by_line_and_resumed():
    command = [*PROGRAM, "filter", "levels.json", "--json", "--state", "state.json"]
    rows = []
    for lines in ["level\n1.5\n", "NA\n"], ["-2.25\n", "1234.5\n"]:
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as process:
            for line in lines:
                print(line, end="", file=process.stdin, flush=True)
                rows.append(json.loads(process.stdout.readline()))
    assert_allclose(
        np.array([[row["p_0"], row["p_1"]] for row in rows]), LEVEL_MODEL.filter(LEVELS)
    )


def test_answered_lines_survive_sigkill():
    """The answer exceeds the pipe's capacity, so the process is killed while it writes."""
    Path("feed.csv").write_text("level\n" + "1.5\n" * 20_000)
    command = [*PROGRAM, "filter", "levels.json", "feed.csv", "--json", "--state", "state.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        first_line = process.stdout.readline()
        process.kill()
        answered_count = (first_line + process.stdout.read()).count(b"\n")
    assert mk.load("state.json").steps >= answered_count > 0


def test_lines_before_invalid_line_are_printed_and_saved(capsys):
    Path("feed.csv").write_text("level\n1\n2\n3\n4\n5\nabc\n6\n")
    assert main(["filter", "levels.json", "feed.csv", "--state", "state.json"]) == 1
    stdout, error = capsys.readouterr()
    assert_allclose(parse_csv(stdout)[["p_0", "p_1"]], LEVEL_MODEL.filter([1, 2, 3, 4, 5]))
    assert "line 7" in error
    assert mk.load("state.json").steps == 5


def test_leading_symbol_is_not_a_header(run_command):
    model = mk.HMM([0.5, 0.5], np.eye(2), mk.Categorical([[0.9, 0.1], [0.2, 0.8]], symbols="ab"))
    model.save("model.json")
    Path("feed.csv").write_text("a\nb\n")
    table = parse_csv(run_command("filter model.json feed.csv"))
    assert_allclose(table[["p_0", "p_1"]], model.filter(["a", "b"]))


def test_unknown_encoding(run_command):
    assert "'utf-9'" in run_command("filter levels.json data.csv --encoding utf-9", 1)


FEEDS = {
    "title and footer": "Gauge\n\nday,level\n1,1.5\n# moved\n2,\n3,-2.25\nTotal,9\n\nSource: x\n",
    "quoted line break": 'note,level\n"a\nb",1.5\nc,NA\n"d, e",-2.25\n',
    "unit row": "day;level\nUTC;m\n1;1,5\n2;\n3;-2,25",
    "one column": "1.5\nNA\n-2.25\n\n",
}


@pytest.mark.parametrize("read_size", [1, 7, 1000])
@pytest.mark.parametrize("name", FEEDS)
def test_batches_do_not_change_the_rows(run_command, monkeypatch, name, read_size):
    monkeypatch.setattr(source, "_INCREMENTAL_READ_SIZE", read_size)
    Path("feed.csv").write_text(FEEDS[name])
    table = parse_csv(run_command("filter levels.json feed.csv"))
    assert_allclose(table[["p_0", "p_1"]], LEVEL_MODEL.filter(LEVELS[:3]))


def test_other_encodings_and_formats(run_command):
    expected = run_command("filter levels.json data.csv")
    Path("feed.csv.gz").write_bytes(gzip.compress(CLEAN_CSV.encode("utf-16")))
    parse_csv(CLEAN_CSV).to_excel("feed.xlsx")
    parse_csv(CLEAN_CSV).to_parquet("feed.parquet")
    for name in "feed.csv.gz", "feed.xlsx", "feed.parquet":
        assert run_command(f"filter levels.json {name}") == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [('3,"1', "never closed"), ("3,1,1", "more cells"), ("Sensor replaced", "text between")],
)
def test_rows_before_unreadable_line_are_answered(capsys, line, message):
    Path("feed.csv").write_text(f"t,level\n1,1\n2,2\n{line}\n4,4\n")
    assert main(["filter", "levels.json", "feed.csv"]) == 1
    stdout, error = capsys.readouterr()
    assert len(parse_csv(stdout)) == 2
    assert re.search(f"line 4 .* {message}", error)


def test_newest_first_rows_are_refused(run_command):
    parse_csv(CLEAN_CSV)[::-1].to_csv("feed.csv", index=False)
    assert "newest first" in run_command("filter levels.json feed.csv", 1)
