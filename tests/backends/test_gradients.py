"""Gradients, tables of log weights, transitions that vary, and sequences with gaps."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import markovia as mk
from markovia.backends.densities import PrecomputedDensity
from markovia.backends.interface import LikelihoodSource
from markovia.backends.observations import NumericObservations
from markovia.backends.reference.backend import ReferenceBackend
from markovia.backends.table import LogTransitionTable, TransitionTable
from markovia.data.sequences import wrap_padded_rows
from tests.backends.helpers import is_interpreted

REFERENCE = ReferenceBackend()
KINDS = ["dense", "sparse", "by step", "by sequence", "alternating"]
LENGTHS = {"single": [1], "ragged": [1, 2, 9, 7, 6, 9, 5, 8, 3, 8, 4], "long": [150, 3]}
INTERPRETER_CASES = {
    ("by step", "single"),
    ("dense", "ragged"),
    ("by sequence", "ragged"),
    ("by step", "long"),
}


def create_source(rng, state_count, lengths):
    """Random scores, with rows of NaN before and after each sequence."""
    lengths = np.array(lengths)
    offsets = np.cumsum(lengths + rng.integers(1, 3, len(lengths))) - lengths
    rows = np.full((offsets[-1] + lengths[-1] + 1, state_count), np.nan)
    for offset, length in zip(offsets, lengths, strict=True):
        rows[offset : offset + length] = rng.normal(0, 2, (length, state_count))
    observations = NumericObservations(wrap_padded_rows(rows, offsets, lengths), state_count, None)
    return LikelihoodSource(PrecomputedDensity(state_count), observations)


def create_table(rng, kind, source):
    row_count, state_count = source.sequences.shape
    endpoints = -rng.exponential(size=(2, state_count))
    if kind == "dense":
        log_weights = -rng.exponential(size=(state_count, state_count))
        return LogTransitionTable(endpoints[0], log_weights, endpoints[1])
    pattern = np.nonzero(np.eye(state_count) + (rng.random((state_count, state_count)) < 0.5))
    matrix_indices = {
        "sparse": None,
        "by step": rng.permutation(row_count),
        "by sequence": np.searchsorted(source.sequences.last_indices, np.arange(row_count)),
        "alternating": rng.integers(2, size=row_count),
    }[kind]
    if matrix_indices is None:
        log_weights = -rng.exponential(size=len(pattern[0]))
    else:
        log_weights = rng.normal(size=(matrix_indices.max() + 1, len(pattern[0])))
        log_weights[(rng.random(log_weights.shape) < 0.1) & np.not_equal(*pattern)] = -np.inf
    return LogTransitionTable(endpoints[0], log_weights, endpoints[1], pattern, matrix_indices)


def compute_results(backend, table, source, weights):
    return (
        backend.run_forward(table, source),
        *backend.run_viterbi(table, source),
        *backend.compute_gradients(table, source, weights),
    )


def assert_matches_reference(backend, table, source, tolerance=1e-9):
    weights = np.resize([-1.5, 2.0, 0.0, 0.5], len(source.sequences))
    results = (compute_results(each, table, source, weights) for each in (backend, REFERENCE))
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual, expected, rtol=1e-11, atol=tolerance, equal_nan=False)


@pytest.mark.parametrize("kind", KINDS)
def test_reference_matches_enumeration(kind):
    rng = np.random.default_rng(0)
    source = create_source(rng, 3, [4, 1, 3])
    table, scores, weights = create_table(rng, kind, source), source.sequences.values, [2, -1, -3]
    totals, path, maxima, gammas, counts, _ = compute_results(REFERENCE, table, source, weights)
    log_matrices = table.log_matrix.reshape(-1, 3, 3)
    indices = np.zeros(len(scores), int) if table.matrix_indices is None else table.matrix_indices
    expected_gammas, expected_counts = np.zeros(scores.shape), np.zeros(log_matrices.shape)
    expected_path = np.full(len(scores), -1)
    for index, offset in enumerate(source.sequences.offsets):
        steps = offset + np.arange(source.sequences.lengths[index])
        paths = np.array(list(itertools.product(range(3), repeat=len(steps))))
        edges = indices[steps[1:]], paths[:, :-1], paths[:, 1:]
        logs = scores[steps, paths].sum(1) + log_matrices[edges].sum(1)
        logs += table.log_initial[paths[:, 0]] + table.log_final[paths[:, -1]]
        assert_allclose([totals[index], maxima[index]], [logsumexp(logs), logs.max()])
        expected_path[steps] = paths[logs.argmax()]
        path_weights = weights[index] * np.exp(logs - totals[index])[:, None]
        np.add.at(expected_gammas, (steps, paths), path_weights)
        np.add.at(expected_counts, edges, path_weights)
    assert_array_equal(path, expected_path)
    assert_allclose(gammas, expected_gammas, atol=1e-12)
    assert_allclose(counts, table.gather_matrix(expected_counts.reshape(table.log_matrix.shape)))


@pytest.mark.parametrize(("lengths", "state_count"), [("single", 2), ("ragged", 10), ("long", 3)])
@pytest.mark.parametrize("kind", KINDS)
def test_backend_matches_reference(backend, kind, lengths, state_count):
    rng = np.random.default_rng(1)
    if is_interpreted(backend) and (kind, lengths) not in INTERPRETER_CASES:
        pytest.skip("needs a GPU: the interpreter runs a subset of these cases")
    max_length = {"ragged": 12}.get(lengths, 24) if is_interpreted(backend) else 150
    source = create_source(rng, state_count, np.minimum(LENGTHS[lengths], max_length))
    assert_matches_reference(backend, create_table(rng, kind, source), source)


@pytest.mark.parametrize("backend", ["cpu", "cpu-small", "cuda"], indirect=True)
@pytest.mark.parametrize("state_count", [3, 17])
@pytest.mark.parametrize("is_mixing", [True, False], ids=["mixing", "periodic"])
def test_varying_transitions_in_chunks(backend, is_mixing, state_count):
    if is_interpreted(backend):
        pytest.skip("needs a GPU: it is too large for the interpreter")
    rng = np.random.default_rng(2)
    source = create_source(rng, state_count, [1500, 70])
    table = create_table(rng, "by step", source)
    if not is_mixing:
        pattern = np.arange(state_count), np.roll(np.arange(state_count), 1)
        log_weights = rng.normal(size=(len(table.log_weights), state_count))
        logs = table.log_initial, log_weights, table.log_final
        table = LogTransitionTable(*logs, pattern, table.matrix_indices)
    assert_matches_reference(backend, table, source)


@pytest.mark.parametrize("backend", ["cpu", "cpu-small"], indirect=True)
@pytest.mark.parametrize("persistent_steps", [slice(300, 700), slice(2200, 2600)], ids=str)
def test_repeated_blocks_count_each_matrix_once(backend, persistent_steps):
    """The filter does not mix in `persistent_steps`, so boundary estimates there fail."""
    rng, zeros, pattern = np.random.default_rng(7), np.zeros(16), np.nonzero(np.ones((16, 16)))
    source = create_source(rng, 16, [3000, 1, 2, 40])
    log_weights = rng.normal(size=(len(source.sequences.values), 16 * 16))
    log_weights[persistent_steps, np.not_equal(*pattern)] = -np.inf
    table = LogTransitionTable(zeros, log_weights, zeros, pattern, np.arange(len(log_weights)))
    assert_matches_reference(backend, table, source)


@pytest.mark.parametrize("log_weight", [-200.0, -1e4, -1e9])
@pytest.mark.parametrize("name", ["log_initial", "log_weights", "log_final"])
def test_tiny_weights_are_edges(backend, name, log_weight):
    """The scores allow only state 1, whose entry in `name` is too small for scaled messages."""
    source = create_source(np.random.default_rng(3), 2, [1, 3])
    source.sequences.values.base[:, 0] = -np.inf
    logs = {"log_initial": np.zeros(2), "log_weights": np.zeros((2, 2)), "log_final": np.zeros(2)}
    logs[name].flat[-1] = log_weight
    assert_matches_reference(backend, LogTransitionTable(**logs), source, tolerance=1e-6)


def test_varying_table_of_probabilities(backend):
    rng = np.random.default_rng(4)
    source = create_source(rng, 3, [5, 4])
    logs = create_table(rng, "alternating", source)
    table = TransitionTable(logs.initial, logs.weights, None, logs.pattern, logs.matrix_indices)
    assert_matches_reference(backend, table, source)


@pytest.mark.parametrize("kind", ["dense", "by step"])
def test_impossible_sequence(backend, kind):
    rng = np.random.default_rng(5)
    source = create_source(rng, 3, [4, 5])
    source.sequences.values.base[source.sequences.offsets[1] + 2] = -np.inf
    table = create_table(rng, kind, source)
    assert np.isneginf(backend.run_forward(table, source)).tolist() == [False, True]
    with pytest.raises(mk.ImpossibleSequenceError, match=r"sequence 1 .* at step 2"):
        backend.compute_gradients(table, source, np.ones(2))


@pytest.mark.parametrize("kind", ["dense", "by step"])
def test_log_table_keeps_its_logs(kind):
    rng = np.random.default_rng(6)
    table = create_table(rng, kind, create_source(rng, 3, [4]))
    table.log_weights[0, 0] = -1e9
    for copy in pickle.loads(pickle.dumps(table)), table.reversed.reversed, table.without_final:
        assert_array_equal(copy.log_matrix, table.log_matrix)
        assert_array_equal(copy.matrix_indices, table.matrix_indices)
