"""`markovia explain`."""

import json
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import markovia as mk


def test_textbook_tables_and_trellis(run_command, weather):
    weather.save("weather.json")
    stdout = run_command("explain weather.json 3 1 3 -o trellis.png")
    for expected in "0.028562", "0.0404", "hot cold hot, with probability 0.0128", "0.064 from hot":
        assert expected in stdout
    assert Path("trellis.png").read_bytes().startswith(b"\x89PNG")


def test_negative_and_missing_observations(run_command):
    model = mk.HMM([1], [[1]], mk.Gaussian([[0, 1]], [[1, 2]]))
    model.save("model.json")
    result = json.loads(run_command("explain model.json -1,2 ? -.5,? --json"))
    expected = model.log_likelihood([[-1, 2], [np.nan, np.nan], [-0.5, np.nan]])
    assert_allclose(result["log_likelihood"], expected)


def test_learning_step_matches_eisners_spreadsheet(run_command, get_dataset_path):
    sheet = json.loads(get_dataset_path("textbook/eisner.json").read_text())
    before, after = sheet["iterations"][:2]
    emission = mk.Categorical(before["emit"], symbols=sheet["symbols"])
    model = mk.HMM(before["start"], before["trans"], emission, end=before["stop"], states="CH")
    model.save("model.json")
    line = "explain model.json " + " ".join(map(str, sheet["observations"]))
    result = json.loads(run_command(f"{line} --json"))
    updated, counts = result["updated"], result["expected_counts"]
    visits = np.array(counts["visits"])[:, None]
    for name, key in (
        ("start", "start"),
        ("transitions", "trans"),
        ("end", "stop"),
        ("probabilities", "emit"),
    ):
        assert_allclose(updated[name], after[key], rtol=1e-10)
    assert_allclose(np.sum(result["xi"], axis=0) / visits, after["trans"], rtol=1e-10)
    assert_allclose(counts["emissions"] / visits, after["emit"], rtol=1e-10)
    assert_allclose(np.exp(updated["log_likelihood"]), after["likelihood"], rtol=1e-10)
    stdout = run_command(line)
    for expected in "0.875741  0.108960  0.015299", "0.676502", "9.12756e-19 to 1.10414e-16":
        assert expected in stdout


def test_learning_step_of_numbers_and_of_one_observation(run_command):
    assert "New emissions" in run_command("explain levels.json 1 2 9")
    assert "New start" in run_command("explain levels.json 1")
