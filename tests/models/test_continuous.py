"""The discrete-time chain that `ContinuousChain.every` returns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import expm

import markovia as mk

RATES = np.array([[-3, 2, 1], [0.5, -0.5, 0], [1, 4, -5]])
START = np.array([0.7, 0.2, 0.1])


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("interval", [0, 0.3])
def test_every_matches_matrix_exponential(convert_matrix, interval):
    chain = mk.ContinuousChain(convert_matrix(RATES), start=START, states="abc").every(interval)
    assert isinstance(chain, mk.MarkovChain)
    assert chain.states == ("a", "b", "c")
    assert_allclose(chain.transitions, expm(RATES * interval))
    assert_allclose(chain.distribution(2), START @ expm(RATES * 2 * interval))


def test_every_rejects_negative_interval():
    with pytest.raises(ValueError, match="interval must be"):
        mk.ContinuousChain(RATES).every(-1)
