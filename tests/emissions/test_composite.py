"""`Product`, `Stacked` and `Tied`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk

ANGLES = mk.VonMises([0, 1], [2, 3])
SYMBOLS = mk.Categorical([[0.9, 0.1], [0.2, 0.8]], symbols="ab")
COUNTS = mk.Poisson([1, 5])
PRODUCT = mk.Product([ANGLES, SYMBOLS])


@pytest.mark.parametrize(
    ("emission", "state_count", "smoothed_names"),
    [
        (PRODUCT, 2, ("1.probabilities",)),
        (mk.Tied(PRODUCT, [1, 0, 1]), 3, ("1.probabilities",)),
        (mk.Stacked([PRODUCT, PRODUCT]), 4, ("0.1.probabilities", "1.1.probabilities")),
    ],
)
def test_composite_describes_columns_and_parameters(emission, state_count, smoothed_names):
    assert (emission.n_states, emission.n_columns) == (state_count, 2)
    assert emission.circular_mask == [True, False]
    assert emission.vocabularies == [None, ("a", "b")]
    assert emission.smoothed_parameters == smoothed_names
    assert emission.domains.keys() == emission.parameters.keys() >= set(smoothed_names)


def test_tied_parameters_have_no_prefix():
    tied = mk.Tied(COUNTS, [1, 0, 1]).replace(rates=[2, 7])
    assert tied == mk.Tied(mk.Poisson([2, 7]), [1, 0, 1])
    assert_allclose(tied.log_density([0, 3]), mk.Poisson([7, 2, 7]).log_density([0, 3]))


def test_changed_replaces_constructor_arguments():
    assert PRODUCT.changed(parts=[COUNTS]) == mk.Product([COUNTS])
    assert mk.Stacked([ANGLES]).changed(parts=[COUNTS, COUNTS]) == mk.Stacked([COUNTS, COUNTS])
    assert mk.Tied(ANGLES, [1, 0]).changed(emission=COUNTS) == mk.Tied(COUNTS, [1, 0])
    assert mk.Tied(COUNTS, [1, 0]).changed(groups=[1]) == mk.Tied(COUNTS, [1])


def test_tied_m_step_pools_states():
    model = mk.HMM([1, 0, 0], np.roll(np.eye(3), 1, axis=1), mk.Tied(COUNTS, [0, 1, 0]))
    fitted = mk.baum_welch(model, [2, 9, 4], iterations=1).model
    assert_allclose(fitted.emission.emission.rates, [3, 9])


def test_pad_lags_updates_nested_parts():
    emission = mk.Tied(mk.Product([COUNTS, mk.Autoregressive([0, 1], [[0.5], [0]], [1, 1])]), [1])
    padded = emission.pad_lags(3)
    assert (emission.lag_count, padded.lag_count) == (1, 3)
    assert_allclose(padded.parameters["1.coefficients"], [[0.5, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("family", "arguments", "message"),
    [
        (mk.Product, [[]], "parts must be a non-empty list"),
        (mk.Product, [[COUNTS, mk.Poisson]], r"parts\[1\] must be an emission"),
        (mk.Product, [[COUNTS, mk.Poisson([1])]], r"parts\[1\] has 1 states"),
        (mk.Stacked, [[COUNTS, ANGLES]], "emission 1 cannot be stacked"),
        (mk.Tied, [mk.Poisson, [0]], "emission must be an Emission instance"),
        (mk.Tied, [COUNTS, [[0]]], r"groups must have 1 dimension"),
    ],
)
def test_invalid_arguments_raise(family, arguments, message):
    with pytest.raises(ValueError, match=message):
        family(*arguments)


def test_stacked_compares_the_families_inside_tied_parts():
    counts, reals = mk.Tied(COUNTS, [0, 0]), mk.Tied(mk.Gaussian([0], [1]), [0, 0])
    with pytest.raises(ValueError, match="emission 1 cannot be stacked"):
        mk.Stacked([reals, counts])
    assert_allclose(mk.Stacked([counts, COUNTS]).log_density([0]), [[-1, -1, -1, -5]])


def test_stacked_samples_when_a_part_has_no_steps():
    values = mk.Stacked([PRODUCT, PRODUCT]).sample(np.array([2, 3, 3]), np.random.default_rng(0))
    assert values.shape == (3, 2)
    assert set(values[:, 1]) <= set("ab")


def test_stacked_imputes_with_tied_parts():
    emission = mk.Stacked([mk.Tied(COUNTS, [1, 1, 0]), COUNTS])
    model = mk.HMM([0.4, 0.1, 0.2, 0.2, 0.1], np.eye(5), emission)
    assert_allclose(model.impute([np.nan]), [0.6 * 5 + 0.4 * 1])
