"""Chains in continuous time, against the matrix exponential and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import markovia as mk

RATES = np.array([[-3, 2, 1], [0.5, -0.5, 0], [1, 4, -5]])


@pytest.fixture
def chain(convert_matrix):
    return mk.ContinuousChain(convert_matrix(RATES), states="abc")


@pytest.mark.parametrize("interval", [0, 1e-9, 0.3, 40])
def test_transition_matrix(chain, interval):
    assert_allclose(chain.transition_matrix(interval), expm(RATES * interval), rtol=1e-11)


def test_stationary_distribution(chain):
    assert_allclose(chain.stationary_distribution() @ RATES, 0, atol=1e-15)
    assert_allclose(chain.distribution(1e15, "b"), chain.stationary_distribution())


def test_mean_first_passage_times(chain):
    assert_allclose(chain.mean_first_passage_times("a"), [0, 2, 0.2 + 0.8 * 2])


def test_log_likelihood(chain):
    actual = chain.log_likelihood([0, 1, 1.5], ["a", "c", "b"], until=3.5)
    assert_allclose(actual, np.log(1 / 3 * 1 * 4) - 3 * 1 - 5 * 0.5 - 0.5 * 2)


def test_fit_jumps_recovers_rates(chain):
    times, states = chain.sample(200_000, seed=0)
    fit = mk.fit_jumps(times, states, until=200_000)
    assert_allclose(fit.model.rates, RATES, rtol=0.05)
    lower, upper = fit.intervals(0.999)
    assert ((lower <= RATES) & (upper >= RATES))[RATES >= 0].all()
    assert_allclose(fit.log_likelihood, fit.model.log_likelihood(times, states, 200_000))


def test_save_and_load(chain, tmp_path):
    chain.save(tmp_path / "chain.json")
    assert mk.load(tmp_path / "chain.json") == chain


def test_sample_stops_in_absorbing_state():
    chain = mk.ContinuousChain([[0, 2], [0, 0]], start=[1, 0])
    assert chain.sample(1e9, seed=0).states.tolist() == [0, 1]


def test_fit_jumps_refuses_visits_unless_repeats_are_allowed():
    with pytest.raises(ValueError, match=r"step 1 repeats a state.*fit_panel"):
        mk.fit_jumps([0, 1, 3, 4], "aabb")
    assert_allclose(mk.fit_jumps([0, 1, 3, 4], "aabb", allow_repeats=True).model.rates[0, 1], 1 / 3)
    assert_allclose(mk.fit_jumps([0, 3, 4], "abb").exposure, [3, 1])


def test_fit_jumps_requires_until_only_where_a_rate_depends_on_it():
    states = mk.Sequences.of(["aba", "ba"])
    with pytest.raises(ValueError, match=r"2 sequence.*state 'a'.*until"):
        mk.fit_jumps([0, 2, 3, 0, 4], states)
    assert_allclose(mk.fit_jumps([0, 2, 3, 0, 4], states, until=50).exposure, [95, 5])
    assert_allclose(
        mk.fit_jumps([0, 2, 0, 4], mk.Sequences.of(["ad", "ad"])).model.rates[0, 1], 2 / 6
    )
    assert_allclose(
        mk.fit_jumps(np.tile(np.arange(1001), 2), mk.Sequences.of(["ab" * 500 + "a"] * 2)).exposure,
        1000,
    )
