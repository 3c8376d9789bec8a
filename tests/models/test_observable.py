"""The irreducibility of chains in discrete and continuous time."""

import numpy as np
import pytest
from scipy import sparse

import markovia as mk


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("transitions", "expected"),
    [
        pytest.param([[0.9, 0.1], [0.2, 0.8]], True, id="positive"),
        pytest.param([[0, 1, 0], [0, 0, 1], [1, 0, 0]], True, id="periodic"),
        pytest.param([[1, 1e-300], [1, 0]], True, id="tiny_probability"),
        pytest.param([[0.5, 0.5], [0, 1]], False, id="transient_state"),
        pytest.param([[0, 1, 0], [1, 0, 0], [0, 0, 1]], False, id="two_closed_classes"),
    ],
)
def test_is_irreducible(transitions, expected, convert_matrix):
    rates = transitions * (1 - np.eye(len(transitions)))
    assert mk.MarkovChain(convert_matrix(transitions)).is_irreducible() is expected
    assert mk.ContinuousChain(convert_matrix(rates)).is_irreducible() is expected
