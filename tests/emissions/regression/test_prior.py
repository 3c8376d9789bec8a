"""The default prior of the coefficients, and perfect separation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import markovia as mk
from markovia.training.separation import MIN_INFORMATION

from .cases import CASES, FORMULA, create_covariates, simulate_case

COVARIATES = create_covariates(200)


def fit_one_state(y, family, covariates=COVARIATES, formula=FORMULA, **options):
    data, recipe = mk.Sequences(y, [len(y)], covariates), mk.Regression.recipe(formula, family)
    return mk.fit(data, states=1, emission=recipe, restarts=1, tolerance=1e-13, **options)


def find_separated_coefficients(result):
    statistics = result.objective.run_e_step(result.model).statistics.emission
    return result.model.emission.find_separated_entries(statistics, MIN_INFORMATION)["coefficients"]


@pytest.mark.parametrize("family", [mk.Bernoulli, mk.Categorical])
def test_perfect_separation_gives_finite_coefficients(family):
    y = (COVARIATES["x"] > 10.5).astype(int)
    result, unpenalized = fit_one_state(y, family), fit_one_state(y, family, pseudocounts=0)
    assert result.converged
    assert 3 < result.model.emission.named_coefficients["x"].max() < 10
    assert unpenalized.model.emission.named_coefficients["x"].max() > 100
    for each in result, unpenalized:
        assert find_separated_coefficients(each)[..., 1].any()


@pytest.mark.parametrize("family", [mk.Poisson, mk.NegativeBinomial, mk.Binomial.recipe(trials=3)])
def test_state_of_zeros_has_finite_coefficients(family):
    states = np.arange(200) // 100
    y = np.random.default_rng(0).binomial(3, 0.5, 200) * states
    data = mk.labelled(mk.Sequences(y, [200], COVARIATES), states)
    result = mk.fit(data, states=2, emission=mk.Regression.recipe(FORMULA, family), restarts=1)
    assert result.converged
    emission = result.model.emission
    assert np.abs(emission.coefficients).max() < 10
    assert emission.log_density(data)[:100, 0].sum() > -1
    assert_array_equal(find_separated_coefficients(result), [[True] * 3, [False] * 3])


def test_only_level_without_events_is_separated():
    levels = np.tile(list("abcd"), 50)
    y = np.random.default_rng(0).poisson(3, 200) * (levels != "c")
    result = fit_one_state(y, mk.Poisson, COVARIATES | {"group": levels}, "x + group")
    assert_array_equal(find_separated_coefficients(result), [[False, False, False, True, False]])


def test_prior_does_not_depend_on_reference_symbol():
    y = np.digitize(COVARIATES["x"] + COVARIATES["z"] / 2, [9, 12])
    first, second = (
        fit_one_state(y, mk.Categorical.recipe(symbols=symbols)).model.emission.coefficients[0]
        for symbols in ([0, 1, 2], [2, 0, 1])
    )
    assert_allclose(second[[1, 2, 0]] - second[1], first, atol=1e-4)


def test_two_symbols_have_prior_of_bernoulli():
    y = (COVARIATES["x"] > 10.5).astype(int)
    bernoulli, categorical = (fit_one_state(y, each) for each in (mk.Bernoulli, mk.Categorical))
    expected = bernoulli.model.emission.coefficients
    assert_allclose(categorical.model.emission.coefficients[:, 1], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["gaussian", "student", "gamma"])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_unit_of_response_changes_only_scale(name, scale):
    _, states, data = simulate_case(CASES[name], 200)
    recipe = mk.Regression.recipe(FORMULA, CASES[name].family, shared="z")
    first, second = (
        mk.fit(mk.labelled(each, states), states=2, emission=recipe, restarts=1, tolerance=1e-13)
        for each in (data, data.with_values(data.values * scale))
    )
    assert "coefficients" not in first.objective.prior.terms
    assert second.log_likelihood + 200 * np.log(scale) == pytest.approx(first.log_likelihood)


@pytest.mark.parametrize("name", ["poisson", "categorical"])
def test_domain_gradients_match_central_differences(name):
    emission = simulate_case(CASES[name], 50, shared=["x"])[0].emission
    domain, values = emission.domains["coefficients"], emission.coefficients
    rng = np.random.default_rng(0)
    pseudocounts, direction = rng.random((2, *values.shape))
    center = domain.unconstrain_values(values)
    assert_allclose(domain.constrain_values(center), values, atol=1e-12)
    low, high = (
        np.sum(pseudocounts * domain.compute_log_prior(domain.constrain_values(center + step)))
        for step in (-direction, direction)
    )
    gradients = domain.compute_prior_gradients(values, pseudocounts)
    actual = np.sum(domain.transform_gradients(values, gradients, None) * direction)
    assert actual == pytest.approx((high - low) / 2)


def test_gamma_allows_unobserved_zero_by_default():
    y = np.random.default_rng(0).gamma(2, size=200)
    emission = fit_one_state(y, mk.Gamma).model.emission
    assert_allclose(emission.zero_probabilities, [0.5 / 201])
    assert fit_one_state(y, mk.Gamma, pseudocounts=0).model.emission.zero_probabilities is None
