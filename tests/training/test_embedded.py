"""Embedded training, against enumeration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia.backends import tuning
from markovia.training.embedded import build_transcript_model
from tests import reference
from tests.units import X, create_unit


def test_embedded_m_step_pools_counts_of_all_occurrences(units):
    data, transcripts = mk.Sequences.of([X, X[1:], X[:2]]), ["a b a", "b a", "a"]
    starts, edges, ends, symbols = np.zeros(2), np.zeros((2, 2)), np.zeros(2), np.zeros((2, 3))
    for x, words in zip(data, map(str.split, transcripts), strict=True):
        model = mk.in_sequence([units[word] for word in words])
        word_indices, unit_states = np.array([name.split(".") for name in model.states], int).T
        paths, log_joints = reference.enumerate_paths(model, model.emission.log_density(x))
        for path, weight in zip(paths, np.exp(log_joints) / np.exp(log_joints).sum(), strict=True):
            for word_index in np.unique(word_indices[path]):
                if words[word_index] == "a":
                    steps = word_indices[path] == word_index
                    states = unit_states[path[steps]]
                    starts[states[0]] += weight
                    ends[states[-1]] += weight
                    np.add.at(edges, (states[:-1], states[1:]), weight)
                    np.add.at(symbols, (states, x[steps]), weight)
    result = mk.embedded_baum_welch(units, data, transcripts, iterations=1)
    a, totals = result.models["a"], edges.sum(1) + ends
    assert_allclose(a.start, starts / starts.sum())
    assert_allclose(a.transitions, edges / totals[:, None])
    assert_allclose(a.end, ends / totals)
    assert_allclose(a.emission.probabilities, symbols / symbols.sum(1, keepdims=True))
    assert result.models["c"].emission == units["c"].emission
    history = mk.embedded_baum_welch(units, data, transcripts, filler="c", iterations=20).history
    assert np.diff(history).min() > -1e-12
    with pytest.raises(ValueError, match="sequence 2 cannot be matched"):
        mk.embedded_baum_welch(units, data, ["a", "b", "a b c"])


def train_until_exception(units, exception):
    """Train with a callback that raises `exception` after two iterations."""

    def raise_exception(progress):
        if progress.done == 2:
            raise exception

    return mk.embedded_baum_welch(units, X, ["a b"], tolerance=None, progress=raise_exception)


def test_stop_iteration_returns_current_units(units):
    expected = mk.embedded_baum_welch(units, X, ["a b"], iterations=2)
    result = train_until_exception(units, StopIteration)
    assert result.models == expected.models != units
    assert result.history == expected.history
    assert result.log_likelihood == expected.log_likelihood
    assert not result.converged


def test_keyboard_interrupt_has_current_units(units):
    expected = mk.embedded_baum_welch(units, X, ["a b"], iterations=2)
    with pytest.raises(mk.FitInterrupted) as caught:
        train_until_exception(units, KeyboardInterrupt)
    assert caught.value.models == expected.models
    assert caught.value.model.states == mk.in_parallel(units).states


@pytest.mark.parametrize("filler", [None, "a"])
def test_batched_transcripts_match_their_composed_models(filler, monkeypatch):
    monkeypatch.setattr(tuning, "TRANSCRIPT_BATCH_SIZE", 600)
    rng = np.random.default_rng(0)
    units = {name: create_unit(rng, size) for name, size in zip("abcd", [2, 1, 3, 2], strict=True)}
    transcripts = [rng.choice(list(units), rng.integers(1, 6)).tolist() for _ in range(25)]
    models = [build_transcript_model(units, words, filler)[1] for words in transcripts]
    data = mk.Sequences.of([model.sample(seed=rng).observations for model in models])
    result = mk.embedded_baum_welch(units, data, transcripts, filler=filler, iterations=1)
    for index, current in enumerate([units, result.models]):
        models = [build_transcript_model(current, words, filler)[1] for words in transcripts]
        expected = sum(model.log_likelihood(x) for model, x in zip(models, data, strict=True))
        assert_allclose(result.history[index], expected, rtol=1e-12)
    assert result.history[1] > result.history[0]
