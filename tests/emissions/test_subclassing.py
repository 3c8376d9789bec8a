"""Subclasses of built-in emission families, and `replace`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import markovia as mk
from tests.families import EXAMPLES

START, TRANSITIONS = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
NON_OVERRIDABLE_NAMES = {"product", "autoregressive", "vector autoregressive", "log-normal"}
NON_OVERRIDABLE_NAMES |= {"zero-inflated poisson", "zero-inflated weibull"}


@pytest.mark.parametrize("name", sorted(EXAMPLES.keys() - NON_OVERRIDABLE_NAMES))
def test_overridden_log_density_is_used_and_can_call_super(name):
    emission = EXAMPLES[name].emission

    class Tempered(type(emission)):
        def log_density(self, x):
            return super().log_density(x) / 2

    observations = (
        mk.HMM(START, TRANSITIONS, emission).sample(50, seed=0).observations.astype(float)
    )
    scores = emission.log_density(observations) / 2
    observations[7], scores[7] = np.nan, 0
    actual = mk.HMM(START, TRANSITIONS, Tempered(**emission.arguments)).forward(observations)
    assert_allclose(actual, mk.HMM(START, TRANSITIONS, mk.LogScores(2)).forward(scores))


def test_overridden_statistics_are_used():
    class Winsorized(mk.Gaussian):
        def statistics(self, x, weights):
            return super().statistics(x.clip(-2, 2), weights)

    model = mk.HMM([1], [[1]], Winsorized([0], [1]))
    fitted = mk.baum_welch(model, [-1, 0, 1, 100], iterations=1).model
    assert_allclose(fitted.emission.means, 0.5)


@pytest.mark.parametrize("family", [mk.Autoregressive, mk.Product, mk.Stacked, mk.Tied])
def test_unsupported_override_raises(family):
    with pytest.raises(TypeError, match="cannot override log_density"):
        type("Overriding", (family,), {"log_density": lambda self, x: x})


@pytest.mark.parametrize("name", EXAMPLES)
def test_replace_validates_every_parameter(name):
    emission = EXAMPLES[name].emission
    for key, values in emission.parameters.items():
        assert emission.replace(**{key: values.tolist()}) == emission
        with pytest.raises(ValueError, match="must be finite"):
            emission.replace(**{key: values * np.nan})
        with pytest.raises(ValueError, match=f"{key} has shape"):
            emission.replace(**{key: values[:1]})
    with pytest.raises(ValueError, match="not 'unknown'"):
        emission.replace(unknown=[1, 2])


def test_replace_rejects_values_outside_domain():
    with pytest.raises(ValueError, match=r"variances\[1\] is -1"):
        mk.Gaussian([0, 1], [1, 1]).replace(variances=[1, -1])
    with pytest.raises(ValueError, match=r"sums to 1\.2"):
        mk.Categorical([[0.5, 0.5]]).replace(probabilities=[[0.6, 0.6]])


def test_subclass_with_its_own_marginals_may_have_point_masses():
    class RoundedGaussian(mk.Gaussian):
        def marginals(self):
            return stats.poisson(self.means[:, None])

    residuals = mk.HMM([1], [[1]], RoundedGaussian([3.0], [3.0])).residuals([3.0, 12.0])
    expected = stats.norm.isf(stats.poisson(3).sf([3, 12]) + stats.poisson(3).pmf([3, 12]) / 2)
    np.testing.assert_allclose(residuals, expected)
