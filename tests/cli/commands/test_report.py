"""`markovia report`."""

import json
from pathlib import Path


def test_default_output_path(run_command):
    stdout = run_command("report levels.json data.csv --order day --json")
    assert json.loads(stdout) == {"report": "report.html"}
    assert "data.csv" in Path("report.html").read_text("utf-8")
