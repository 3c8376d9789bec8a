"""pandas and Polars frames."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia.estimators import GaussianHMM
from tests.families import EXAMPLES


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame])
def frame_type(request):
    return request.param


def test_results_match_shuffled_row_order(frame_type, tmp_path):
    true_model = mk.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], EXAMPLES["diagonal"].emission)
    states, data = true_model.sample([70, 1, 50], seed=0)
    rows = np.random.default_rng(0).permutation(len(states))
    columns = dict(zip("abc", data.values.T, strict=True)) | {"label": states}
    columns |= {
        "id": np.repeat(["x", "y", "z"], data.lengths),
        "day": np.arange(121).astype("M8[D]").astype("M8[ms]"),
    }
    frame = frame_type({name: values[rows] for name, values in reversed(columns.items())})

    ordered = mk.Sequences.from_frame(frame, ["a", "b", "c"], sequence="id", order="day")
    mk.fit(ordered, states=2, emission=mk.Gaussian).model.save(tmp_path / "model.json")
    model = mk.load(tmp_path / "model.json")
    permuted = mk.Sequences.from_frame(frame, ["c", "b", "a"], sequence="id", order="day")
    for observations in frame, ordered, permuted:
        assert_allclose(model.smooth(observations), model.smooth(data)[rows], atol=1e-12)
        assert (model.viterbi(observations).states == model.viterbi(data).states[rows]).all()
        assert_allclose(model.residuals(observations), model.residuals(data)[rows])
    by_name = dict(zip("xyz", model.log_joint(data, states), strict=True))
    assert_allclose(model.log_joint(frame, frame["label"]), [by_name[key] for key in ordered.keys])
    supervised = mk.fit_labelled(ordered, frame["label"], emission=mk.Gaussian)
    assert_allclose(
        supervised.transitions, mk.fit_labelled(data, states, emission=mk.Gaussian).transitions
    )


def test_nulls_are_missing(frame_type, weather):
    expected = weather.log_likelihood([3, None, 1])
    assert weather.log_likelihood(frame_type({"eaten": [3, None, 1]})) == expected
    assert weather.log_likelihood(frame_type({"eaten": [3, None, 1]})["eaten"]) == expected
    assert weather.log_likelihood(pd.array([3, None, 1], "Int64")) == expected
    fitted = mk.fit(
        frame_type({"sky": ["sun", None, "rain", "sun"]}), states=1, emission=mk.Categorical
    )
    assert (fitted.model.emission.symbols, fitted.n_observations) == (("rain", "sun"), 3)


@pytest.mark.parametrize(
    ("extra_columns", "options", "message"),
    [
        ({}, {"columns": "y"}, "no column 'y'; the columns are 'x'"),
        ({"t": [2, 1, 2]}, {"order": "t"}, "row 0 and row 2 .* the same 't', 2"),
        ({"t": ["1/2/2020", "2/1/2020", "3/1/2020"]}, {"order": "t"}, "may not sort in time order"),
        ({"id": ["a", None, "b"]}, {"sequence": "id"}, "'id' is missing a value at row 1"),
    ],
)
def test_invalid_columns_are_rejected(frame_type, extra_columns, options, message):
    with pytest.raises(ValueError, match=message):
        mk.Sequences.from_frame(frame_type({"x": [1.0, 2.0, 3.0]} | extra_columns), **options)


def test_stream_and_composition_match_columns_by_name():
    emission = mk.Gaussian([[0, 10]], [[1, 1]])
    model = mk.HMM([1], [[0.5]], emission, end=[0.5], columns=["u", "v"])
    stream = model.stream()
    stream.update(pd.Series({"v": 10.0, "u": 0.0}))
    assert_allclose(stream.log_likelihood, -np.log(2 * np.pi))
    with pytest.raises(ValueError, match="first model's columns"):
        mk.in_parallel([model, model.changed(columns=["v", "u"])])


def test_matrix_and_estimator_use_frame_labels():
    with pytest.raises(ValueError, match="rows in one order"):
        mk.MarkovChain(pd.DataFrame([[0.1, 0.9], [0.3, 0.7]], ["a", "b"], ["b", "a"]))
    frame = pd.DataFrame(np.random.default_rng(0).normal([0, 9], 1, (50, 2)), columns=["a", "b"])
    estimator = GaussianHMM(2, random_state=0).fit(frame)
    assert estimator.score(frame[["b", "a"]]) == estimator.score(frame.to_numpy())
