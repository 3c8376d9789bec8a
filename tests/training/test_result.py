"""The diagnostics of a fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia.examples import nile
from tests.training.models import UNIFORM_TRANSITIONS


def test_never_left_state_keeps_its_row():
    result = mk.baum_welch(
        mk.HMM([0.5, 0.5], UNIFORM_TRANSITIONS, mk.Categorical(np.eye(2))), [0, 0, 0, 1]
    )
    assert_allclose(result.model.transitions, [[2 / 3, 1 / 3], [0.5, 0.5]])
    assert_allclose(np.exp(result.log_likelihood), 4 / 27)
    assert (result.never_left, result.converged) == ((1,), True)


def test_idle_state_is_reported():
    result = mk.baum_welch(
        mk.HMM([0.5, 0.5], UNIFORM_TRANSITIONS, mk.Gaussian([0, 1000], [1, 1])), [-1, 0, 1] * 2
    )
    assert_allclose(result.model.emission.means, [0, 1000], atol=1e-12)
    assert result.idle_states == (1,)
    assert "state 1 has no observations" in str(result)


def test_collapse_of_all_states_is_reported():
    result = mk.baum_welch(
        mk.HMM([0.5, 0.5], UNIFORM_TRANSITIONS, mk.Gaussian([0, 3], [1, 2])), np.ones(20)
    )
    assert result.collapsed_states == (0, 1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "weak prior"),
        ({"pseudocounts": 0}, "maximum likelihood"),
        ({"pseudocounts": 1}, "given pseudocounts"),
        ({"sticky": 5}, "weak prior and given pseudocounts"),
    ],
)
def test_summary_names_the_estimator(options, expected):
    assert f"Estimator: {expected}\n" in str(
        mk.fit(nile()[1], states=2, emission=mk.Gaussian, **options)
    )
