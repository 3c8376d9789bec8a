"""One-state fits against statsmodels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk

from .cases import CASES, FORMULA, build_columns, create_covariates, create_emission, sample_data

sm = pytest.importorskip("statsmodels.api", reason="compares with statsmodels")


def fit_one_state(name):
    """The fit to data from state 0 of a case, its responses, and the design in the user's units."""
    case, covariates = CASES[name], create_covariates(300)
    emission = create_emission(case, covariates).select_states(np.array([0]))
    _, data = sample_data(mk.HMM([1], [[1]], emission), covariates)
    recipe = mk.Regression.recipe(FORMULA, case.family)
    result = mk.fit(data, states=1, emission=recipe, pseudocounts=0, tolerance=1e-14, restarts=1)
    return result, data.values, build_columns(data)


PEERS = {
    "gaussian": lambda y, x: sm.OLS(y, x).fit(),
    "poisson": lambda y, x: sm.GLM(y, x, sm.families.Poisson()).fit(tol=1e-13),
    "bernoulli": lambda y, x: sm.GLM(y, x, sm.families.Binomial()).fit(tol=1e-13),
    "binomial": lambda y, x: sm.GLM(np.c_[y, 7 - y], x, sm.families.Binomial()).fit(tol=1e-13),
    "categorical": lambda y, x: sm.MNLogit(y, x).fit(disp=False),
}


@pytest.mark.parametrize("name", PEERS)
def test_one_state_matches_statsmodels(name):
    result, y, columns = fit_one_state(name)
    expected = PEERS[name](y, columns)
    assert result.log_likelihood == pytest.approx(expected.llf, abs=1e-8)
    assert result.n_parameters == expected.params.size + (name == "gaussian")
    interval, index = (
        result.intervals()["coefficients"],
        np.s_[0, 1:] if name == "categorical" else 0,
    )
    assert_allclose(result.model.emission.coefficients[index], expected.params.T, rtol=1e-6)
    correction = np.sqrt(297 / 300) if name == "gaussian" else 1  # OLS has an unbiased variance.
    assert_allclose(interval.standard_error[index], correction * expected.bse.T, rtol=1e-4)


def test_negative_binomial_matches_statsmodels():
    result, y, columns = fit_one_state("negative binomial")
    expected = sm.NegativeBinomial(y, columns).fit(method="bfgs", gtol=1e-9, maxiter=500, disp=0)
    emission = result.model.emission
    assert result.log_likelihood == pytest.approx(expected.llf, abs=1e-7)
    assert_allclose([*emission.coefficients[0], 1 / emission.sizes[0]], expected.params, rtol=1e-5)


def test_gamma_matches_statsmodels():
    result, y, columns = fit_one_state("gamma")
    expected = sm.GLM(y, columns, sm.families.Gamma(sm.families.links.Log())).fit(tol=1e-13)
    assert_allclose(result.model.emission.coefficients[0], expected.params, rtol=1e-6)


def test_several_columns_match_least_squares():
    result, y, columns = fit_one_state("full")
    expected = np.linalg.lstsq(columns, y)[0]
    assert_allclose(result.model.emission.coefficients[0], expected.T)
    assert_allclose(
        result.model.emission.covariances[0], np.cov((y - columns @ expected).T, ddof=0)
    )
