"""The columns, forecasts and outcomes of observable chains."""

import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import markovia as mk

RATINGS = {
    "firm": [1, 2] * 3,
    "year": [3, 1, 2, 2, 1, 3],
    "grade": ["D", "A", "BB", "AAA", "A", "A"],
}


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_chain_remembers_columns_and_category_order(library, order, tmp_path):
    levels = ["AAA", "AA", "A", "BB", "D"]
    frame = pd.DataFrame(RATINGS).astype({"grade": pd.CategoricalDtype(levels, ordered=True)})
    if library == "polars":
        frame = pl.DataFrame(RATINGS).cast({"grade": pl.Enum(levels)})
    data = mk.Sequences.from_frame(frame, "grade", sequence="firm", order="year")
    mk.fit_chain(data, order=order).model.save(tmp_path / "chain.json")
    chain = mk.load(tmp_path / "chain.json")
    assert chain.states == ("AAA", "A", "BB", "D")
    assert_allclose(chain.log_likelihood(frame), chain.log_likelihood(data), strict=True)
    assert list(chain.forecast(frame).to_frame()["year"]) == [4, 4]


def test_forecast_starts_at_last_observed_state(convert_matrix):
    matrix = np.array([[0.9, 0.1], [0.3, 0.7]])
    chain = mk.MarkovChain(convert_matrix(matrix), states="ab")
    forecast = chain.forecast(mk.Sequences.of([["a", "b"], ["b", "a", None]]), 2)
    powers = [np.linalg.matrix_power(matrix, k) for k in range(4)]
    assert_allclose(forecast.states, [[powers[1][1], powers[2][1]], [powers[2][0], powers[3][0]]])
    assert forecast.expected.tolist() == [["b", "b"], ["a", "a"]]
    with pytest.raises(ValueError, match="every state of sequence 1 is missing"):
        chain.forecast(mk.Sequences.of([["a"], [None]]))


@pytest.mark.parametrize("order", [0, 2, 3])
def test_higher_order_forecast_matches_enumeration(order):
    states = np.random.default_rng(0).integers(3, size=40)
    chain, histories = mk.fit_chain(states, order=order).model, [[2], [0, 1, 1, 2]]
    expected = np.zeros((2, 3, 3))
    for (index, history), path in itertools.product(enumerate(histories), np.ndindex(3, 3, 3)):
        factors = [chain.following([*history, *path[:t]])[path[t]] for t in range(3)]
        expected[index, range(3), path] += np.prod(factors)
    assert_allclose(chain.forecast(mk.Sequences.of(histories), 3).states, expected)


def test_continuous_forecast():
    chain = mk.ContinuousChain([[-1, 1], [2, -2]])
    forecast = chain.forecast(mk.Sequences([0, np.nan], [2], times=[0, 1]), 2, interval=0.5)
    assert_allclose(forecast.states[0, :, 0], 2 / 3 + np.exp(-3 * np.array([1.5, 2])) / 3)
    assert_allclose(forecast.times, [[1.5, 2]])


def test_conditional_absorption_times_of_gamblers_ruin(convert_matrix):
    """From i of n in a fair game, a win takes (n * n - i * i) / 3 steps on average."""
    matrix = (np.eye(6, k=1) + np.eye(6, k=-1)) / 2
    matrix[[0, 5]] = np.eye(6)[[0, 5]]
    times = mk.MarkovChain(convert_matrix(matrix)).conditional_absorption_times()
    assert_allclose(times[:, 1], [np.nan, *(25 - np.arange(1, 6) ** 2) / 3])
    continuous = mk.ContinuousChain(4 * (matrix - np.eye(6)))
    assert_allclose(continuous.conditional_absorption_times(), times / 4)


@pytest.mark.parametrize("sparse", [False, True])
def test_funnel_reproduces_conversion_rate_and_length(sparse):
    paths = [
        ["home", "cart", "buy", "thanks"],
        ["home"],
        ["cart", "home", "home"],
        ["home", "cart"],
    ]
    fit = mk.fit_chain(
        mk.Sequences.of(paths), absorbing="buy", end="exit", smoothing=0, sparse=sparse
    )
    result = fit.model.summarize_outcomes().to_frame().set_index(["state", "parameter", "to_state"])
    start = result.estimate["(start)"]
    assert start["absorption_probability", "buy"] == pytest.approx(1 / 4)
    assert (start["absorption_probability"] * start["absorption_time"]).sum() == pytest.approx(
        8 / 4
    )
    assert fit.counts.sum() == 8
    assert set(fit.intervals().to_frame().state) == {"home", "cart"}


def test_censored_sequences_have_note_and_invalid_endings_raise():
    data = mk.Sequences.of([["a", "buy"], ["a", "a"], ["a"]])
    assert "2 sequence(s) stop in another state" in str(mk.fit_chain(data))
    smoothed = mk.fit_chain(data, absorbing="buy", end="exit", smoothing=1).model
    assert [each.tolist() for each in smoothed.closed_classes()] == [["buy"], ["exit"]]
    with pytest.raises(ValueError, match="absorbing has 'Buy', but the states are 'a', 'buy'"):
        mk.fit_chain(data, absorbing="Buy")
    with pytest.raises(ValueError, match="require order 1"):
        mk.fit_chain(data, end="exit", order=2)
