"""`marginals` describes the N states, and agrees with their samples."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import markovia as mk
from tests.families import EXAMPLES

WITHOUT_MARGINALS = {"categorical", "product", "autoregressive", "vector autoregressive", "custom"}


@pytest.mark.parametrize(
    "name", sorted(EXAMPLES.keys() - WITHOUT_MARGINALS - {"von mises", "wrapped cauchy"})
)
def test_marginals_match_samples(name):
    emission, sample_count = EXAMPLES[name].emission, 20_000
    states = np.tile([0, 1], sample_count)
    samples = emission.sample(states, np.random.default_rng(0)).reshape(sample_count, 2, -1)
    marginals = emission.marginals()
    assert marginals.mean().shape == (2, emission.n_columns)
    standard_errors = samples.std(axis=0) / np.sqrt(sample_count)
    assert (np.abs(marginals.mean() - samples.mean(axis=0)) < 5 * standard_errors).all()
    thresholds = np.quantile(samples, [0.1, 0.5, 0.9], axis=0, method="lower")
    frequencies = (samples <= thresholds[:, None]).mean(axis=1)
    assert_allclose(marginals.cdf(thresholds), frequencies, atol=0.015, strict=True)
    assert_allclose(marginals.sf(thresholds), 1 - frequencies, atol=0.015, strict=True)


@pytest.mark.parametrize("name", sorted(WITHOUT_MARGINALS))
def test_undefined_marginals_raise(name):
    with pytest.raises(ValueError, match="does not define `marginals`"):
        EXAMPLES[name].emission.marginals()


def test_mixture_marginals_at_scalar():
    emission = mk.GaussianMixture([[0.25, 0.75], [1, 0]], [[0, 4], [1, 9]], np.ones((2, 2)))
    marginals, normal = emission.marginals(), stats.norm()
    assert_allclose(marginals.mean(), [[3.0], [1.0]], strict=True)
    assert_allclose(marginals.cdf(1), [[normal.cdf([1, -3]) @ [0.25, 0.75]], [0.5]], strict=True)
    assert_allclose(marginals.sf(30), [[0.75 * normal.sf(26)], [normal.sf(29)]], strict=True)


def test_gamma_marginals_include_zero_mass():
    marginals = mk.Gamma([1], [2], zero_probabilities=[0.25]).marginals()
    x = np.array([-1, 0, 2])[:, None, None]
    assert_allclose(marginals.mean(), [[1.5]])
    assert_allclose(marginals.sf(x).ravel(), [1, 0.75, 0.75 / np.e])
    assert_allclose(marginals.cdf(x).ravel(), [0, 0.25, 1 - 0.75 / np.e])
