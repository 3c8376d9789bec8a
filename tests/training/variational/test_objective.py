"""The lower bound, against exact evidence."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import markovia as mk
from markovia.training.em import EMRun

RNG = np.random.default_rng(0)
X = RNG.normal(size=(9, 2)) @ [[1, 0.5], [0, 1]]
SCALE = np.array([[2.0, 0.4], [0.4, 1.0]])


def compute_gaussian_evidence(x, mean, weight, scale, degrees):
    """The product of the predictive Student's t densities."""
    total = 0.0
    for row in x:
        df = degrees - len(row) + 1
        total += stats.multivariate_t.logpdf(row, mean, scale * (weight + 1) / weight / df, df)
        scale = scale + np.outer(row - mean, row - mean) * weight / (weight + 1)
        mean, weight, degrees = (weight * mean + row) / (weight + 1), weight + 1, degrees + 1
    return total


def compute_count_evidence(counts, concentration):
    posterior = counts + concentration
    total = special.gammaln(posterior).sum() - special.gammaln(posterior.sum())
    return (
        total
        - len(counts) * special.gammaln(concentration)
        + special.gammaln(len(counts) * concentration)
    )


def fit_one_state(x, covariance, scale):
    recipe = mk.Gaussian.recipe(covariance=covariance, min_variance=1e-9)
    prior = {"means": mk.NormalWishartPrior(0.5, 2, scale, 4)}
    return mk.fit_variational(x, states=1, emission=recipe, prior=prior).lower_bound


@pytest.mark.parametrize("covariance", ["full", "tied"])
def test_one_state_bound_is_the_evidence_for_matrices(covariance):
    expected = compute_gaussian_evidence(X, np.full(2, 0.5), 2, SCALE, 4)
    assert fit_one_state(X, covariance, SCALE) == pytest.approx(expected, abs=1e-10)


def test_one_state_bound_is_the_evidence_with_missing_values():
    x = X.copy()
    x[2], x[4, 0], x[7, 1] = np.nan, np.nan, np.nan
    columns = (column[~np.isnan(column), None] for column in x.T)
    expected = sum(
        compute_gaussian_evidence(each, np.full(1, 0.5), 2, np.eye(1) * 3, 4) for each in columns
    )
    assert fit_one_state(x, "diagonal", 3) == pytest.approx(expected, abs=1e-10)


def test_one_state_bound_is_the_evidence_for_a_spherical_covariance():
    """Given the variance, each column is normal around the prior mean. The prior counts twice."""
    covariance = np.eye(len(X)) + 1 / 2
    shape = np.kron(np.eye(2), covariance) * 3 / 4
    expected = stats.multivariate_t.logpdf(X.T.ravel(), np.full(X.size, 0.5), shape, 2 * 4)
    assert fit_one_state(X, "spherical", 3) == pytest.approx(expected, abs=1e-10)


def test_one_state_bound_is_the_evidence_for_a_product():
    symbols, counts = np.array([0, 2, 2, 1, 2, 2]), np.array([3, 0, np.nan, 4, 1, 2])
    expected, shape, rate = compute_count_evidence(np.bincount(symbols), 0.7), 2.0, 0.5
    for count in counts[~np.isnan(counts)]:
        expected += stats.nbinom.logpmf(count, shape, rate / (rate + 1))
        shape, rate = shape + count, rate + 1
    prior = {"probabilities": mk.DirichletPrior(0.7), "rates": mk.GammaPrior(2, 0.5)}
    recipe = mk.Product.recipe([mk.Categorical, mk.Poisson])
    fit = mk.fit_variational(np.c_[symbols, counts], states=1, emission=recipe, prior=prior)
    assert fit.lower_bound == pytest.approx(expected, abs=1e-10)
    assert fit.posterior["1.rates"].shape == pytest.approx([shape])


def test_bound_is_close_below_the_enumerated_evidence():
    """The paths are certain up to a swap of the states, which the bound leaves out: log 2."""
    x, logs = np.array([0.1, -0.2, 0.0, 30.2, 29.9, 30.0, 0.1, 30.1])[:, None], []
    for path in map(np.array, itertools.product([0, 1], repeat=len(x))):
        pairs = np.bincount(2 * path[:-1] + path[1:], minlength=4).reshape(2, 2)
        total = np.log(0.5) + sum(compute_count_evidence(row, 0.5) for row in pairs)
        arguments = np.zeros(1), 1e-4, np.full((1, 1), 0.1), 3
        logs.append(
            total + sum(compute_gaussian_evidence(x[path == k], *arguments) for k in (0, 1))
        )
    prior = {"means": mk.NormalWishartPrior(0, 1e-4, 0.1, 3)}
    bound = mk.fit_variational(x, states=2, emission=mk.Gaussian, prior=prior).lower_bound
    assert special.logsumexp(logs) - bound == pytest.approx(np.log(2), abs=1e-3)


@pytest.mark.parametrize(
    "kind", ["diagonal", "spherical", "full", "tied", "poisson", "categorical"]
)
@pytest.mark.parametrize("seed", range(3))
def test_bound_never_falls(kind, seed):
    rng = np.random.default_rng(seed)
    x = rng.poisson(np.repeat([2, 9, 4], 30)[:, None], (90, 2)).astype(float)
    x[rng.random(x.shape) < 0.15] = np.nan
    families = {"poisson": mk.Poisson, "categorical": mk.Product.recipe([mk.Categorical] * 2)}
    recipe = families.get(kind) or mk.Gaussian.recipe(covariance=kind)
    data = mk.Sequences(x, [50, 1, 39])
    objective = mk.fit_variational(
        data, states=4, emission=recipe, restarts=1, iterations=0
    ).objective
    template = objective.constraints.template
    start = objective.run_m_step(
        template, objective.data.count_path(template, rng.integers(4, size=90))
    )
    run = EMRun.from_model(objective, start)
    for _ in range(40):
        run.run_em_step()
    assert np.diff(run.history).min() > -1e-9
    assert run.history[-1] > run.history[0] + 1
