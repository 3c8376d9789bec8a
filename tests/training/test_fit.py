"""`fit` without an initial model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia.examples import nile
from tests.training.models import STICKY_TRANSITIONS


@pytest.mark.parametrize(
    ("file", "column", "family", "states", "stationary", "optimum"),
    [
        ("earthquakes", "count", "Poisson", 2, False, -341.8787),
        ("earthquakes", "count", "Poisson", 3, False, -328.5275),
        ("earthquakes", "count", "Poisson", 2, True, -342.3183),
        ("earthquakes", "count", "Poisson", 3, True, -329.4603),
        ("geyser", "waiting", "Gaussian", 2, False, -1092.3995),
        ("geyser", "waiting", "Gaussian", 3, False, -1050.3263),
    ],
)
def test_published_optima(get_dataset_path, file, column, family, states, stationary, optimum):
    x = pd.read_csv(get_dataset_path(f"series/{file}.csv"))[column]
    for seed in range(4):
        result = mk.fit(
            x,
            states=states,
            emission=getattr(mk, family),
            seed=seed,
            stationary=stationary,
            pseudocounts=0,
        )
        assert result.log_likelihood == pytest.approx(optimum, abs=2e-4)
        assert result.converged
        assert (np.diff(result.history) >= 0).all()
        assert (np.diff(result.model.emission.get_sort_keys()[0][:, 0]) > 0).all()


def test_repeated_values_cause_no_collapse(get_dataset_path):
    x = pd.read_csv(get_dataset_path("series/geyser.csv")).duration
    for states in 2, 3, 4:
        result = mk.fit(x, states=states, emission=mk.Gaussian)
        assert result.model.emission.variances.min() > 1e-3
        assert not result.collapsed_states


def test_elk_step_and_angle_estimates(get_dataset_path):
    tracks = mk.Sequences.from_frame(pd.read_csv(get_dataset_path("series/elk.csv")), sequence="ID")
    recipe = mk.Product.recipe({"step_km": mk.Gamma, "angle": mk.VonMises})
    steps, angles = mk.fit(tracks, states=2, emission=recipe).model.emission.parts
    assert_allclose(steps.shapes * steps.scales, [0.37, 3.25], atol=0.02)
    assert_allclose(np.cos(angles.means), [-1, 1], atol=0.02)


def test_nile_change_point():
    years, volumes = nile()
    path = mk.fit(volumes, states=2, emission=mk.Gaussian).model.viterbi(volumes)
    assert years[path.indices == 1].tolist() == list(range(1871, 1899))


@pytest.mark.parametrize(
    "recipe", [mk.Gaussian, mk.StudentT, mk.Autoregressive, mk.GaussianMixture]
)
@pytest.mark.parametrize(("scale", "offset"), [(1e-4, 0), (1, 1e9), (1e30, 0)])
def test_fit_is_equivariant_to_scale_and_offset(recipe, scale, offset):
    model = mk.HMM([1, 0], STICKY_TRANSITIONS, mk.StudentT([0, 4], [1, 2], degrees=[5, 5]))
    x = model.sample(400, seed=0).observations.round(2)
    baseline, transformed = (
        mk.fit(each, states=2, emission=recipe) for each in (x, x * scale + offset)
    )
    assert_allclose(transformed.model.transitions, baseline.model.transitions, atol=1e-3)
    # The order of a mixture's components is arbitrary.
    actual, expected = (
        fit.model.emission.variances.reshape(2, -1) for fit in (transformed, baseline)
    )
    assert_allclose(np.sort(actual) / scale**2, np.sort(expected), rtol=1e-2)
    shifted = transformed.log_likelihood + transformed.n_observations * np.log(scale)
    assert shifted == pytest.approx(baseline.log_likelihood, abs=1e-3)


def test_explicit_min_variance():
    result = mk.fit(
        [2, 2, 2, 2, 8, 9, 10, 11], states=2, emission=mk.Gaussian.recipe(min_variance=0.25)
    )
    assert_allclose(result.model.emission.variances, [0.25, 1.25])


def test_more_states_than_distinct_values():
    result = mk.fit([1.0, 2.0] * 20, states=4, emission=mk.Gaussian)
    assert np.isfinite(result.log_likelihood)
    assert result.model.emission.variances.min() >= 0.25 / 20
    assert "some of the variances are at their bound" in result.notes


def test_partial_labels_determine_state_names():
    true_model = mk.HMM([1, 0], STICKY_TRANSITIONS, mk.Poisson([9, 2]), states=["busy", "calm"])
    states, x = true_model.sample(600, seed=0)
    labels = [state if step % 40 == 0 else None for step, state in enumerate(states.tolist())]
    model = mk.fit(mk.labelled(x, labels), states=2, emission=mk.Poisson).model
    assert model.states == ("busy", "calm")
    assert_allclose(model.emission.rates, [9, 2], rtol=0.1)


def test_symbol_absent_from_subsample():
    true_model = mk.HMM(
        [1, 0], [[0.999, 0.001], [0.002, 0.998]], mk.Categorical([[0.6, 0.4, 0], [0.3, 0.7, 0]])
    )
    x = true_model.sample(400_000, seed=0).observations
    x[123_456] = 2
    result = mk.fit(x, states=2, emission=mk.Categorical)
    assert_allclose(
        result.model.emission.probabilities, true_model.emission.probabilities, atol=0.01
    )
    assert result.log_likelihood == pytest.approx(result.model.log_likelihood(x))


def test_default_variance_floor_is_below_sample_variance():
    x = np.array([0.0] * 50 + [1000.0])
    assert_allclose(mk.fit(x, states=1, emission=mk.Gaussian).model.emission.variances, x.var())


@pytest.mark.parametrize("seed", range(3))
def test_squarem_respects_degrees_of_freedom_bound(seed):
    true_model = mk.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], mk.Gaussian([0, 3], [1, 2]))
    result = mk.fit(true_model.sample(600, seed=seed).observations, states=2, emission=mk.StudentT)
    assert result.model.emission.degrees.max() <= 200 + 1e-9
