"""`--device`."""

from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal

from tests.cli.helpers import parse_csv


@pytest.mark.parametrize("command", ["score", "decode", "decode --segments", "decode --posterior"])
def test_gpu_output_matches_cpu(cuda, run_command, monkeypatch, command):
    from markovia.backends.cpu import backend as cpu_backend

    expected = run_command(f"{command} levels.json data.csv --device cpu")
    monkeypatch.delattr(cpu_backend, "run_pass")
    actual = run_command(f"{command} levels.json data.csv --device {cuda}")
    assert_frame_equal(parse_csv(actual), parse_csv(expected))


def test_fit_runs_on_gpu(cuda, run_command, monkeypatch):
    from markovia.backends.cpu.backend import CpuBackend

    line = "fit data.csv -c level -e gaussian -n 1"
    expected = run_command(line)
    monkeypatch.delattr(CpuBackend, "run_e_step")
    assert run_command(f"{line} --device {cuda}") == expected


@pytest.mark.parametrize("command", ["fit", "score levels.json", "decode levels.json"])
def test_parquet_directory_is_refused(run_command, command):
    Path("parts").mkdir()
    assert "requires a single file" in run_command(f"{command} parts --device cuda", 1)
