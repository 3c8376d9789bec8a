"""Supervised training."""

import numpy as np
from numpy.testing import assert_allclose

import markovia as mk


def test_smoothing_with_end_probabilities():
    model = mk.fit_labelled("aab", ["x", "x", "y"], emission=mk.Categorical, smoothing=1, end=True)
    assert_allclose(model.start, [2 / 3, 1 / 3])
    assert_allclose(
        np.column_stack([model.transitions, model.end]), [[0.4, 0.4, 0.2], [0.25, 0.25, 0.5]]
    )
    assert_allclose(model.emission.probabilities, [[0.75, 0.25], [1 / 3, 2 / 3]])
    assert mk.fit_labelled("aab", "xxy", emission=mk.Categorical).transitions[1].tolist() == [0, 1]


def test_smoothing_applies_to_bernoulli_probabilities():
    model = mk.fit_labelled([0, 0, 0, 1, 1, 0], "aaabbb", emission=mk.Bernoulli, smoothing=1)
    assert_allclose(model.emission.probabilities, [0.2, 0.6])
