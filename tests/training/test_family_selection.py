"""Selection of the emission family, through the command."""

import json

import numpy as np
import pandas as pd
import pytest

import markovia as mk
from markovia.cli import main
from tests.training.models import CORRELATED, draw_sample

RATINGS = [[0.5, 0.4, 0.08, 0.01, 0.01], [0.02, 0.13, 0.6, 0.22, 0.03]]


def run_fit_command(values, options, tmp_path, capsys):
    frame = pd.DataFrame(values).add_prefix("v")
    frame.to_csv(tmp_path / "data.csv", index=False)
    columns = [f"--column={name}" for name in frame]
    assert main(["fit", str(tmp_path / "data.csv"), *columns, "--json", *options.split()]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    "emission",
    [
        mk.Categorical(RATINGS, symbols=[1, 2, 3, 4, 5]),
        mk.Poisson([0.5, 3]),
        mk.Poisson([300, 360]),
        mk.NegativeBinomial([3, 40], [2, 3]),
        mk.Bernoulli([0.1, 0.8]),
        mk.Gaussian([50, 54], [1, 2]),
        mk.StudentT([0, 0.7], [0.05] * 2, degrees=[2, 2]),
        mk.Gamma([1, 3], [0.3, 2], [0.3, 0.02]),
        mk.VonMises([3.1, 0], [2, 4]),
        mk.Gaussian(np.zeros((2, 2)), covariances=[CORRELATED, 6 * CORRELATED]),
        mk.StudentT(np.zeros((2, 2)), covariances=[CORRELATED, 9 * CORRELATED], degrees=[3, 3]),
    ],
    ids=lambda emission: type(emission).__name__,
)
def test_command_chooses_the_generating_family(emission, tmp_path, capsys):
    result = run_fit_command(draw_sample(emission).observations, "--states 1..3", tmp_path, capsys)
    assert result["model"]["emission"]["kind"] == type(emission).__name__
    assert (len(result["model"]["states"]), result["estimator"]) == (2, "weak prior")


def test_command_groups_correlated_columns(tmp_path, capsys):
    pair = mk.Gaussian([[0, 0], [3, 3]], covariances=[CORRELATED] * 2)
    values = draw_sample(mk.Product([pair, mk.Poisson([1, 6])])).observations
    parts = run_fit_command(values, "--states 2", tmp_path, capsys)["model"]["emission"]["parts"]
    assert [(p["kind"], p.get("covariance")) for p in parts] == [
        ("Gaussian", "full"),
        ("Poisson", None),
    ]


def test_command_option_restricts_the_families(tmp_path, capsys):
    values = draw_sample(mk.Gamma([1, 3], [0.3, 2]), 500).observations
    result = run_fit_command(values, "--states 2 --min-variance 0.01", tmp_path, capsys)
    assert result["model"]["emission"]["min_variance"] == [0.01]
    result = run_fit_command(
        values, "--states 1..2 -e autoregressive --lags 1..3", tmp_path, capsys
    )
    assert result["notes"][-1].startswith("--states 2 is at the upper end")


def test_genome_default_min_stay_gives_long_segments(tmp_path, capsys):
    """Without `min_stay`, short state durations model repeated bases. GC content changes twice."""
    rng = np.random.default_rng(0)
    is_gc = rng.random(9000) < np.repeat([0.3, 0.7, 0.3], 3000)
    codes = (2 * is_gc + rng.integers(2, size=9000)).repeat(rng.integers(1, 3, 9000))
    path = tmp_path / "genome.fa"
    path.write_text(">one\n" + "".join(np.array(list("ATGC"))[codes]) + "\n")
    segment_counts = []
    for options in [], ["--min-stay", "1"]:
        assert (
            main(["fit", str(path), "-n", "2", "-o", str(tmp_path / "model.json"), *options]) == 0
        )
        capsys.readouterr()
        assert main(["decode", str(tmp_path / "model.json"), str(path)]) == 0
        segment_counts.append(len(capsys.readouterr().out.splitlines()))
    assert segment_counts[0] < 15 < 1000 < segment_counts[1]
