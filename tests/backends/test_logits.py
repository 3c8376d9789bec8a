"""Tables whose start and transitions depend on covariates."""

import itertools
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, logsumexp

import markovia as mk
from markovia.backends.cpu.backend import CpuBackend
from markovia.backends.densities import PrecomputedDensity, TableDensity
from markovia.backends.interface import LikelihoodSource, Recursion
from markovia.backends.logits import Logits
from markovia.backends.observations import NumericObservations
from markovia.backends.reference.backend import ReferenceBackend
from markovia.backends.symbols import SymbolObservations
from markovia.backends.table import TransitionTable
from markovia.data.vocabulary import Vocabulary

REFERENCE = ReferenceBackend()
LENGTHS = {"single": [1], "ragged": [1, 2, 9, 7, 6, 9, 5, 8, 3, 1, 4], "long": [700, 3]}
cpu_backends = pytest.mark.parametrize("backend", ["cpu", "cpu-small"], indirect=True)


def create_logits(rng, support, row_count, scale):
    coefficients = rng.normal(0, scale, (*support.shape, 3))
    coefficients[~support, 0] = -np.inf
    return Logits(coefficients, np.c_[np.ones(row_count), rng.normal(size=(row_count, 2))])


def create_problem(state_count, lengths, kind="dense", seed=0):
    """The kind "hostile" has weights and scores that underflow, and "sticky" does not mix."""
    rng, step_count = np.random.default_rng(seed), sum(lengths)
    scale = {"hostile": 150.0, "sticky": 0.01}.get(kind, 1.0)
    support = np.ones((state_count, state_count), bool)
    support = np.triu(support) if kind == "left-to-right" else support
    edges = create_logits(rng, support, step_count, scale)
    edges.coefficients[:, :, 0] += np.eye(state_count) * (12 if kind == "sticky" else 0)
    starts = create_logits(rng, support[:1], len(lengths), scale)
    data = mk.Sequences(rng.normal(0, 2 * scale, (step_count, state_count)), lengths)
    edges.features[data.offsets] = np.nan
    pattern = np.divmod(np.arange(support.size), state_count)
    table = TransitionTable(np.ones(state_count), 1.0 * support.ravel(), None, pattern)
    source = LikelihoodSource(PrecomputedDensity(state_count), NumericObservations(data, None))
    if kind == "symbols":  # Their scores are probabilities, not logarithms.
        symbols = data.with_values(rng.integers(3, size=step_count))
        density = TableDensity(rng.dirichlet(np.ones(3), state_count))
        source = LikelihoodSource(density, SymbolObservations(symbols, Vocabulary((0, 1, 2))))
    return replace(table, edge_logits=edges, start_logits=starts), source


def compute_results(backend, table, source):
    weights = np.resize([1.5, 2.0, 0.25], len(source.sequences))
    counts = backend.run_e_step(table, source, weights).transitions
    return (
        backend.run_forward(table, source),
        backend.run_filter(table, source),
        *backend.run_forward_backward(table, source),
        *backend.run_viterbi(table, source),
        *(backend.compute_log_messages(table, source, kind).add_shifts() for kind in Recursion),
        counts.starts,
        counts.ends,
        counts.edges,
        *vars(counts.edge_derivatives).values(),
        *vars(counts.start_derivatives).values(),
    )


def test_reference_matches_enumeration():
    table, source = create_problem(3, [5])
    edges, starts, scores = table.edge_logits, table.start_logits, source.sequences.values
    log_start = log_softmax(starts.coefficients[0] @ starts.features[0])
    totals = {}
    for path in itertools.product(range(3), repeat=5):
        totals[path] = log_start[path[0]] + scores[range(5), path].sum()
        for t in range(1, 5):
            totals[path] += log_softmax(edges.coefficients[path[t - 1]] @ edges.features[t])[
                path[t]
            ]
    assert_allclose(REFERENCE.run_forward(table, source), logsumexp(list(totals.values())))
    assert tuple(REFERENCE.run_viterbi(table, source)[0]) == max(totals, key=totals.get)


@pytest.mark.parametrize("name", ["edge", "start"])
def test_derivatives_match_central_differences(name):
    table, source = create_problem(3, LENGTHS["ragged"])
    logits, field = getattr(table, f"{name}_logits"), f"{name}_derivatives"
    derivatives = getattr(REFERENCE.run_e_step(table, source).transitions, field)
    direction = np.random.default_rng(1).normal(size=logits.coefficients.shape)
    moved = [
        replace(logits, coefficients=logits.coefficients + h * direction) for h in (1e-5, -1e-5)
    ]
    totals = [
        REFERENCE.run_forward(replace(table, **{f"{name}_logits": each}), source).sum()
        for each in moved
    ]
    assert_allclose(
        np.vdot(derivatives.gradient, direction), (totals[0] - totals[1]) / 2e-5, rtol=1e-7
    )

    rows = np.flatnonzero(~np.isnan(logits.features[:, 0]))
    counts = np.random.default_rng(2).random((len(rows), *direction.shape[:2]))
    gradients = [each.compute_derivatives(rows, counts).gradient for each in moved]
    information = logits.compute_derivatives(rows, counts).information
    expected = (gradients[1] - gradients[0]) / 2e-5
    assert_allclose(
        np.matvec(information, direction.reshape(len(direction), -1)), expected, atol=1e-7
    )


@cpu_backends
@pytest.mark.parametrize("layout", LENGTHS)
@pytest.mark.parametrize(
    ("kind", "state_count"),
    [
        *(("dense", count) for count in (1, 2, 5, 9)),
        ("hostile", 3),
        ("sticky", 2),
        ("left-to-right", 4),
        ("symbols", 3),
    ],
)
def test_cpu_matches_reference(backend, layout, kind, state_count):
    table, source = create_problem(state_count, LENGTHS[layout], kind)
    results = (compute_results(each, table, source) for each in (backend, REFERENCE))
    for index, (actual, expected) in enumerate(zip(*results, strict=True)):
        assert_allclose(actual, expected, 1e-10, 1e-9, equal_nan=False, err_msg=f"result {index}")


def test_results_do_not_depend_on_thread_count():
    table, source = create_problem(3, [60_000, 5, 40_000])
    thread_count, results = mk.get_threads(), []
    try:
        for count in 1, 3:
            mk.set_threads(count)
            results.append(compute_results(CpuBackend(), pickle.loads(pickle.dumps(table)), source))
    finally:
        mk.set_threads(thread_count)
    for first, second in zip(*results, strict=True):
        assert_array_equal(first, second)


def test_passes_hold_no_matrix_for_each_step(set_threads):
    set_threads(2)  # Each has its own workspace.
    table, source = create_problem(10, [400_000])
    small_problem = create_problem(10, [5000])
    for operation in CpuBackend().run_e_step, CpuBackend().run_viterbi:
        operation(*small_problem)  # Compiles.
        tracemalloc.start()
        operation(table, source)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 400_000 * 10 * 10 * 8 / 4
