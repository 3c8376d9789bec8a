"""`fit` from an initial model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import markovia as mk
from tests.families import EXAMPLES
from tests.training.models import GAUSSIAN_MODEL, GAUSSIAN_VALUES, STICKY_TRANSITIONS


def test_refit_keeps_state_order_and_reaches_the_default_optimum():
    result = mk.fit(GAUSSIAN_VALUES, initial=GAUSSIAN_MODEL)
    expected = mk.fit(GAUSSIAN_VALUES, states=2, emission=mk.Gaussian).model.reordered([1, 0])
    assert result.model.states == ("high", "low")
    assert result.model.emission.min_variance == expected.emission.min_variance
    for name, values in expected.parameters.items():
        assert_allclose(result.model.parameters[name], values, rtol=1e-4)


@pytest.mark.parametrize("name", EXAMPLES)
def test_refit_accepts_the_arguments_of_the_first_fit(name):
    emission, recipe, _ = EXAMPLES[name]
    first, second = (
        mk.HMM([1, 0], STICKY_TRANSITIONS, emission).sample([300, 300], seed=0).observations
    )
    model = mk.fit(first, states=2, emission=recipe, restarts=2).model
    result = mk.fit(second, states=2, emission=recipe, initial=model)
    assert result.log_likelihood > model.log_likelihood(second)


def test_emission_zeros_are_not_structural():
    model = mk.HMM([1, 0], STICKY_TRANSITIONS, mk.Categorical([[1, 0, 0], [0, 1, 0]]))
    assert mk.fit([1, 1, 0, 0, 2], initial=model).model.emission.probabilities.min() > 0


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_zero_transitions_are_structural(convert):
    model = GAUSSIAN_MODEL.changed(transitions=convert([[0.9, 0.1], [0, 1]]))
    refitted = mk.fit(GAUSSIAN_VALUES, initial=model).model
    assert (refitted.start[1], refitted.transitions[1, 0]) == (0, 0)


def test_topology_overrides_the_zeros_of_the_initial_model():
    left_to_right = mk.fit(GAUSSIAN_VALUES, initial=GAUSSIAN_MODEL, topology="left-to-right").model
    assert left_to_right.transitions[1, 0] == 0
    assert (
        mk.fit(GAUSSIAN_VALUES, initial=left_to_right, topology="full").model.transitions[1, 0]
        > 0.1
    )


def test_fixed_names_and_masks_keep_initial_values():
    mask = np.array([[True, True], [False, False]])
    model = mk.fit(
        GAUSSIAN_VALUES, initial=GAUSSIAN_MODEL, fixed={"transitions": mask, "means": [4, np.nan]}
    ).model
    assert (model.transitions[0].tolist(), model.emission.means[0]) == ([0.9, 0.1], 4)
    assert mk.fit(GAUSSIAN_VALUES, initial=GAUSSIAN_MODEL, fixed="start").model.start.tolist() == [
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": 3}, "states is 3, but initial has"),
        ({"states": ["low", "high"]}, "but initial has the states"),
        ({"emission": mk.Poisson}, "emission is Poisson, but initial has Gaussian"),
        ({"emission": mk.Gaussian.recipe(covariance="full")}, "initial has 'diagonal'"),
        ({"end": True}, "initial has no end probabilities"),
        ({"tied": [0, 0]}, "initial does not tie"),
        ({"restarts": 5}, "restarts is 5"),
        ({"initial": "model.json"}, "initial must be an HMM, not str"),
    ],
)
def test_conflicting_option_raises(options, message):
    with pytest.raises(ValueError, match=message):
        mk.fit(GAUSSIAN_VALUES, **{"initial": GAUSSIAN_MODEL} | options)
