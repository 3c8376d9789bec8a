import shlex
from pathlib import Path

import pytest

from markovia.cli import main
from tests.cli.helpers import CLEAN_CSV, LEVEL_MODEL


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Run each test in a temporary directory with levels.json and data.csv."""
    monkeypatch.chdir(tmp_path)
    LEVEL_MODEL.save("levels.json")
    Path("data.csv").write_text(CLEAN_CSV)


@pytest.fixture
def run_command(capsys):
    """Check a command line's exit code. Return standard output, or on failure standard error."""

    def run_command(line, exit_code=0):
        assert main(shlex.split(line)) == exit_code, capsys.readouterr().err
        captured = capsys.readouterr()
        return captured.err if exit_code else captured.out

    return run_command
