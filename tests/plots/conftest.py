from functools import partial

import pytest
from matplotlib.figure import Figure

import markovia as mk


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture
def build_model():
    """Returns a function that builds a two-state HMM from an emission."""
    return partial(mk.HMM, [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]])
