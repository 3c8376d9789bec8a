"""The families that have variances or covariances."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from tests.families import COVARIANCES, EXAMPLES


@pytest.mark.parametrize("family", [mk.GaussianMixture, mk.StudentT, mk.Autoregressive])
def test_family_is_not_gaussian_subclass(family):
    assert not issubclass(family, mk.Gaussian)


@pytest.mark.parametrize("name", ["full", "tied mixture", "full student", "vector autoregressive"])
def test_variances_follow_replaced_covariances(name):
    emission = EXAMPLES[name].emission
    expected = np.einsum("...ii->...i", emission.covariances)
    assert_allclose(emission.variances, expected, strict=True)
    assert_allclose(emission.replace(covariances=2 * emission.covariances).variances, 2 * expected)


def test_partly_fixed_covariance_matrix_raises():
    model = mk.HMM([0.5, 0.5], np.full((2, 2), 0.5), EXAMPLES["full"].emission)
    x = model.sample(20, seed=0).observations
    with pytest.raises(ValueError, match="all or none of each full matrix in covariances"):
        mk.baum_welch(model, x, fixed={"covariances": COVARIANCES > 1})


def test_split_components_halves_largest_weight():
    split = mk.GaussianMixture([[0.2, 0.8]], [[0, 5]], [[1, 4]]).split_components(3)
    assert_allclose(split.weights, [[0.2, 0.4, 0.4]])
    assert_allclose(split.means, [[0, 4.6, 5.4]])
    assert_allclose(split.variances, [[1, 4, 4]])
