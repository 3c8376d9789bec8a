"""The command's hidden models with durations, times or a switching mean equal the library's."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import markovia as mk


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("-e gaussian --durations poisson", {"durations": mk.Poisson}),
        (
            "--switching mean --lags 2",
            {"emission": mk.Autoregressive.recipe(order=2, switching="mean")},
        ),
        ("-e gaussian --time day", {}),
    ],
    ids=["durations", "switching", "time"],
)
def test_commands_match_the_library(run_command, options, arguments):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.tile(np.repeat([0, 4], 10), 4) + rng.normal(size=80)})
    frame["day"] = np.datetime64("2024-01-01") + rng.integers(1, 5, 80).cumsum().astype("m8[D]")
    frame.to_csv("x.csv", index=False)
    data = mk.Sequences.from_frame(frame, "x", time=None if arguments else "day")
    expected = mk.fit(data, states=2, restarts=1, **{"emission": mk.Gaussian} | arguments)
    document = json.loads(
        run_command(f"fit x.csv -c x -n 2 --restarts 1 {options} -o m.json --json")
    )
    assert_allclose(document["log_likelihood"], expected.log_likelihood)

    def read_output(line):
        return pd.read_csv(io.StringIO(run_command(line)))[["p_0", "p_1"]]

    assert_allclose(read_output("decode m.json x.csv"), expected.model.smooth(data), atol=1e-6)
    assert_allclose(
        read_output("forecast m.json x.csv --steps 2"),
        expected.model.forecast(data, 2).states,
        atol=1e-6,
    )
    run_command("sample m.json --length 7 -o s.csv")
    assert pd.read_csv(io.StringIO(run_command("score m.json s.csv")))["steps"].tolist() == [7]


def test_later_commands_know_the_labelled_deaths(run_command):
    rates = [[0, 0.3, 0.1], [0.2, 0, 0.3], [0, 0, 0]]
    model = mk.ContinuousHMM([1, 0, 0], rates, mk.Gaussian([0, 5, 0], [1] * 3), exact_states=2)
    states, data = model.sample([4] * 40, seed=0)
    frame = pd.DataFrame({"id": np.arange(160) // 4, "t": data.times, "x": data.values})
    frame = frame.assign(status=np.where(states == 2, "dead", None))
    frame.to_csv("x.csv", index=False)
    options = "-c x --sequence id --time t --labels status --exact dead -n 3 -e gaussian"
    run_command(f"fit x.csv {options} --restarts 1 -o m.json")
    forecast = pd.read_csv(io.StringIO(run_command("forecast m.json x.csv --steps 1")))
    assert (forecast["p_dead"] == 1).tolist() == (states[3::4] == 2).tolist()
    assert forecast["x_expected"].isna().tolist() == (states[3::4] == 2).tolist()
    for table in frame, frame.fillna({"x": 999.0}):
        with pytest.raises(ValueError, match="may be the entry to an exact state"):
            mk.load("m.json").changed(labels=None).forecast(table)
