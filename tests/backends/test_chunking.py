"""Splitting long sequences into chunks does not change a result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia.backends import tuning
from markovia.backends.cpu.boundaries import TransferMatrixEstimator
from markovia.backends.cpu.chunking import Splitter
from markovia.backends.cpu.messages import BoundaryMessages
from tests.reference import TOPOLOGIES, assert_inference_matches, create_scored_model


@pytest.mark.parametrize(("state_count", "lengths"), [(3, [16_000]), (12, [7000, 1, 2500, 30])])
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_long_sequences_match_recursions(topology, state_count, lengths):
    rng = np.random.default_rng(2)
    model = create_scored_model(rng, state_count, topology, has_end=state_count > 3)
    batch = [rng.normal(size=(length, state_count)) for length in lengths]
    batch[0][2100:2900] = 0.0  # The filter mixes slowly here, so boundary estimates mismatch.
    batch[0][5000] *= 500
    assert_inference_matches(model, batch)


@pytest.mark.parametrize("state_count", [3, 4, 13])
@pytest.mark.parametrize("topology", ["left-to-right", "periodic", "reducible", "sticky"])
def test_transfer_matrices_match_recursions(topology, state_count, monkeypatch):
    """With log score noise of 0.02 the filter does not mix, yet no boundary may mismatch."""
    rng = np.random.default_rng(state_count)
    model = create_scored_model(rng, state_count, topology, has_end=state_count % 2 == 0)
    scores, mismatches = rng.normal(size=(16_000, state_count)) / 50 - 30, []
    find_mismatches = BoundaryMessages.find_mismatches

    def record_mismatches(*arguments):
        mismatches.append(find_mismatches(*arguments))
        return mismatches[-1]

    monkeypatch.setattr(TransferMatrixEstimator, "is_cost_effective", lambda *_: True)
    monkeypatch.setattr(BoundaryMessages, "find_mismatches", record_mismatches)
    model.viterbi(scores)
    assert len(mismatches[0]) >= 16
    assert not np.concatenate(mismatches).any()
    assert_inference_matches(model, [scores, scores[:300]])


@pytest.mark.parametrize("noise", [0.7, 0.001], ids=["mixing", "not mixing"])
def test_speculative_chunks_match_recursions(noise, monkeypatch):
    """The buffers are too small for a probe to see the filter mix."""
    rng, strides, split_sequences = np.random.default_rng(0), [], Splitter.split_sequences

    def record_stride(*arguments, **options):
        chunking = split_sequences(*arguments, **options)
        strides.append(chunking.speculation_stride)
        return chunking

    monkeypatch.setattr(tuning, "MAX_BUFFER_SIZE", 1 << 11)
    monkeypatch.setattr(Splitter, "split_sequences", record_stride)
    transitions = np.eye(16) + 1e-6 * rng.uniform(size=(16, 16))
    transitions /= transitions.sum(axis=1, keepdims=True)
    model = mk.HMM(rng.dirichlet(np.ones(16)), transitions, mk.LogScores(16))
    assert_inference_matches(model, [noise * rng.normal(size=(16_000, 16))])
    assert max(strides) > 1


def test_extreme_scores_in_non_mixing_chain():
    rng = np.random.default_rng(0)
    model, scores = create_scored_model(rng, 3, "reducible"), rng.normal(size=(20_000, 3)) / 50
    scores[7777] = 0.0
    expected = model.smooth(scores)
    scores[7777] = -1e9
    assert_allclose(model.smooth(scores), expected, rtol=0, atol=1e-9)
    scores[7777] = -np.inf
    with pytest.raises(mk.ImpossibleSequenceError, match="step 7777"):
        model.viterbi(scores)
