"""The paths, segments, imputation and transition component of `HMM`."""

import inspect
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import markovia as mk
from markovia.models.forecast import Forecast
from markovia.transitions.component import HomogeneousTransitions
from tests import reference
from tests.families import EXAMPLES


@pytest.mark.parametrize("has_end", [False, True])
@pytest.mark.parametrize("topology", ["dense", "sparse", "left-to-right", "periodic"])
def test_paths_match_enumeration(topology, has_end):
    rng = np.random.default_rng(4)
    model, x = reference.create_scored_model(rng, 3, topology, has_end), rng.normal(size=(5, 3))
    x[2, 1] = -np.inf
    paths, log_joints = reference.enumerate_paths(model, x)
    ranking = np.argsort(-log_joints)[: np.isfinite(log_joints).sum()]
    for k in 1, 7, 500:
        best_paths = model.n_best(x, k)
        assert [path.indices.tolist() for path in best_paths] == paths[ranking[:k]].tolist()
        assert_allclose([path.log_probability for path in best_paths], log_joints[ranking[:k]])

    accuracies = model.smooth(x)[np.arange(5), paths].sum(1)
    best_index = ranking[accuracies[ranking].argmax()]
    assert model.posterior_path(x).indices.tolist() == paths[best_index].tolist()
    assert_allclose(model.posterior_path(x).log_probability, log_joints[best_index])

    (sample,) = model.sample_paths(mk.Sequences.of([x] * 20_000), seed=0)
    path_indices = sample.indices.reshape(-1, 5) @ 3 ** np.arange(5)[::-1]
    assert_allclose(sample.log_probability, log_joints[path_indices])
    frequencies = np.bincount(path_indices, minlength=len(paths)) / 20_000
    assert_allclose(frequencies, np.exp(log_joints) / np.exp(log_joints).sum(), atol=0.012)


@pytest.mark.parametrize("switch_probability", [0.3, 1e-4])
@pytest.mark.parametrize("lengths", [[5003], [700, 1, 2000]])
def test_path_sampled_in_chunks_equals_sequential_sample(lengths, switch_probability):
    """Eight paths run whole, and the first has the uniforms of a single path."""
    transitions = switch_probability + (1 - 3 * switch_probability) * np.eye(3)
    model = mk.HMM(np.full(3, 1 / 3), transitions, mk.Gaussian([0, 0.01, 0.02], np.ones(3)))
    x = model.sample(lengths, seed=0).observations
    for seed in range(5):
        actual, expected = (model.sample_paths(x, count, seed=seed)[0] for count in (1, 8))
        assert actual.indices.tolist() == expected.indices.tolist()


def test_segments_partition_path_with_mean_posteriors():
    emission = mk.Gaussian([0, 2], [1, 1])
    model = mk.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emission, states="ab")
    x = model.sample([3, 40_000, 1, 20], seed=0).observations
    path, segments = model.viterbi(x), model.segments(x)
    lengths, offsets = segments.end - segments.start, x.offsets[segments.sequence] + segments.start
    assert np.repeat(segments.state, lengths).tolist() == path.states.tolist()
    posteriors = model.smooth(x)[np.arange(len(path)), path.indices]
    assert_allclose(segments.confidence, np.add.reduceat(posteriors, offsets) / lengths)
    for argument in path, path.states:
        assert_allclose(model.segments(x, argument).confidence, segments.confidence)


INFERENCE_CALLS = {
    "log_likelihood": lambda model, x: model.log_likelihood(x),
    "filter": lambda model, x: model.filter(x),
    "smooth": lambda model, x: model.smooth(x),
    "forward": lambda model, x: model.forward(x),
    "backward": lambda model, x: model.backward(x),
    "pair_posteriors": lambda model, x: model.pair_posteriors(x),
    "expected_transitions": lambda model, x: model.expected_transitions(x),
    "expected_log_joint": lambda model, x: model.expected_log_joint(x, model),
    "viterbi": lambda model, x: model.viterbi(x).log_probability,
    "trellis": lambda model, x: model.trellis(x).log_scores,
    "n_best": lambda model, x: model.n_best(x, 2)[1].log_probability,
    "posterior_path": lambda model, x: model.posterior_path(x).log_probability,
    "sample_paths": lambda model, x: model.sample_paths(x, seed=0)[0].log_probability,
    "log_joint": lambda model, x: model.log_joint(x, [0, 1, 1, 0]),
    "segments": lambda model, x: model.segments(x).confidence,
    "forecast": lambda model, x: model.forecast(x).states,
    "impute": lambda model, x: model.impute(x),
    "residuals": lambda model, x: model.residuals(x),
}


