"""Sampled paths have the model's distribution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import markovia as mk
from markovia.backends.routines.sampling import sample_chain, sample_chain_until_end
from markovia.inference.sampling import get_alias_table
from tests.reference import create_scored_model


def test_sample_frequencies(weather):
    states, observations = weather.sample(200_000, seed=0)
    fitted = mk.fit_labelled(observations, states, emission=mk.Categorical, states=weather.states)
    assert_allclose(fitted.transitions, weather.transitions, atol=0.006)
    assert_allclose(fitted.emission.probabilities, weather.emission.probabilities, atol=0.006)
    first_states = weather.sample([2] * 20_000, seed=0).states[::2]
    assert np.mean(first_states == "hot") == pytest.approx(0.8, abs=0.01)


def test_seed_determines_sample(weather):
    first, repeated, other = (weather.sample(50, seed=seed).states.tolist() for seed in (1, 1, 2))
    assert first == repeated != other


def test_sample_with_end_probabilities():
    model = mk.HMM([1, 0], [[0.75, 0.25], [0, 0.5]], mk.Poisson([1, 2]), end=[0, 0.5])
    rng = np.random.default_rng(0)
    lengths = [len(model.sample(seed=rng).states) for _ in range(2000)]
    assert np.mean(lengths) == pytest.approx(4 + 2, abs=0.3)
    paths = model.sample([3] * 20_000, seed=0).states.reshape(-1, 3)
    assert (paths[:, 2] == 1).all()
    assert paths[:, 1].mean() == pytest.approx(0.5 / (0.5 + 0.75), abs=0.015)
    with pytest.raises(ValueError, match="length is 1, but this model cannot end"):
        model.sample(1)


@pytest.mark.parametrize("topology", ["dense", "sticky", "sparse", "periodic", "reducible"])
def test_interleaved_sampling_matches_sequential(topology):
    aliases = get_alias_table(create_scored_model(np.random.default_rng(0), 9, topology).table)
    lengths, uniforms = np.array([1003, 5, 256, 4099]), np.random.default_rng(1).random(5363)
    actual, expected = np.full((2, len(uniforms)), [[-1], [-2]], np.int32)
    sample_chain(aliases, 9, lengths, uniforms, actual)
    for start, length in zip(lengths.cumsum() - lengths, lengths, strict=True):
        sample_chain_until_end(aliases, 9, uniforms[start:], expected[start : start + length])
    assert_array_equal(actual, expected)
