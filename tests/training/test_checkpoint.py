"""Checkpoints. Those of earlier releases must resume."""

from pathlib import Path
from shutil import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia.core import serialization
from markovia.examples import nile
from markovia.training.checkpoint import Checkpoint
from tests.families import EXAMPLES
from tests.training.models import GAUSSIAN_MODEL, GAUSSIAN_VALUES, STICKY_TRANSITIONS

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "saved" / "v1"


@pytest.mark.parametrize(
    "options", [{"seed": 3}, {"restarts": 20}, {"pseudocounts": 0}, {"min_stay": 2}]
)
def test_checkpoint_of_other_search_options_raises(options, tmp_path):
    common_options = {
        "states": 2,
        "emission": mk.Gaussian,
        "checkpoint": tmp_path / "checkpoint.json",
    }
    assert (
        mk.fit(GAUSSIAN_VALUES, **common_options).model
        == mk.fit(GAUSSIAN_VALUES, **common_options).model
    )
    with pytest.raises(ValueError, match="checkpoint of other data or options"):
        mk.fit(GAUSSIAN_VALUES, **common_options, **options)


def test_checkpoint_resumes_the_chosen_covariance(tmp_path):
    values = (
        mk.HMM([1, 0], STICKY_TRANSITIONS, EXAMPLES["full"].emission)
        .sample(600, seed=0)
        .observations
    )
    options, reports = {"states": 2, "emission": mk.Gaussian}, []
    mk.fit(values, **options, iterations=0, checkpoint=tmp_path / "checkpoint.json")
    resumed = mk.fit(
        values, **options, checkpoint=tmp_path / "checkpoint.json", progress=reports.append
    )
    assert resumed.model == mk.fit(values, **options).model
    assert (resumed.choices["covariance"].value, reports[0].stage) == ("full", "refining")


def test_version_1_fit_checkpoint_resumes(tmp_path):
    path = copy(VERSION_1_DIRECTORY / "fit-checkpoint.json", tmp_path)
    saved_history = tuple(mk.load(path).history)
    result = mk.fit(nile()[1], states=2, emission=mk.Gaussian, pseudocounts=0, checkpoint=path)
    assert result.history[: len(saved_history)] == saved_history
    assert result.log_likelihood == pytest.approx(-629.8045, abs=1e-3)


@pytest.mark.parametrize("format_version", [1, 2])
def test_version_1_baum_welch_checkpoint_resumes(tmp_path, monkeypatch, format_version):
    monkeypatch.setattr(serialization, "FORMAT_VERSION", format_version)
    monkeypatch.setitem(serialization.MIGRATIONS, 1, dict)
    path = copy(VERSION_1_DIRECTORY / "checkpoint.json", tmp_path)
    model, values, reports = mk.load(VERSION_1_DIRECTORY / "weather.json"), [3, 1, 3, 2], []
    resumed = mk.baum_welch(model, values, iterations=5, checkpoint=path, progress=reports.append)
    assert [report.done for report in reports] == [2, 3, 4, 5]
    assert_allclose(resumed.history, mk.baum_welch(model, values, iterations=5).history)


CONSTRAINED_OPTIONS = {
    "stationary": True,
    "min_stay": 2,
    "restarts": 2,
    "sticky": 1,
    "fixed": {"probabilities": [[0.5, np.nan, np.nan], [np.nan] * 3]},
}


@pytest.mark.parametrize(
    ("options", "expected"), [({}, 2563237970), (CONSTRAINED_OPTIONS, 4079927239)]
)
def test_digest_with_search_options_is_stable(options, expected, tmp_path):
    """Existing checkpoints resume only if these digests are unchanged."""
    values, path = [3, 1, 3, 2, 1, 1, 2, 3, 3, 3, 1, 1], tmp_path / "checkpoint.json"
    mk.fit(values, states=2, emission=mk.Categorical, checkpoint=path, **options)
    assert mk.load(path).digest == expected


@pytest.mark.parametrize(
    ("name", "invalid_values"),
    [
        ("model", [None, "HMM", mk.Poisson([1])]),
        ("history", [None, [], 1.0, "12", ["1"], [None], [[1.0]], [np.nan], {"a": 1}, [10**400]]),
        ("stride", [None, "4", [4.0], True, 0, -1, np.nan, np.inf, 10**400]),
        ("digest", [None, "1", 1.5, -1, 2**32]),
    ],
)
def test_invalid_field_raises_value_error(name, invalid_values):
    arguments = {"model": GAUSSIAN_MODEL, "history": [-2.0, -1.0], "stride": 4.0, "digest": 1}
    assert Checkpoint(**arguments).arguments == arguments
    for value in invalid_values:
        with pytest.raises(ValueError, match=name):
            Checkpoint(**arguments | {name: value})
