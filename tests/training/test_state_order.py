"""The canonical order of fitted states."""

import numpy as np
import pytest

import markovia as mk
from tests.training.models import draw_sample


@pytest.mark.parametrize(
    "emission",
    [
        mk.Gaussian([0.07, -0.1], [0.5, 3.3]),
        mk.Gaussian([0, 4], [4, 1]),
        mk.Gaussian([[0.2, 0], [0, 3]], np.ones((2, 2))),
        mk.Gaussian([[0, 30], [3, 0]], np.ones((2, 2))),
        mk.StudentT([0.1, -0.1], [0.5, 5], degrees=[5, 5]),
        mk.Poisson([[5.5, 1], [5, 9]]),
        mk.Gamma([40, 2], [0.11, 2]),
        mk.VonMises([0.1, -0.1], [20, 1.5]),
        mk.Autoregressive([0, 5], [[0.3], [0.3]], [1.2, 1]),
    ],
    ids=lambda emission: type(emission).__name__,
)
def test_states_are_sorted_by_the_statistic_that_separates_them(emission):
    states, values = draw_sample(emission)
    model = mk.fit(values, states=2, emission=type(emission)).model
    assert (model.viterbi(values).indices == states).mean() > 0.85
