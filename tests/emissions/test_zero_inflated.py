"""Zero inflation of built-in and custom families."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import markovia as mk
from tests.families import Exponential

TRANSITIONS = [[0.95, 0.05], [0.1, 0.9]]


class Geometric(mk.Emission):
    """A custom family of counts, whose samples are floats."""

    domains = {"means": mk.POSITIVE}

    @classmethod
    def initial(cls, data, n_states):
        return cls(means=np.full(n_states, data.values.mean()))

    def log_density(self, x):
        return stats.geom.logpmf(x[:, None] + 1, 1 / (1 + self.means))

    def statistics(self, x, weights):
        return np.stack([weights.sum(axis=0), x @ weights])

    def updated(self, statistics, keep):
        return self.replace(means=keep("means", statistics[1] / statistics[0]))

    def sample(self, states, rng):
        return rng.geometric(1 / (1 + self.means[states])) - 1.0


class LogInitializedExponential(Exponential):
    """Its `initial` accepts neither 0 nor NaN."""

    @classmethod
    def initial(cls, data, n_states):
        return cls(rates=np.full(n_states, np.exp(-np.log(data.values).mean())))


#: A one-state emission, its recipe, and SciPy's probability or density at its parameters.
CASES = {
    "poisson": (mk.Poisson([2]), mk.Poisson, stats.poisson.pmf),
    "negative binomial": (
        mk.NegativeBinomial([6], [3]),
        mk.NegativeBinomial,
        lambda x, mean, size: stats.nbinom.pmf(x, size, size / (size + mean)),
    ),
    "binomial": (
        mk.Binomial([0.3], 6),
        mk.Binomial.recipe(trials=6),
        lambda x, p: stats.binom.pmf(x, 6, p),
    ),
    "beta": (mk.Beta([2], [3]), mk.Beta, stats.beta.pdf),
    "custom counts": (
        Geometric(means=[4]),
        Geometric,
        lambda x, mean: stats.geom.pmf(x + 1, 1 / (1 + mean)),
    ),
    "custom amounts": (
        LogInitializedExponential(rates=[3]),
        LogInitializedExponential,
        lambda x, rate: (x > 0) * stats.expon.pdf(x, scale=1 / rate),
    ),
}


def maximize_likelihood(compute_probabilities, start):
    """The parameters, and the log-likelihood."""
    result = optimize.minimize(
        lambda values: -np.log(compute_probabilities(*values)).sum(),
        start,
        method="Nelder-Mead",
        options={"xatol": 1e-7, "fatol": 1e-10},
    )
    return result.x, -result.fun


@pytest.mark.parametrize("name", CASES)
def test_fit_matches_numerical_maximum(name):
    base, recipe, compute_density = CASES[name]
    truth = mk.ZeroInflated(base, [0.3])
    x = truth.sample(np.zeros(400, int), np.random.default_rng(0))

    def compute_probabilities(*values):
        return values[-1] * (x == 0) + (1 - values[-1]) * compute_density(x, *values[:-1])

    start = np.concatenate(list(truth.parameters.values()))
    assert_allclose(np.exp(truth.log_density(x)[:, 0]), compute_probabilities(*start))
    expected, log_likelihood = maximize_likelihood(compute_probabilities, start)
    options = {"states": 1, "pseudocounts": 0, "restarts": 1, "tolerance": 1e-13}
    result = mk.fit(x, emission=mk.ZeroInflated.recipe(recipe), **options)
    actual = np.concatenate(list(result.model.emission.parameters.values()))
    assert_allclose(actual, expected, rtol=1e-4)
    assert result.log_likelihood == pytest.approx(log_likelihood, abs=1e-7)
    labelled = mk.fit_labelled(x, np.zeros(400, int), emission=mk.ZeroInflated.recipe(recipe))
    assert labelled.log_likelihood(x) == pytest.approx(log_likelihood, abs=1e-3)


def test_inflated_gamma_equals_gamma_with_zeros():
    gamma = mk.Gamma([1.5, 5], [1, 2], [0.3, 0.05])
    x = mk.HMM([1, 0], TRANSITIONS, gamma).sample(300, seed=0).observations
    x[::7] = np.nan
    expected, actual = (
        mk.fit(x, states=2, emission=recipe, restarts=2, tolerance=1e-13)
        for recipe in (mk.Gamma, mk.ZeroInflated.recipe(mk.Gamma))
    )
    assert actual.n_parameters == expected.n_parameters
    for name, values in expected.model.parameters.items():
        assert_allclose(actual.model.parameters[name], values, rtol=1e-4)
    assert_allclose(actual.model.impute(x), expected.model.impute(x), rtol=1e-4)
    assert_allclose(actual.model.residuals(x), expected.model.residuals(x), atol=1e-4)


def test_inflation_commutes_with_product():
    parts, zeros = [mk.Poisson([1, 6]), mk.LogNormal([1, 3], [0.5, 0.2])], [[0.3, 0.1], [0.2, 0.5]]
    outer = mk.ZeroInflated(mk.Product(parts), zeros)
    inner = mk.Product(list(map(mk.ZeroInflated, parts, np.transpose(zeros), strict=True)))
    assert outer.count_mask.tolist() == [True, False]
    x = mk.HMM([1, 0], TRANSITIONS, outer).sample(200, seed=0).observations
    x[::5, 0] = x[::7, 1] = np.nan
    models = [mk.HMM([1, 0], TRANSITIONS, emission) for emission in (outer, inner)]
    first, second = (mk.baum_welch(model, x, iterations=3) for model in models)
    assert_allclose(first.history, second.history)
    assert_allclose(first.model.impute(x), second.model.impute(x))


@pytest.mark.parametrize("value", [0, 3])
def test_constant_counts_are_fitted(value):
    recipe = mk.ZeroInflated.recipe(mk.Poisson)
    result = mk.fit([value] * 30, states=1, emission=recipe, pseudocounts=0, restarts=1)
    assert result.log_likelihood == pytest.approx(30 * stats.poisson.logpmf(value, value), abs=1e-4)


def test_boundary_probabilities_are_exact():
    emission = mk.ZeroInflated(mk.Poisson([2000, 1]), [0, 1])
    expected = [[-2000, 0], [np.log(2000) - 2000, -np.inf]]
    assert_allclose(emission.log_density([0, 1]), expected)


def test_joined_models_keep_their_densities():
    emissions = [mk.ZeroInflated(mk.Poisson([rate]), [0.1 * rate]) for rate in (1, 4)]
    model = mk.in_parallel([mk.HMM([1], [[0.5]], each, end=[0.5]) for each in emissions])
    expected = np.hstack([each.log_density([0, 2]) for each in emissions])
    assert_array_equal(model.emission.log_density([0, 2]), expected)


@pytest.mark.parametrize(
    ("family", "x", "message"),
    [
        (mk.Categorical, [0, 1, 2], "Categorical has symbols"),
        (mk.VonMises, [0, 0.1, 2], "VonMises has angles"),
        (mk.Autoregressive, np.arange(30.0) % 7, "depends on earlier steps"),
        (mk.Gamma.recipe(zeros=True), [0, 1.5, 2], "already has zero_probabilities"),
        (mk.Multinomial, [[0, 3], [2, 1]], "independent columns"),
        (mk.Beta, [0, 0, 20, 30], "step 2 is 20"),
        (mk.Poisson, [0, 0, 1, -3], "step 3 is -3"),
        (mk.Weibull, [0, 0, 0], "no positive value"),
    ],
)
def test_unsupported_family_or_data_is_refused(family, x, message):
    with pytest.raises(ValueError, match=message):
        mk.fit(x, states=1, emission=mk.ZeroInflated.recipe(family))


def test_invalid_arguments_are_refused():
    with pytest.raises(ValueError, match=r"ZeroInflated\.recipe"):
        mk.fit([0, 1], states=1, emission=mk.ZeroInflated)
    with pytest.raises(ValueError, match="must be an Emission instance"):
        mk.ZeroInflated(mk.Poisson, [0.5])
    with pytest.raises(ValueError, match="zero_probabilities has shape"):
        mk.ZeroInflated(mk.Poisson([1, 2]), [0.5])
    initial = mk.HMM([1], [[1]], mk.ZeroInflated(mk.Poisson([1]), [0.5]))
    with pytest.raises(ValueError, match="but initial has Poisson"):
        mk.fit([0, 1], initial=initial, emission=mk.ZeroInflated.recipe(mk.NegativeBinomial))


def test_regression_matches_numerical_maximum():
    rng = np.random.default_rng(0)
    covariate = rng.normal(size=300)
    counts = rng.poisson(np.exp(0.8 + 0.6 * covariate)) * (rng.random(300) > 0.3)
    values, covariates = np.append(counts, np.nan), {"x": np.append(covariate, np.nan)}
    data = mk.Sequences(values, [301], covariates=covariates)

    def compute_probabilities(intercept, slope, logit):
        drawn = stats.poisson.pmf(counts, np.exp(intercept + slope * covariate))
        return special.expit(logit) * (counts == 0) + special.expit(-logit) * drawn

    expected, log_likelihood = maximize_likelihood(compute_probabilities, [0.5, 0.5, -0.5])
    recipe = mk.ZeroInflated.recipe(mk.Regression.recipe("x", mk.Poisson))
    result = mk.fit(data, states=1, emission=recipe, pseudocounts=0, restarts=1, tolerance=1e-13)
    emission = result.model.emission
    assert_allclose(emission.emission.coefficients[0], expected[:2], rtol=1e-5)
    assert_allclose(emission.zero_probabilities, special.expit(expected[2]), rtol=1e-5)
    assert result.log_likelihood == pytest.approx(log_likelihood, abs=1e-7)

    def compute_log_likelihood(offset):
        return np.log(compute_probabilities(*expected + 1e-3 * offset)).sum()

    signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    hessian = [
        [sum(a * b * compute_log_likelihood(a * u + b * v) for a, b in signs) for u in np.eye(3)]
        for v in np.eye(3)
    ]
    errors = np.sqrt(np.diag(np.linalg.inv(hessian)) * -4e-6)
    assert_allclose(result.intervals()["coefficients"].standard_error[0], errors[:2], rtol=1e-3)


def test_regression_of_amounts_equals_gamma_regression():
    rng = np.random.default_rng(0)
    covariate = rng.normal(size=200)
    amounts = rng.gamma(2, np.exp(covariate)) * (rng.random(200) > 0.3)
    data = mk.Sequences(amounts, [200], covariates={"x": covariate})
    recipe, options = mk.Regression.recipe("x", mk.Gamma), {"states": 1, "restarts": 1}
    actual = mk.fit(data, emission=mk.ZeroInflated.recipe(recipe), **options)
    expected = mk.fit(data, emission=recipe, **options)
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-5)
    lagged = mk.ZeroInflated.recipe(mk.Regression.recipe("lag(x, 1)", mk.Gamma))
    with pytest.raises(ValueError, match="regression of amounts whose formula has lags"):
        mk.fit(data, emission=lagged, **options)


def test_switching_regression_samples_and_predicts(tmp_path):
    covariates = {"x": np.random.default_rng(1).normal(size=800)}
    design = mk.Design.fit("x", mk.Sequences(np.zeros(800), [800], covariates=covariates))
    coefficients, zeros = np.array([[0.5, 0.6], [2, -0.3]]), np.array([0.4, 0.15])
    emission = mk.ZeroInflated(mk.Regression(design, coefficients, mk.Poisson), zeros)
    truth = mk.HMM([1, 0], TRANSITIONS, emission)
    counts = truth.sample(800, seed=0, covariates=covariates).observations
    data = mk.Sequences(counts, [800], covariates=covariates)
    assert stats.kstest(truth.residuals(data, seed=0), "norm").pvalue > 0.001
    forecast = truth.forecast(data, 1, covariates={"x": [2.0]})
    assert_allclose(
        forecast.expected, forecast.states @ ((1 - zeros) * np.exp(coefficients @ [1, 2]))
    )

    recipe = mk.ZeroInflated.recipe(mk.Regression.recipe("x", mk.Poisson))
    model = mk.fit(data, states=2, emission=recipe, restarts=3).model
    assert_allclose(model.emission.emission.coefficients, coefficients, atol=0.15)
    assert_allclose(model.emission.zero_probabilities, zeros, atol=0.08)
    model.save(tmp_path / "model.json")
    assert mk.load(tmp_path / "model.json") == model
