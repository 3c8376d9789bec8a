"""The chain rule and the prior's gradient in each domain, against central differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from markovia.core import domains
from markovia.core.coefficients import Coefficients
from tests.families import COVARIANCES, MEANS, VARIANCES

DISTRIBUTIONS = np.array([[0.2, 0.5, 0.3, 0], [0.1, 0.1, 0.6, 0.2]])
CASES = {
    "real": (domains.REAL, MEANS),
    "positive": (domains.POSITIVE, VARIANCES),
    "rate": (domains.RATE, VARIANCES * 0.9),
    "probability": (domains.PROBABILITY, DISTRIBUTIONS),
    "simplex": (domains.SIMPLEX, DISTRIBUTIONS),
    "sparse": (domains.Simplex(np.array([0, 1, 0, 1, 0])), np.array([0.2, 0.9, 0.5, 0.1, 0.3])),
    "covariance": (domains.COVARIANCE, COVARIANCES),
    "tied": (domains.Shared(domains.COVARIANCE, 0), COVARIANCES[[0, 0]]),
    "spherical": (domains.Shared(domains.POSITIVE, -1), VARIANCES[:, [1, 1, 1]]),
    "coefficients": (Coefficients(np.triu(COVARIANCES[0]), "abc"), MEANS),
}


def compute_central_differences(function, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([function(x + step) - function(x - step) for step in steps], x.shape) / 2e-6


def assert_chain_rule_holds(domain, coordinates, current, fixed):
    def constrain_coordinates(x):
        return domain.apply_fixed_values(domain.constrain_values(x), current, fixed)

    gradients = np.random.default_rng(0).normal(size=current.shape)
    expected = compute_central_differences(
        lambda x: np.vdot(gradients, constrain_coordinates(x)), coordinates
    )
    actual = domain.transform_gradients(constrain_coordinates(coordinates), gradients, fixed)
    assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("fixed_stride", [None, 1, 4])
def test_chain_rule_matches_central_differences(name, fixed_stride):
    (domain, values), fixed = CASES[name], None
    if fixed_stride:
        fixed = np.arange(values.size).reshape(values.shape) % fixed_stride == 0
    assert_chain_rule_holds(domain, domain.unconstrain_values(values), values, fixed)


def test_chain_rule_holds_active_lower_bound():
    domain = domains.BoundedSimplex(None, np.array([[0.4, 0, 0, 0], [0, 0, 0.5, 0]]))
    assert_chain_rule_holds(domain, domain.unconstrain_values(DISTRIBUTIONS), DISTRIBUTIONS, None)


@pytest.mark.parametrize("name", ["rate", "probability", "sparse", "coefficients"])
def test_prior_gradients_match_central_differences(name):
    domain, values = CASES[name]
    values = values + 0.01
    counts = np.random.default_rng(0).random(values.shape)
    expected = compute_central_differences(
        lambda x: np.vdot(counts, domain.compute_log_prior(x)), values
    )
    assert_allclose(domain.compute_prior_gradients(values, counts), expected, rtol=1e-6)
