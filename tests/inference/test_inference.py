"""The inference methods, against enumeration and the textbook recursions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from tests import reference
from tests.reference import TOPOLOGIES, assert_inference_matches, create_scored_model


@pytest.mark.parametrize("has_end", [False, True])
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_inference_matches_enumeration(topology, has_end):
    rng = np.random.default_rng(1)
    for state_count, step_count in (1, 3), (2, 1), (2, 7), (3, 5), (9, 3):
        model = create_scored_model(rng, state_count, topology, has_end)
        candidate = create_scored_model(rng, state_count, "dense", has_end)
        scores = rng.normal(size=(step_count, state_count))
        paths, log_joints = reference.enumerate_paths(model, scores)
        likelihood, indicators = np.exp(log_joints).sum(), np.eye(state_count)[paths]
        weights = np.exp(log_joints) / likelihood
        assert_allclose(model.log_likelihood(scores), np.log(likelihood))
        assert model.viterbi(scores).indices.tolist() == paths[log_joints.argmax()].tolist()
        gamma = np.einsum("p,ptn->tn", weights, indicators)
        assert_allclose(model.smooth(scores), gamma, atol=1e-12)
        xi = np.einsum("p,pti,ptj->tij", weights, indicators[:, :-1], indicators[:, 1:])
        assert_allclose(model.pair_posteriors(scores), xi, atol=1e-12)
        expected = weights @ reference.enumerate_paths(candidate, scores)[1]
        assert_allclose(model.expected_log_joint(scores, candidate), expected)


@pytest.mark.parametrize("state_count", [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 70])
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_ragged_batches_match_recursions(topology, state_count):
    """Scores with a scale of 400 fail the underflow guard, and so run in log space."""
    rng = np.random.default_rng(state_count)
    model = create_scored_model(rng, state_count, topology, has_end=state_count % 2 == 0)

    def sample_scores(length, scale=1):
        return scale * rng.normal(size=(length, state_count))

    lengths, scales = rng.integers(1, 14, 19), rng.choice([1, 1, 1, 400], 19)
    assert_inference_matches(model, list(map(sample_scores, lengths, scales, strict=True)))
    assert_inference_matches(model, list(map(sample_scores, rng.integers(1, 9, 11))))
    assert_inference_matches(model, [sample_scores(21)])


@pytest.mark.parametrize("length", [9, 60_000])
def test_impossible_sequence_in_batch(length):
    model = mk.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], mk.Categorical([[1, 0, 0], [0.5, 0.5, 0]]))
    possible = np.arange(length) % 2
    impossible = np.where(np.arange(length) >= length - 3, 2, possible)
    data = mk.Sequences.of([possible, possible, impossible, possible])
    expected = model.log_likelihood(possible)
    assert_allclose(model.log_likelihood(data), [expected, expected, -np.inf, expected])
    for method in model.viterbi, model.smooth, model.filter, model.pair_posteriors:
        with pytest.raises(ValueError, match=f"sequence 2 is impossible .* step {length - 3}:"):
            method(data)


def test_filter_ignores_end_probabilities():
    model = mk.HMM([1, 0], [[0.5, 0.5], [0, 0.5]], mk.Poisson([1, 2]), end=[0, 0.5])
    assert model.log_likelihood([1]) == -np.inf
    assert model.filter([1]).tolist() == [[1, 0]]
    with pytest.raises(ValueError, match="allowed to end"):
        model.viterbi([1])


@pytest.mark.parametrize("label_type", ["names", "masks"])
def test_labels_exclude_paths(weather, label_type):
    observations, names = [3, 1, 3, 2], [None, "hot", {"hot", "cold"}, {"cold"}]
    masks = np.array([[1, 1], [1, 0], [1, 1], [0, 1]], bool)
    data = mk.labelled(observations, names if label_type == "names" else masks)
    scores = np.where(masks, weather.emission.log_density(observations), -np.inf)
    expected = reference.run_recursions(weather, scores)
    assert_allclose(weather.log_likelihood(data), expected.log_likelihood)
    assert_allclose(weather.smooth(data), expected.gamma)
    assert_allclose(weather.viterbi(data).log_probability, expected.viterbi_log_probability)
