"""Exit codes, start-up imports and terminal output."""

import os
import subprocess
import sys

import pandas as pd
import pytest

import markovia as mk
from markovia.cli import main
from markovia.cli.application import app
from markovia.cli.console import show_progress
from tests.cli.helpers import PROGRAM

HELP_LINES = ["--help", "--version", "completion bash", *(f"{name} -h" for name in app)]
HELP_LINES += [f"{group} {name} -h" for group in ("tagger", "speech") for name in app[group]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "COMMAND is required"),
        ("tagger", "COMMAND is required"),
        ("absent", "absent"),
        ("fit", "DATA_PATH"),
        ("fit data.csv --states 4..2", "'4..2'"),
        ("fit data.csv --seed 2.5", "'2.5'"),
        ("fit data.csv --emission normal", "normal"),
        ("fit data.csv --column a extra", "extra"),
        ("fit data.csv --no-json", "--no-json"),
        ("forecast levels.json data.csv --scheduler local", "--scheduler"),
        ("explain levels.json 1 --jsn", "--jsn"),
        ("fit data.csv --states [/bold]", "[/bold]"),
    ],
)
def test_usage_error(capsys, line, message):
    with pytest.raises(SystemExit, match=r"^2$"):
        main(line.split())
    stdout, stderr = capsys.readouterr()
    assert not stdout
    assert message in stderr


def test_version(capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["--version"])
    assert capsys.readouterr().out == f"{mk.__version__}\n"


def test_help_imports_no_numerical_library():
    code = f"""
import sys
from markovia.cli import main
for line in {HELP_LINES!r}:
    try:
        main(line.split())
    except SystemExit as error:
        assert error.code == 0, line
    assert not {{"numpy", "numba", "polars", "scipy"}} & sys.modules.keys(), line
"""
    stdout = subprocess.check_output([sys.executable, "-c", code], encoding="utf-8")
    assert "--min-stay" in stdout
    assert "--textgrid" in stdout


def test_missing_file(run_command):
    assert "no.csv: No such file" in run_command("score levels.json no.csv", 1)


@pytest.mark.parametrize(
    ("error_type", "exit_code", "message"),
    [(KeyboardInterrupt, 130, "interrupted"), (MemoryError, 1, "out of memory")],
)
def test_aborted_command(run_command, monkeypatch, error_type, exit_code, message):
    def raise_error(*_):
        raise error_type

    monkeypatch.setattr(mk.HMM, "log_likelihood", raise_error)
    assert run_command("score levels.json data.csv", exit_code).endswith(f"markovia: {message}\n")


@pytest.mark.parametrize(
    "line",
    [
        "show levels.json",
        "sample levels.json --length 100000",
        "explain levels.json 1 --json",
        "--help",
    ],
)
def test_broken_pipe_is_not_an_error(line):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        process = subprocess.run([*PROGRAM, *line.split()], stdout=pipe, stderr=subprocess.PIPE)
    assert process.returncode == 0
    assert b"Broken pipe" not in process.stderr


def test_closed_standard_error_does_not_stop_the_command():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [*PROGRAM, "chain", "data.csv", "-c", "day", "-o", "chain.json"]
        stdout = subprocess.check_output(command, stderr=pipe)
    assert b"Transitions" in stdout


def test_panic_and_warning_are_one_line_each():
    code = """
import os, warnings, markovia, polars
from markovia.cli import main
def panic(_):
    warnings.warn("careful")
    type("Writer", (), {"__del__": lambda _: 1 / 0})()
    os.write(2, b"thread panicked at src/lib.rs")
    raise polars.exceptions.PanicException("overflow")
markovia.load = panic
raise SystemExit(main())
"""
    command = [sys.executable, "-c", code, "sample", "levels.json"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    warning, error = process.stderr.splitlines()
    assert warning == "Warning: careful"
    assert error.startswith("markovia: unexpected error: overflow")


@pytest.mark.parametrize("target", ["os.fsync", "pandas.DataFrame.to_parquet"])
def test_sigterm_leaves_no_temporary_files(target, tmp_path):
    """The signal arrives inside `target`: while a file, or a directory of results, is written."""
    pd.DataFrame({"s": [1, 2] * 2, "t": [1, 1, 2, 2], "level": 1.0}).to_parquet(
        "dataset", partition_cols=["t"]
    )
    code = f"""
import os, signal, pandas
from markovia.cli import main
{target} = lambda *_, **__: signal.raise_signal(signal.SIGTERM)
main()
"""
    data = ["data.csv"] if target == "os.fsync" else ["dataset", "--sequence", "s"]
    command = [sys.executable, "-c", code, "score", "levels.json", *data, "-o", "scores"]
    expected = set(tmp_path.iterdir())
    assert subprocess.run(command, env=os.environ | {"TMPDIR": str(tmp_path)}).returncode == 143
    assert set(tmp_path.iterdir()) == expected


def test_markup_is_not_interpreted(run_command, capsys, monkeypatch):
    text = "[/bold]x[red]"
    mk.MarkovChain([[1]], states=[text]).save("chain.json")
    assert text in run_command("show chain.json")
    assert text in run_command(f"score levels.json data.csv -c {text}", 1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with show_progress(text):
        pass
    assert text in capsys.readouterr().err
