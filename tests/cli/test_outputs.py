"""Output paths, and the tables written to them."""

import gzip
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia.cli import main
from markovia.cli.console import show_progress
from tests.cli.helpers import CLEAN_CSV, LEVEL_MODEL, PROGRAM, parse_csv


@pytest.mark.parametrize(
    "line",
    [
        "fit data.csv",
        "chain data.csv",
        "score levels.json data.csv",
        "decode levels.json data.csv",
        "forecast levels.json data.csv",
        "report levels.json data.csv",
        "sample levels.json",
        "explain levels.json 1",
        "tagger train other.conllu data.csv",
        "tagger tag levels.json data.csv",
        "speech train data.csv",
        "speech recognize levels.json other.wav data.csv",
        "speech align levels.json data.csv word",
        "speech adapt levels.json data.csv",
    ],
)
def test_invalid_output_path_is_rejected(run_command, line):
    for name in {"levels.json", "data.csv"} & set(line.split()):
        content = Path(name).read_bytes()
        assert f"--output {name} is an input" in run_command(f"{line} -o ./{name}", 1)
        assert Path(name).read_bytes() == content
    assert "absent is not a directory" in run_command(f"{line} -o absent/result", 1)


def test_input_columns_are_preserved_and_formulas_escaped(run_command):
    Path("data.csv").write_text("улица,level,state\n=1+1,-2.5,a\n@x,1300,b\n=1+1,0,c\n")
    decoded = parse_csv(run_command("decode levels.json data.csv --sequence Улица"))
    assert decoded.iloc[:, :4].values.tolist() == [
        ["'=1+1", -2.5, "a", 0],
        ["'@x", 1300, "b", 1],
        ["'=1+1", 0, "c", 0],
    ]
    assert_allclose(decoded.decoded_p_0[::2], LEVEL_MODEL.smooth([-2.5, 0])[:, 0])


def test_json_converts_numbers_but_not_codes(run_command):
    Path("data.csv").write_text("code;calls;level\n007;1;1,5\n12;2;NA\n")
    first, second = json.loads(run_command("decode levels.json data.csv --json"))
    assert (first["code"], first["calls"], first["level"]) == ("007", 1, 1.5)
    assert second["level"] is None


def test_default_output_does_not_replace_input(run_command):
    LEVEL_MODEL.save("report.html")
    assert "--output report.html is an input" in run_command("report report.html data.csv", 1)


def test_redirected_input_is_not_overwritten():
    with open("data.csv") as file:
        command = [*PROGRAM, "score", "levels.json", "-", "-o", "data.csv"]
        process = subprocess.run(command, stdin=file, capture_output=True, text=True)
    assert "--output data.csv is an input" in process.stderr
    assert Path("data.csv").read_text() == CLEAN_CSV


def write_dna_files(states=("-CpG", '"CpG" island'), record="chr1"):
    emission = mk.Categorical([[0.4, 0.1, 0.1, 0.4], [0.1, 0.4, 0.4, 0.1]], symbols="ACGT")
    mk.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], emission, states=states).save("dna.json")
    Path("dna.fa").write_text(f">{record}\nATATATATTTAAGCGCGCGGCCGC\n")


def parse_bed(text):
    return [line.split("\t")[:4] for line in text.splitlines()]


def test_bed_names_are_not_quoted_or_escaped(run_command):
    write_dna_files()
    assert parse_bed(run_command("decode dna.json dna.fa")) == [
        ["chr1", "0", "12", "-CpG"],
        ["chr1", "12", "24", '"CpG" island'],
    ]


@pytest.mark.parametrize(
    ("state", "record"),
    [("a\tb", "x"), ("a\n", "x"), ("", "x"), ("a" * 256, "x"), ("a", "#x"), ("a", "track")],
)
def test_invalid_bed_name_is_rejected(run_command, state, record):
    write_dna_files([state, "other"], record)
    assert "BED cannot hold" in run_command("decode dna.json dna.fa -o out.bed", 1)
    assert not Path("out.bed").exists()


@pytest.mark.parametrize(
    ("positions", "expected"),
    [([500, 1500, 2500, 5500], "500 2500 2500 6500"), ([3, 10, 15, 40], "3 11 15 41")],
    ids=["bins", "sites"],
)
def test_bed_from_table_has_genomic_coordinates(run_command, positions, expected):
    table = {"c": ["x"] * 4 + ["y"], "p": [*positions, 7], "level": [0, 0, 1200, 1200, 0]}
    pd.DataFrame(table).iloc[[2, 0, 3, 1, 4]].to_csv("bins.csv", index=False)
    run_command("decode levels.json bins.csv --sequence c --order p -o out.bed")
    first, second, third = parse_bed(Path("out.bed").read_text())
    assert first[1:3] + second[1:3] == expected.split()
    assert third[:2] == ["y", "7"]


