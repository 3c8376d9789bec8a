"""`fit_panel`, against closed forms and the results of R's msm 1.8.2 on transplant check-ups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad_vec

import markovia as mk

TOPOLOGY = [[0, 1, 0, 1], [1, 0, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]]


@pytest.fixture(scope="module")
def check_ups(get_dataset_path):
    return pd.read_csv(get_dataset_path("series/cav.csv"))


def fit_check_ups(frame, **options):
    data = mk.Sequences.from_frame(frame, "state", sequence="PTNUM", time="years")
    return mk.fit_panel(data, topology=TOPOLOGY, **options)


def test_check_ups_match_msm(check_ups):
    assert_allclose(-2 * fit_check_ups(check_ups).log_likelihood, 3986.087077, atol=1e-6)
    result = fit_check_ups(check_ups, exact_states=[4])
    assert_allclose(-2 * result.log_likelihood, 3968.797881, atol=1e-6)
    interval, is_free = result.intervals()["rates"], np.array(TOPOLOGY, bool)
    assert_allclose(
        interval.lower[is_free],
        [0.11136, 0.03410, 0.16754, 0.27317, 0.01133, 0.07952, 0.23821],
        atol=2e-5,
    )
    assert_allclose(
        interval.upper[is_free],
        [0.14684, 0.05293, 0.30246, 0.42967, 0.14313, 0.21458, 0.39426],
        atol=2e-5,
    )
    assert_allclose(
        result.model.compute_expected_times(10), [5.60254, 1.17223, 0.71779, 2.50744], atol=1e-4
    )


def test_hazard_ratios_match_msm(check_ups):
    result = fit_check_ups(check_ups, exact_states=[4], transition_formula="dage")
    assert_allclose(-2 * result.log_likelihood, 3930.911017, atol=1e-4)
    ratios = result.intervals()["hazard_ratios"]
    assert_allclose(
        [each[0, 1, 0] for each in (ratios.estimate, ratios.lower, ratios.upper)],
        [1.019819, 1.007619, 1.032166],
        atol=2e-5,
    )
    old, young = (result.model.fix_covariates({"dage": age}).rates[0, 3] for age in (41, 40))
    assert_allclose([old / young, result.model.hazard_ratios["dage"][0, 3]], 1.034889, atol=2e-5)


def test_censored_states_match_msm(check_ups):
    is_censored = check_ups.state.isin([2, 3]) & (check_ups.index % 3 == 2)
    states = [
        {2, 3} if flag else state for flag, state in zip(is_censored, check_ups.state, strict=True)
    ]
    result = fit_check_ups(check_ups.assign(state=states), exact_states=[4])
    assert_allclose(-2 * result.log_likelihood, 3794.765482, atol=1e-5)


def test_equal_intervals_give_the_logarithm_of_the_observed_frequencies(tmp_path):
    counts = {"aa": 70, "ab": 30, "ba": 10, "bb": 40}
    states = list("".join(pair * count for pair, count in counts.items()))
    result = mk.fit_panel(mk.Sequences(states, [2] * 150, times=[0, 2.5] * 150))
    assert_allclose(result.model.transition_matrix(2.5), [[0.7, 0.3], [0.2, 0.8]], atol=1e-7)
    assert_allclose(
        result.log_likelihood, np.dot(list(counts.values()), np.log([0.7, 0.3, 0.2, 0.8]))
    )
    assert (result.n_parameters, result.n_observations) == (2, 150)
    interval = result.compute_interval(lambda chain: chain.transition_matrix(2.5)[0, 1])
    assert_allclose(interval.standard_error, np.sqrt(0.7 * 0.3 / 100), rtol=1e-3)
    result.model.save(tmp_path / "chain.json")
    assert mk.load(tmp_path / "chain.json") == result.model


def test_exact_deaths_give_deaths_over_exposure_whatever_the_other_rows():
    """An unknown state, or a repeated death, adds nothing."""
    states = ["alive", "alive", "dead", "dead", "alive", None, "dead", "alive", "alive"]
    data = mk.Sequences(states, [4, 3, 2], times=[0, 1, 3, 9, 0, 2, 4, 0, 5])
    result = mk.fit_panel(data, exact_states="dead")
    assert_allclose(result.model.rates, [[-2 / 12, 2 / 12], [0, 0]], atol=1e-7)


def test_expected_times_integrate_the_distribution():
    chain = mk.ContinuousChain([[0, 2, 0], [1e3, 0, 0.1], [0, 0, 0]], start=[0.3, 0.7, 0])
    assert_allclose(chain.compute_expected_times(7), quad_vec(chain.distribution, 0, 7)[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"topology": "left-to-right"}, "sequence 1, step 2 changes from 'b' to 'a', but topology"),
        ({"exact_states": ["b"]}, "sequence 1, step 2 changes from 'b' to 'a'"),
        ({"exact_states": ["b"], "topology": np.ones((2, 2))}, "must be absorbing"),
        ({"exact_states": ["c"]}, "'c' is not one of the states"),
        ({"states": ["a", "c"]}, "'b'"),
    ],
)
def test_forbidden_changes_are_located(options, message):
    with pytest.raises(ValueError, match=message):
        mk.fit_panel(mk.Sequences(list("ababa"), [2, 3], times=[0, 1, 0, 1, 2]), **options)
