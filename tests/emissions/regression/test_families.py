"""The conformance suite for a regression of every family."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import markovia as mk
from markovia.core import differences
from tests.models.test_gradients import assert_gradients_match

from .cases import (
    CASES,
    FORMULA,
    build_columns,
    create_covariates,
    list_shared_names,
    remove_steps,
    simulate_case,
)

UNIVARIATE_CASES = [name for name, case in CASES.items() if case.create_distribution]


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture(params=[False, True], ids=["separate", "shared"])
def shared(request, case):
    return list_shared_names(case) if request.param else ()


def compute_reference_scores(case, emission, state, data):
    y, predictors = data.values, build_columns(data) @ emission.coefficients[state].T
    if case.create_distribution:
        distribution = case.create_distribution(emission, state, predictors)
        return getattr(distribution, "logpmf", None) or distribution.logpdf, y
    if emission.family is mk.Categorical:
        return lambda codes: special.log_softmax(predictors, axis=1)[range(len(y)), codes], y
    if emission.family is mk.Gamma:
        mass = emission.zero_probabilities[state]
        density = CASES["gamma"].create_distribution(emission, state, predictors).logpdf
        return lambda x: np.where(x == 0, np.log(mass), np.log1p(-mass) + density(x)), y
    covariance = next(iter(case.arguments.values()))[state]
    return stats.multivariate_normal(cov=covariance, mean=[0, 0]).logpdf, y - predictors


def test_density_matches_scipy(case):
    model, _, data = simulate_case(case, 50)
    pairs = [compute_reference_scores(case, model.emission, state, data) for state in (0, 1)]
    expected = np.column_stack([score(values) for score, values in pairs])
    expected[[3, 49]] = 0
    actual = model.emission.log_density(remove_steps(data, [3, 49]))
    assert_allclose(actual, expected, rtol=1e-10, atol=1e-12)


def test_gradients_match_central_differences(case, monkeypatch):
    monkeypatch.delattr(differences, "_differentiate_parameter")
    model, _, data = simulate_case(case, 60, lengths=[40, 1, 19])
    assert_gradients_match(model, remove_steps(data, [5, 50]))


def test_missing_data_has_zero_gradients(case):
    model, _, data = simulate_case(case, 10)
    gradients = model.compute_gradients(remove_steps(data, slice(None)))
    for name, values in model.emission.parameters.items():
        assert_array_equal(gradients[name], np.zeros_like(values), strict=True)


def test_fit_reaches_maximum_near_true_model(case, shared):
    model, _, data = simulate_case(case, 600, shared=shared)
    data, recipe = remove_steps(data, [7, 8]), mk.Regression.recipe(FORMULA, case.family, shared)
    result = mk.fit(data, states=2, emission=recipe, pseudocounts=0, restarts=6)
    local = mk.baum_welch(model, data, accelerated=True, tolerance=1e-10)
    assert result.converged
    assert result.log_likelihood > local.log_likelihood - 1e-3
    assert np.diff(local.history).min() > -1e-9
    # The likelihood ratio statistic is chi-square, which also checks the parameter count.
    statistic = 2 * (result.log_likelihood - model.log_likelihood(data)[0])
    assert 1e-3 < stats.chi2.cdf(statistic, result.n_parameters) < 1 - 1e-3
    assert result.model.emission.changed() == result.model.emission  # Validates shared values.


@pytest.mark.parametrize("has_prior", [False, True])
def test_em_converges_to_constrained_stationary_point(case, shared, has_prior):
    model, _, data = simulate_case(case, 400, shared=shared)
    emission = model.emission
    mask = np.zeros(emission.coefficients.shape, bool)
    mask[0, ..., 2] = True
    options = {"fixed": {"coefficients": mask}, "pseudocounts": {"coefficients": 0.5 * has_prior}}
    result = mk.baum_welch(model, data, accelerated=True, tolerance=1e-14, **options)
    fitted, domain = result.model.emission, emission.domains["coefficients"]
    assert_array_equal(fitted.coefficients[mask], emission.coefficients[mask])
    assert np.diff(result.history).min() > -1e-9

    objective, center = result.objective, domain.unconstrain_values(fitted.coefficients)
    for direction in np.random.default_rng(0).normal(size=(3, *center.shape)):
        pair = [{"coefficients": center + step * direction} for step in (-1e-6, 1e-6)]
        models = [objective.constraints.apply_coordinates(result.model, each) for each in pair]
        low, high = map(objective.compute_log_posterior, models)
        assert abs(high - low) / 2e-6 < 1e-3


def test_em_preserves_parameters_of_unvisited_state(case):
    model, _, data = simulate_case(case, 50)
    result = mk.baum_welch(mk.HMM([1, 0], np.eye(2), model.emission), data, iterations=2)
    for name, values in model.emission.parameters.items():
        assert_array_equal(result.model.emission.parameters[name][1], values[1])


def test_unit_of_covariate_changes_only_its_coefficient(case, shared):
    _, states, data = simulate_case(case, 200, shared=shared)
    recipe = mk.Regression.recipe(FORMULA, case.family, shared)
    converted = data.with_covariates({**data.covariates, "x": data.covariates["x"] * 1e-7 + 1e-3})
    first, second = (
        mk.fit(mk.labelled(each, states), states=2, emission=recipe, restarts=1, tolerance=1e-13)
        for each in (data, converted)
    )
    assert second.log_likelihood == pytest.approx(first.log_likelihood, abs=1e-5)
    expected, actual = (each.model.emission.named_coefficients for each in (first, second))
    assert_allclose(actual["x"] * 1e-7, expected["x"], rtol=1e-4, atol=1e-6)
    assert_allclose(actual["z"], expected["z"], rtol=1e-4, atol=1e-6)


def test_supervised_fit_exceeds_true_likelihood(case, shared):
    model, states, data = simulate_case(case, 400, shared=shared)
    recipe = mk.Regression.recipe(FORMULA, case.family, shared)
    fitted = mk.fit_labelled(data, states, emission=recipe)
    assert 0 < fitted.log_conditional(data, states) - model.log_conditional(data, states) < 25


def test_save_and_pickle_round_trip(case, shared, tmp_path):
    model, _, data = simulate_case(case, 100, shared=shared)
    recipe = mk.Regression.recipe(FORMULA, case.family, shared)
    fitted = mk.fit(data, states=2, emission=recipe, restarts=1, iterations=2).model
    fitted.save(tmp_path / "model.json")
    for copy in mk.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fitted)):
        assert copy == fitted != model
        assert copy.log_likelihood(data) == fitted.log_likelihood(data)
    assert "intercept" in str(fitted.summary())


@pytest.mark.parametrize("name", UNIVARIATE_CASES)
def test_bound_rows_match_scipy(name):
    case = CASES[name]
    model, _, data = simulate_case(case, 30)
    emission, rows = model.emission, np.array([4, 9, 2, 20])
    covariates = create_covariates(30)
    covariates["z"][9] = np.nan
    bound = emission.bind_covariates(data.with_covariates(covariates), rows)
    predictors = emission.coefficients @ build_columns(data)[rows].T
    distributions = [case.create_distribution(emission, *each) for each in enumerate(predictors)]
    y, mask = data.values[rows], np.array([[1], [np.nan], [1], [1]])
    for upper, method in (False, "cdf"), (True, "sf"):
        expected = np.column_stack([getattr(each, method)(y) for each in distributions]) * mask
        assert_allclose(bound.compute_cdf(data, y[:, None], upper), expected[:, :, None])
    means = np.array([each.mean() for each in distributions]).T @ [[0.3], [0.7]] * mask
    x, means[3] = np.array([[np.nan], [np.nan], [np.nan], [1]]), 1
    assert_allclose(bound.impute_values(np.tile([0.3, 0.7], (4, 1)), x), means)
    assert_allclose(bound.log_density(y), np.nan_to_num(emission.log_density(data)[rows] * mask))


@pytest.mark.parametrize("name", UNIVARIATE_CASES)
def test_samples_follow_scipy_distribution(name):
    case = CASES[name]
    model, states, data = simulate_case(case, 3000)
    predictors = np.vecdot(model.emission.coefficients[states], build_columns(data))
    for state in 0, 1:
        y = data.values[states == state]
        distribution = case.create_distribution(model.emission, state, predictors[states == state])
        masses = distribution.pmf(y) if hasattr(distribution, "pmf") else 0
        levels = distribution.cdf(y) - masses * np.random.default_rng(0).random(len(y))
        assert stats.kstest(levels, "uniform").pvalue > 1e-3