@pytest.mark.parametrize(
    "line",
    [
        "decode levels.json bins.csv --sequence c",
        "decode levels.json bins.csv --order p",
        *(f"decode levels.json bins.csv --sequence c --order {name}" for name in "nfd"),
        "decode levels.json . --sequence c",
        "score levels.json bins.csv",
    ],
)
def test_bed_without_coordinates_is_rejected(run_command, line):
    Path("bins.csv").write_text("c,p,n,f,d,level\nx,1,-1,0.5,2024-01-01,0\nx,2,1,1,2024-01-02,0\n")
    assert "BED" in run_command(f"{line} -o out.bed", 1)


@pytest.mark.parametrize(
    "line",
    [
        *(f"decode levels.json data.csv -o out.{name}" for name in ("csv", "tsv", "json", "pq")),
        "decode dna.json dna.fa -o out.bed",
        "sample dna.json --seed 0 -o out.fa",
        "chain dna.fa -o out.json",
    ],
)
def test_gz_name_gives_gzip(run_command, line):
    write_dna_files()
    run_command(line)
    run_command(f"{line}.gz")
    name = line.split()[-1]
    assert gzip.decompress(Path(f"{name}.gz").read_bytes()) == Path(name).read_bytes()


def test_gzipped_model_is_read(run_command):
    LEVEL_MODEL.save("levels.json.gz")
    assert run_command("show levels.json.gz") == run_command("show levels.json")


def test_chunks_have_one_header(run_command, monkeypatch):
    expected = run_command("decode levels.json data.csv")
    monkeypatch.setattr("markovia.formats.output._CHUNK_CELL_COUNT", 1)
    assert run_command("decode levels.json data.csv") == expected


CONTROL_NAME = "é\x1b]0;x\x07\x9b\u202e"
NAME_LINES = ["show m.json", "sample m.json", "explain m.json 1", "filter m.json names.csv"]
NAME_LINES += ["decode m.json names.csv", "tagger evaluate t.json names.conllu"]
NAME_LINES += ["tagger tag t.json names.conllu"]


@pytest.fixture
def run_with_names(run_command, monkeypatch):
    """Return the bytes of a command whose inputs have `CONTROL_NAME`, under a legacy code page."""
    LEVEL_MODEL.changed(states=[CONTROL_NAME, "b"]).save("m.json")
    Path("names.csv").write_text(f"level,{CONTROL_NAME}\n1,{CONTROL_NAME}\n", "utf-8")
    conllu_line = f"1\t{CONTROL_NAME}\t_\t{CONTROL_NAME}" + "\t_" * 6
    Path("names.conllu").write_text(conllu_line, "utf-8")
    run_command("tagger train names.conllu -o t.json")

    def run_with_names(line, is_terminal):
        buffer = io.BytesIO()
        buffer.isatty = lambda: is_terminal
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(buffer, "cp1252"))
        assert main(line.split()) == 0
        return buffer.getvalue()

    return run_with_names


@pytest.mark.parametrize("line", NAME_LINES)
def test_terminal_gets_no_control_characters(run_with_names, line):
    for options in "", " --json":
        text = run_with_names(line + options, is_terminal=True).decode(errors="ignore")
        assert set(text).isdisjoint("\x1b\x07\x9b\u202e")


@pytest.mark.parametrize("is_terminal", [False, True])
def test_json_is_utf8_and_keeps_names(run_with_names, is_terminal):
    for line in set(NAME_LINES) - {"tagger evaluate t.json names.conllu"}:
        document = json.loads(run_with_names(f"{line} --json", is_terminal).decode())
        assert json.dumps(CONTROL_NAME) in json.dumps(document), line


def test_pipe_keeps_control_characters(run_with_names):
    assert CONTROL_NAME in run_with_names("sample m.json", is_terminal=False).decode()


def test_errors_and_progress_escape_control_characters(run_command, capsys, monkeypatch):
    assert "\x1b" not in run_command(f"show {CONTROL_NAME}", 1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setitem(os.environ, "TERM", "xterm")
    with show_progress(CONTROL_NAME) as update_bar:
        update_bar(CONTROL_NAME, 1, 2)
    assert "\x1b]0;x" not in capsys.readouterr().err