@pytest.mark.parametrize("method", INFERENCE_CALLS)
def test_inference_uses_build_table(method, monkeypatch):
    model = mk.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], mk.Poisson([2, 5]))
    other = model.changed(start=[0.1, 0.9], transitions=[[0.3, 0.7], [0.6, 0.4]])
    call, x = INFERENCE_CALLS[method], [1, 6, np.nan, 3]
    expected = call(other, x)
    monkeypatch.setattr(HomogeneousTransitions, "build_table", lambda self, data: other.table)
    assert_allclose(call(model, x), expected)


def test_chain_appends_absorbing_state_with_unused_name():
    emission = mk.Poisson([2, 5])
    model = mk.HMM([1, 0], [[0.5, 0.5], [0, 0.8]], emission, end=[0, 0.2], states=["a", "end"])
    assert model.chain.states == ("a", "end", "end'")
    assert_allclose(model.chain.transitions, [[0.5, 0.5, 0], [0, 0.8, 0.2], [0, 0, 1]])


@pytest.mark.parametrize(
    "cls",
    [mk.HMM, mk.MarkovChain, mk.ContinuousChain, mk.HigherOrderChain, mk.Stream, Forecast],
)
def test_public_signatures_resolve(cls):
    """`inspect.signature` raises NameError for a name that is imported only for type checking."""
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            assert "self" in inspect.signature(method).parameters


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, np.float64])
def test_float32_rows_are_normalized(convert):
    rows = np.random.default_rng(0).random((1500, 1500), dtype=np.float32)
    rows /= rows.cumsum(axis=1)[:, -1:]
    errors = np.abs(rows.sum(axis=1, dtype=np.float64) - 1)
    assert errors.max() > 1e-6
    model = mk.HMM(rows[errors.argmax()], convert(rows), mk.Categorical(rows))
    for sums in model.start.sum(), model.transitions.sum(1), model.emission.probabilities.sum(1):
        assert_allclose(sums, 1, atol=1e-6, rtol=0)
    assert model.changed() == model
    rows[5, 0] += 0.001
    with pytest.raises(ValueError, match="row 5 of transitions"):
        mk.MarkovChain(convert(rows))


def test_labels_on_sparse_model_allocate_no_dense_table():
    state_count = 5000
    transitions = sparse.csr_array(sparse.eye(state_count))
    emission = mk.Poisson(np.arange(state_count) + 1.0)
    model = mk.HMM(np.full(state_count, 1 / state_count), transitions, emission)
    data = mk.labelled([3, 4, 5], [7, None, {7, 9}])
    expected = stats.poisson.logpmf([3, 4, 5], 8).sum() - np.log(state_count)
    assert model.log_likelihood(data) == pytest.approx(expected)
    tracemalloc.start()
    model.log_likelihood(data)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < state_count**2 / 4


@pytest.mark.parametrize("family", ["diagonal", "full", "tied mixture", "full student"])
def test_impute_number_returns_posterior_mean(family):
    model = mk.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], EXAMPLES[family].emission)
    x = model.sample(4, seed=2).observations
    x[2, 1], grid = np.nan, np.linspace(-60, 60, 2401)
    completions = np.tile(x, (len(grid), 1))
    completions[2::4, 1] = grid
    density = np.exp(model.log_likelihood(mk.Sequences(completions, [4] * len(grid))))
    expected = np.where(np.isnan(x), grid @ density / density.sum(), x)
    assert_allclose(model.impute(x), expected, atol=1e-4)


def test_impute_symbol_returns_posterior_mode(weather):
    mode = max([1, 2, 3], key=lambda symbol: weather.log_likelihood([1, symbol, 3]))
    assert weather.impute([1, None, 3]).tolist() == [1, mode, 3]
