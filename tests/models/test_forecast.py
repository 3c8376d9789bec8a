"""Forecasts and pseudo-residuals, against likelihood ratios and simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import markovia as mk
from tests.families import EXAMPLES

TRANSITIONS = [[0.9, 0.1], [0.2, 0.8]]
NUMERIC_FAMILIES = sorted(name for name in EXAMPLES if name not in ("categorical", "custom"))


def test_forecast_matches_likelihood_ratios():
    model, x = mk.HMM([0.5, 0.5], TRANSITIONS, mk.Poisson([2, 9])), [1, 8, 11]
    forecast = model.forecast(x, 3)
    assert_allclose(forecast.states, model.filter([*x, None, None, None])[3:])
    log_joints = np.array([model.log_likelihood([*x, None, None, count]) for count in range(60)])
    log_ratios = log_joints - model.log_likelihood(x)
    assert_allclose(forecast.log_density(range(60))[2], log_ratios)
    assert_allclose(forecast.expected[2], np.exp(log_ratios) @ np.arange(60))
    for level in 0.01, 0.5, 0.975:
        assert forecast.quantile(level)[2] == np.searchsorted(np.cumsum(np.exp(log_ratios)), level)
    batch_forecast = model.forecast(mk.Sequences.of([[0], x]), 3)
    assert_allclose(batch_forecast.quantile(0.9)[1], forecast.quantile(0.9))


@pytest.mark.parametrize("family", NUMERIC_FAMILIES)
def test_forecast_matches_simulation(family):
    emission, rng = EXAMPLES[family].emission, np.random.default_rng(0)
    model = mk.HMM([1, 0], TRANSITIONS, emission)
    x = model.sample(30, seed=rng).observations
    forecast = model.forecast(x, 1)
    states = mk.Sequences(rng.choice(2, 20_000, p=forecast.states[0]), [1] * 20_000)
    samples = emission.sample_sequences(states, rng, x[-emission.lag_count :])
    mean, quantile = forecast.expected[0], forecast.quantile(0.8)[0]
    winding_numbers = np.round((samples - mean) / (2 * np.pi)) * emission.circular_mask
    samples = samples - 2 * np.pi * winding_numbers
    assert ((samples <= quantile).mean(0) > 0.785).all()
    assert ((samples < quantile).mean(0) < 0.815).all()
    if not any(emission.circular_mask):
        assert (np.abs(mean - samples.mean(0)) < 0.04 * samples.std(0)).all()


@pytest.mark.parametrize("family", NUMERIC_FAMILIES)
def test_true_model_residuals_are_standard_normal(family):
    model = mk.HMM([1, 0], TRANSITIONS, EXAMPLES[family].emission)
    residuals = model.residuals(model.sample(3000, seed=1).observations, seed=0)
    for column in residuals.reshape(3000, -1)[model.emission.lag_count :].T:
        assert stats.kstest(column, "norm").pvalue > 0.001
        assert abs(np.corrcoef(column[1:], column[:-1])[0, 1]) < 0.06


def test_residuals_keep_precision_in_both_tails():
    model = mk.HMM([1], [[1]], mk.Gaussian([0], [1]))
    assert_allclose(model.residuals([20, np.nan, -20]), [20, np.nan, -20])
