"""The likelihood-ratio test of nested fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import markovia as mk
from tests.training.models import GAUSSIAN_VALUES, POISSON_DATA, POISSON_MODEL

X = GAUSSIAN_VALUES
PAIRS = np.random.default_rng(0).normal(size=(100, 2))


def fit_single_state(data, emission=mk.Gaussian, **options):
    return mk.fit(data, states=1, emission=emission, restarts=1, **options)


@pytest.mark.parametrize("pseudocounts", [None, 0, 5])
def test_statistic_matches_g_test_whatever_the_prior(pseudocounts):
    x = np.repeat([0, 1, 2], [12, 5, 3])
    null = fit_single_state(x, mk.Categorical, fixed={"probabilities": [[1 / 3] * 3]})
    test = mk.compare_fits(null, fit_single_state(x, mk.Categorical, pseudocounts=pseudocounts))
    expected = stats.power_divergence([12, 5, 3], lambda_="log-likelihood")
    assert_allclose([test.statistic, test.p_value], expected)
    assert f"{expected.statistic:.4f}, 2 degree(s) of freedom" in str(test)
    assert not test.notes


def test_product_is_nested_in_full_covariance():
    null = fit_single_state(PAIRS, mk.Product.recipe([mk.Gaussian, mk.Gaussian]))
    test = mk.compare_fits(null, fit_single_state(PAIRS, mk.Gaussian.recipe(covariance="full")))
    assert_allclose(test.statistic, -100 * np.log(1 - np.corrcoef(PAIRS.T)[0, 1] ** 2))


@pytest.mark.parametrize("pseudocounts", [None, 0])
def test_default_zero_mass_is_excluded(pseudocounts):
    x = np.random.default_rng(0).gamma(1.2, size=200)
    null = fit_single_state(x, mk.Gamma, fixed={"shapes": [1]}, pseudocounts=pseudocounts)
    test = mk.compare_fits(null, fit_single_state(x, mk.Gamma))
    expected = [
        stats.gamma.logpdf(x, *stats.gamma.fit(x, floc=0, **k)).sum() for k in ({"fa": 1}, {})
    ]
    assert_allclose(test.log_likelihoods, expected)


def test_fixed_lag_matches_least_squares():
    recipe, lags = (
        mk.Autoregressive.recipe(order=2),
        np.column_stack([X[2:] * 0 + 1, X[1:-1], X[:-2]]),
    )
    null = fit_single_state(X, recipe, fixed={"coefficients": [[np.nan, 0]]})
    test = mk.compare_fits(null, fit_single_state(X, recipe))
    squares = [np.linalg.lstsq(lags[:, :count], X[2:])[1][0] for count in (2, 3)]
    assert_allclose(test.statistic, len(lags) * np.log(squares[0] / squares[1]))


def test_null_on_boundary_has_note():
    null = mk.baum_welch(POISSON_MODEL.changed(transitions=[[0.9, 0.1], [0, 1]]), POISSON_DATA)
    test = mk.compare_fits(null, mk.baum_welch(POISSON_MODEL, POISSON_DATA))
    assert "conservative" in str(test)


def test_sequence_order_and_dtype_do_not_matter():
    reordered = mk.Sequences.of([values.astype(float) for values in POISSON_DATA][::-1])
    alternative = mk.baum_welch(POISSON_MODEL, POISSON_DATA)
    nulls = [mk.baum_welch(POISSON_MODEL, x, fixed="rates") for x in (POISSON_DATA, reordered)]
    assert_allclose(*(mk.compare_fits(null, alternative).statistic for null in nulls))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": 2}, "number of states .* null has 1 and alternative has 2"),
        ({"emission": mk.StudentT}, "null has Gaussian and alternative has StudentT"),
        ({"data": X[::-1]}, "same observations"),
        ({"data": mk.Sequences(X, [100, 300])}, "same observations"),
        ({"weights": [2]}, "same observations"),
        ({"emission": mk.Autoregressive}, "different steps, with 400 and 399 values"),
        ({"fixed": {"means": [1]}}, "more free parameters than null, but has 1 against 1"),
    ],
)
def test_incomparable_fits_raise(options, message):
    null = fit_single_state(X, fixed={"means": [0]})
    alternative = mk.fit(**{"data": X, "states": 1, "emission": mk.Gaussian} | options)
    with pytest.raises(ValueError, match=message):
        mk.compare_fits(null, alternative)


def test_lag_in_one_column_raises():
    recipes = [mk.Product.recipe([mk.LogNormal, x]) for x in (mk.Gaussian, mk.Autoregressive)]
    with pytest.raises(ValueError, match="with 200 and 199 values"):
        mk.compare_fits(*(fit_single_state(np.exp(PAIRS), recipe) for recipe in recipes))


def test_lower_maximum_raises():
    null = fit_single_state(PAIRS, fixed={"means": [[0, 0]], "variances": [[1, 1]]})
    alternative = fit_single_state(PAIRS, fixed={"means": [[9, 9]]})
    with pytest.raises(ValueError, match="is below that of null"):
        mk.compare_fits(null, alternative)
    with pytest.raises(ValueError, match="alternative must be a Fit, not HMM"):
        mk.compare_fits(null, alternative.model)
