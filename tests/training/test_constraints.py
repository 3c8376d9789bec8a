"""Fixed values, topologies, `min_stay` and a stationary start."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import markovia as mk
from markovia.transitions.topology import as_masks
from tests import reference
from tests.training.models import POISSON_DATA, POISSON_MODEL


def test_variance_is_estimated_around_fixed_mean():
    model = mk.HMM([1], [[1]], mk.Gaussian([1], [1]))
    assert_allclose(mk.baum_welch(model, [-1, 3, -1, 3], fixed="means").model.emission.variances, 4)
    assert_allclose(mk.baum_welch(model, [1, 5, 1, 5], fixed=["means"]).model.emission.variances, 8)


def test_mixture_weights_parameter_count():
    mixture = mk.GaussianMixture(
        np.full((3, 4), 0.25), np.arange(12).reshape(3, 4), np.ones((3, 4))
    )
    model = mk.HMM(np.full(3, 1 / 3), np.full((3, 3), 1 / 3), mixture)
    fixed = ["start", "transitions", "means", "variances"]
    assert mk.baum_welch(model, np.arange(9.0), iterations=0, fixed=fixed).n_parameters == 9


def test_free_entries_are_normalized_to_remaining_mass():
    rng = np.random.default_rng(0)
    model = mk.HMM(emission=mk.Poisson([1, 4, 9]), **reference.create_random_chain(rng, 3))
    x, fixed = model.sample(200, seed=0).observations, np.where(np.eye(3), 0.4, np.nan)
    transitions = mk.baum_welch(
        model, x, iterations=1, fixed={"transitions": fixed}
    ).model.transitions
    initial = mk.baum_welch(model, x, iterations=0, fixed={"transitions": fixed}).model
    off_diagonal_counts = initial.expected_transitions(x) * (1 - np.eye(3))
    assert_allclose(
        transitions,
        0.4 * np.eye(3) + 0.6 * off_diagonal_counts / off_diagonal_counts.sum(1, keepdims=True),
    )


def test_stationary_start_matches_direct_optimization():
    model, data = POISSON_MODEL, POISSON_DATA

    def compute_loss(p):
        chain = np.array([[1 - p[0], p[0]], [p[1], 1 - p[1]]])
        return -mk.HMM(p[1::-1] / p[:2].sum(), chain, mk.Poisson(p[2:])).log_likelihood(data).sum()

    direct = optimize.minimize(
        compute_loss, [0.1, 0.3, 2, 7], bounds=[(0.01, 0.99)] * 2 + [(1, 9)] * 2, tol=1e-13
    )
    result = mk.baum_welch(model, data, stationary=True, tolerance=1e-13)
    assert result.log_likelihood == pytest.approx(-direct.fun, abs=1e-6)
    assert (result.n_parameters, np.diff(result.history).min() > -1e-10) == (4, True)


@pytest.mark.parametrize(
    "topology", ["left-to-right", "banded", "cyclic", mk.Topology.cyclic(stay=False), 1 - np.eye(4)]
)
def test_topology_zeros_and_parameter_count(topology):
    start, mask = as_masks(topology, 4)
    transitions = mask * (1 + 8 * np.eye(4))
    true_model = mk.HMM(
        start / start.sum(),
        transitions / transitions.sum(1, keepdims=True),
        mk.Gaussian([3, 0, 6, -3], [1] * 4),
    )
    data = true_model.sample([50] * 12, seed=0).observations
    result = mk.fit(data, states=4, emission=mk.Gaussian, topology=topology)
    assert (result.model.transitions[~mask] == 0).all()
    assert result.log_likelihood >= true_model.log_likelihood(data).sum()
    assert result.n_parameters == start.sum() - 1 + mask.sum() - 4 + 8


def test_tied_states_with_fixed_values_and_end_probabilities():
    transitions, end = [[0.6, 0.4, 0], [0, 0.7, 0.3], [0, 0, 0.8]], [0, 0, 0.2]
    true_model = mk.HMM(
        [1, 0, 0], transitions, mk.Tied(mk.Gaussian([0, 4], [1, 1]), [0, 1, 0]), end=end
    )
    rng = np.random.default_rng(0)
    data = mk.Sequences.of(true_model.sample(seed=rng).observations for _ in range(300))
    options = {"topology": "left-to-right", "tied": [0, 1, 0], "fixed": {"means": [0, np.nan]}}
    model = mk.fit(data, states=3, emission=mk.Gaussian, end=True, **options).model
    assert model.emission.emission.means.tolist() == [0, pytest.approx(4, abs=0.1)]
    assert_allclose(model.end, end, atol=0.03)


@pytest.mark.parametrize("options", [{}, {"stationary": True}, {"end": True}])
def test_min_stay_bounds_mean_durations(options):
    values = np.tile(np.repeat([0, 50], [4, 40]), 20)
    result = mk.fit(values, states=2, emission=mk.Poisson, min_stay=10, **options)
    assert_allclose(result.model.expected_stays(), [10, 40], rtol=0.05)
    assert result.model.expected_stays()[0] == pytest.approx(10, rel=1e-3)
    assert "some of the mean state durations are at their lower bound, min_stay" in result.notes
    assert result.intervals()["transitions"].on_boundary[0].all()
