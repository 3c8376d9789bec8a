"""The numerical parts of the gamma and negative binomial M-steps, against SciPy's solvers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import markovia as mk
from markovia.emissions.roots import estimate_gamma_shape


def test_gamma_shape_inverts_its_statistic():
    shapes = np.logspace(-3, 4, 200)
    assert_allclose(
        estimate_gamma_shape(np.log(shapes) - special.digamma(shapes), 1e-4, 1e6), shapes, rtol=1e-9
    )
    statistics = np.array([-1.0, 0.0, 1e300, np.inf, np.nan])
    assert_allclose(estimate_gamma_shape(statistics, 0.1, 1e6), [1e6, 1e6, 0.1, 0.1, np.nan])


@pytest.mark.parametrize(("mean", "size"), [(3e6, 40), (1e9, 0.15), (200, 1.5), (1e6, 1e5)])
def test_negative_binomial_size_solves_the_score_equation(mean, size):
    model = mk.HMM([1], [[1]], mk.NegativeBinomial([mean], [size]))
    counts = model.sample(3000, seed=0).observations
    assert len(np.unique(counts)) > 500

    def compute_score(r):
        return (
            np.mean(special.digamma(counts + r)) - special.digamma(r) - np.log1p(counts.mean() / r)
        )

    expected = optimize.brentq(compute_score, size / 2, size * 2, xtol=1e-14)
    assert_allclose(
        mk.baum_welch(model, counts, iterations=1).model.emission.sizes, expected, rtol=1e-7
    )
