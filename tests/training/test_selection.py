"""Selection of the number of states."""

import numpy as np
import pytest

import markovia as mk
from tests.training.models import AUTOREGRESSION, draw_sample


@pytest.mark.parametrize("criterion", ["bic", "held-out"])
def test_choose_states_recovers_state_count(criterion):
    true_model = mk.HMM([1, 0, 0], 0.05 + 0.85 * np.eye(3), mk.Gaussian([0, 3, 6], [1, 1, 1]))
    x, held_out = true_model.sample([400, 3000], seed=0).observations
    options = {"held_out": held_out} if criterion == "held-out" else {}
    choice = mk.choose_states(x, states=range(1, 6), emission=mk.Gaussian, **options)
    assert (choice.chosen, choice.best.n_parameters) == (3, 2 + 6 + 6)
    assert choice.best.bic == pytest.approx(14 * np.log(400) - 2 * choice.best.log_likelihood)


def test_choice_at_the_end_of_its_range_has_a_note():
    values = draw_sample(AUTOREGRESSION).observations
    result = mk.fit(values, states=2, emission=mk.Autoregressive.recipe(order=[1, 2, 3]))
    assert result.notes[0].startswith("order=3 is at the upper end")
    for states, expected in (
        ([1, 2], "states=2 is at the upper"),
        ([3, 4], "states=3 is at the lower"),
    ):
        assert expected in str(
            mk.choose_states(values, states=states, emission=mk.Autoregressive.recipe(order=3))
        )
    assert not mk.choose_order([0, 1, 1, 0] * 50, orders=range(4)).notes
