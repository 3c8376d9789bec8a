"""Exponentials of rate matrices and their derivatives, against SciPy and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import expm, expm_frechet

from markovia.backends.routines.exponentials import exponentiate_rates


def create_rates(kind, size, rng):
    if kind == "defective":
        return 1.5 * np.eye(size, k=1)
    exponents = (
        rng.uniform(-5, 5, (size, size)) if kind == "stiff" else rng.normal(size=(size, size))
    )
    return 10**exponents * (1 - np.eye(size)) * (rng.random((size, size)) < 0.7)


@pytest.mark.parametrize("size", [1, 2, 5, 17])
@pytest.mark.parametrize("kind", ["random", "stiff", "defective"])
def test_exponentials_and_derivatives_match_scipy(kind, size):
    rng = np.random.default_rng(size)
    intervals = np.append(0.0, 10 ** rng.uniform(-3, 1, 10))
    rates = np.array([create_rates(kind, size, rng) for _ in intervals])
    directions = rng.random(rates.shape)
    results = exponentiate_rates(rates, intervals), exponentiate_rates(rates, intervals, directions)
    for matrix, interval, direction, power, derivative in zip(
        rates, intervals, directions, *results, strict=True
    ):
        generator = (matrix - np.diag(matrix.sum(axis=1))) * interval
        assert_allclose(power, expm(generator), atol=1e-13 * (1 + np.abs(generator).max()))
        expected = expm_frechet(generator, direction * interval)[1]
        assert_allclose(
            derivative, expected, atol=1e-13 * (1 + np.abs(generator).max()) * expected.max()
        )
    assert_allclose(exponentiate_rates(rates[:1], intervals)[0], np.eye(size))


@pytest.mark.parametrize("size", [4, 13, 40])
@pytest.mark.parametrize("interval", [1e-4, 0.1, 30.0])
def test_tiny_entries_of_a_defective_matrix_have_relative_precision(size, interval):
    (matrix,) = exponentiate_rates(np.eye(size, k=1)[None], np.array([interval]))
    assert_allclose(matrix[0, :-1], stats.poisson.pmf(np.arange(size - 1), interval), rtol=1e-11)


def test_slow_rate_survives_a_fast_one():
    rates = np.array([[[0, 1e9, 0], [1e9, 0, 1e-9], [0, 0, 0]]])
    matrices = exponentiate_rates(rates, np.array([1.0, 1e9]))
    assert_allclose(matrices[:, 0, 2], -np.expm1([-0.5e-9, -0.5]), rtol=1e-8)


def test_overflow_is_refused():
    with pytest.raises(ValueError, match="overflows"):
        exponentiate_rates(np.array([[[0, 1e300], [0, 0]]]), np.array([1e10]))
