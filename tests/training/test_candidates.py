"""Selection of the covariance type and the autoregressive order by BIC."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from tests.training.models import AUTOREGRESSION, CORRELATED, draw_sample

ANTICORRELATED = np.array([[1, -0.8], [-0.8, 1]])


@pytest.mark.parametrize("family", [mk.Gaussian, mk.StudentT, mk.Autoregressive])
@pytest.mark.parametrize(
    ("covariances", "expected"),
    [
        ([0.5 * CORRELATED, 3 * CORRELATED], "full"),
        ([CORRELATED, ANTICORRELATED], "full"),
        ([0.5 * np.eye(2), 3 * np.eye(2)], "diagonal"),
    ],
)
def test_covariance_is_chosen_by_bic(family, covariances, expected):
    states, values = draw_sample(mk.Gaussian(np.zeros((2, 2)), covariances=covariances))
    result = mk.fit(values, states=2, emission=family)
    assert result.choices == {"covariance": (expected, ("diagonal", "full"))}
    assert f"BIC chose covariance='{expected}'" in str(result)
    assert result.model.emission.covariance == expected
    assert mk.fit_labelled(values, states, emission=family).emission.covariance == expected


def test_variances_are_the_diagonal_of_covariances():
    emission = mk.Gaussian(np.zeros((2, 2)), covariances=[CORRELATED, 3 * CORRELATED])
    assert_allclose(emission.variances, [[1, 1], [3, 3]])
    assert_allclose(emission.replace(covariances=2 * emission.covariances).variances[1], 6)
    mixture = mk.GaussianMixture([[0.5, 0.5]], [[0, 1]], covariances=[[[[2]], [[3]]]])
    assert mixture.variances.tolist() == [[2, 3]]


def test_invalid_covariance_candidates_are_skipped():
    values = draw_sample(
        mk.Gaussian(np.zeros((2, 2)), covariances=[CORRELATED, 9 * CORRELATED])
    ).observations

    def fit_covariance(data, **options):
        return mk.fit(data, states=2, emission=mk.Gaussian, **options).model.emission.covariance

    assert fit_covariance(values[:, [0, 0]]) == "diagonal"
    assert fit_covariance(values, fixed={"variances": [[1, 1], [np.nan] * 2]}) == "diagonal"
    assert fit_covariance(np.random.default_rng(0).normal(size=(40, 30))) == "diagonal"
    recipe = mk.Product.recipe([mk.Gaussian, mk.Bernoulli], widths=[2, 1])
    result = mk.fit(np.column_stack([values, values[:, 0] > 0]), states=2, emission=recipe)
    assert result.choices["0.covariance"].value == "full"


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_autoregressive_order_does_not_depend_on_the_unit(unit):
    values = draw_sample(AUTOREGRESSION, 1000).observations * unit
    values[::97] = np.nan
    recipe = mk.Autoregressive.recipe(order=range(1, 7))
    choice = mk.choose_states(values, states=[1, 2, 3], emission=recipe)
    assert (choice.chosen, choice.best.model.emission.coefficients.shape) == (2, (2, 3))
    assert choice.best.log_likelihood == pytest.approx(choice.best.model.log_likelihood(values))
    assert not choice.best.notes + choice.notes


def test_classifier_scores_every_class_on_the_same_steps():
    first_order = mk.Autoregressive([0], [[0.7]], [1])
    data = mk.Sequences.of(
        [draw_sample(each).observations for each in (AUTOREGRESSION, first_order)]
    )
    recipe = mk.Autoregressive.recipe(order=[1, 3])
    classifier = mk.Classifier.fit(data, [0, 1], states=1, emission=recipe)
    assert_allclose(classifier.models[1].emission.coefficients, [[0.7, 0, 0]], atol=0.05)
