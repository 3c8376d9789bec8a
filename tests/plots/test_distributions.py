"""The emission and residual plots."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import kstest, lognorm, norm

import markovia as mk
from markovia import plots
from tests.covariates import DEVIATION, compute_means, create_covariates, create_model
from tests.families import EXAMPLES

BUILTIN_EMISSIONS = {
    name: example.emission
    for name, example in EXAMPLES.items()
    if type(example.emission).__module__.startswith("markovia.")
}


@pytest.mark.parametrize("name", BUILTIN_EMISSIONS)
def test_total_density_integrates_to_one(name, build_model, ax):
    model = build_model(BUILTIN_EMISSIONS[name])
    plots.emissions(model, model.sample(500, seed=0).observations, ax=ax)
    grid, density = ax.lines[-1].get_data()
    zero_mass = sum(map(float, re.findall(r"([\d.]+)% fitted", ax.get_title("left")))) / 100
    assert density.sum() * (grid[1] - grid[0]) + zero_mass == pytest.approx(1, abs=0.02)


def test_plot_range_excludes_heavy_tails(build_model, ax):
    model = build_model(mk.StudentT([0, 5], [1, 1], degrees=[1.2, 4]))
    x = model.sample(1000, seed=0).observations
    fit = mk.baum_welch(model, x, iterations=0)
    assert np.ptp(plots.emissions(fit, x, ax=ax).get_xlim()) < 40 < np.ptp(x)


@pytest.mark.parametrize("symbols", [(0, 1), ("a", "b")])
def test_residuals_and_quantiles_skip_categorical_column(symbols, build_model):
    parts = [mk.Categorical([[0.5, 0.5]] * 2, symbols=symbols), mk.Poisson([1, 5])]
    model, count_model = build_model(mk.Product(parts)), build_model(parts[1])
    x = model.sample(50, seed=0).observations
    counts = x[:, 1].astype(int)
    assert_allclose(model.residuals(x), np.c_[counts * np.nan, count_model.residuals(counts)])
    expected = np.c_[[np.nan] * 2, count_model.forecast(counts, 2).quantile(0.9)]
    assert_allclose(model.forecast(x, 2).quantile(0.9), expected)
    assert plots.report(model, x).count("<figcaption>Residuals") == 1


@pytest.mark.parametrize(("step_count", "tolerance"), [(200, 2e-4), (8000, 0.01)])
def test_regression_density_averages_over_all_covariates(step_count, tolerance, ax):
    model, covariates = create_model(), create_covariates(step_count)
    covariates["wind"] = np.linspace(-3, 6, step_count)
    values = model.sample(covariates=covariates, seed=0).observations
    data = mk.Sequences(values, [step_count], covariates)
    lines = plots.emissions(model, data, ax=ax).lines[:3]
    densities = norm.pdf(lines[0].get_xdata()[:, None, None], compute_means(covariates), DEVIATION)
    expected = (densities * model.smooth(data)).mean(axis=1)
    assert_allclose([line.get_ydata() for line in lines], expected.T, atol=tolerance)


def test_categorical_regression_averages_over_steps_with_lags(build_model, ax):
    z = np.array([0.5, -1.0, 2.0, 0.0, 1.0])
    data = mk.Sequences(list("abbab"), [5], {"z": z})
    coefficients = [[[0, 0], [0.3, 1.5]]] * 2
    design = mk.Design.fit("lag(z, 1)", data)
    model = build_model(mk.Regression(design, coefficients, mk.Categorical, symbols=("a", "b")))
    weights = model.smooth(data)[:, 0]
    p = np.average(expit(0.3 + 1.5 * z[:-1]), weights=weights[1:])
    actual = plots.emissions(model, data, ax=ax).lines[0].get_ydata()
    assert_allclose(actual, np.array([1 - p, p]) * weights.mean())


def test_mass_at_zero_is_stated_and_not_drawn(build_model, ax):
    model = build_model(mk.ZeroInflated(mk.LogNormal([2, 2], [0.4, 0.4]), [0.3, 0.3]))
    x = model.sample(500, seed=0).observations
    grid, density = plots.emissions(model, x, ax=ax).lines[-1].get_data()
    assert_allclose(density, 0.7 * lognorm.pdf(grid, 0.4, scale=2), atol=1e-3)
    assert ax.get_title("left").endswith(f"{np.mean(x == 0):.2%} of the data, 30.00% fitted")


def test_residuals_are_independent_of_simulation_seed(build_model, ax):
    model = build_model(mk.ZeroInflated(mk.Poisson([2, 9]), [0.9, 0.1]))
    plots.residuals(model, model.sample(1000, seed=0).observations, ax=ax)
    assert kstest(ax.lines[-1].get_ydata(), "norm").pvalue > 0.01
