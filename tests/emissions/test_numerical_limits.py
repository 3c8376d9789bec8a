"""Inference at the limits of precision, support and size."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import markovia as mk


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf])
@pytest.mark.parametrize("columns", [slice(None), 0])
def test_invalid_log_score_raises(invalid_value, columns):
    scores = np.zeros((5, 2))
    scores[3, columns] = invalid_value
    with pytest.raises(ValueError, match=r"step 3.*not NaN or inf"):
        mk.HMM([1, 0], np.eye(2), mk.LogScores(2)).log_likelihood(scores)


@pytest.mark.parametrize("angle", [np.pi, -np.pi, 3.141593, -3.1416, float(np.float32(np.pi))])
def test_residual_of_angle_on_branch_cut_uses_rounding_interval(angle):
    uniform = mk.HMM([1], [[1]], mk.VonMises([0], [0]))
    assert_allclose(uniform.residuals([angle]), np.sign(angle) * stats.norm.isf(0.25 / 360))


def compute_exact_log_probability(count, mean, size):
    with localcontext(prec=60, Emin=-(10**9)):
        mean, size = Decimal(mean), Decimal(size)
        probability = Decimal(1)
        for k in range(count):
            probability *= (size + k) / (k + 1) * mean / (size + mean)
        return float(probability.ln() + size * (size / (size + mean)).ln())


@pytest.mark.parametrize("size", [1e-4, 0.7, 19.5, 20, 1e3, 1e7, 1e12, 1e20])
@pytest.mark.parametrize("mean", [1e-9, 0.3, 25, 2e4])
def test_negative_binomial_matches_exact_arithmetic(mean, size):
    counts = [0, 1, 19, 20, 300, 20_100]
    expected = [compute_exact_log_probability(count, mean, size) for count in counts]
    actual = mk.NegativeBinomial([mean], [size]).log_density(counts)[:, 0]
    assert_allclose(actual, expected, rtol=1e-12)


def test_negative_binomial_with_large_size_is_poisson():
    model, poisson = (
        mk.HMM([1], [[1]], emission)
        for emission in (mk.NegativeBinomial([3], [1e18]), mk.Poisson([3]))
    )
    assert_allclose(model.residuals([0, 2, 9]), poisson.residuals([0, 2, 9]), atol=1e-6)
    assert model.sample(10_000, seed=0).observations.mean() == pytest.approx(3, abs=0.1)
