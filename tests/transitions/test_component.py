"""The homogeneous transition component, against counts of known paths."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import markovia as mk
from markovia.core.estimation import ConstrainedEstimator
from markovia.core.priors import PseudocountPrior
from markovia.inference.sampling import create_uniform_source
from markovia.transitions.component import HomogeneousTransitions
from markovia.transitions.validation import validate_table

START = np.array([0.5, 0.3, 0.2])
TRANSITIONS = np.array([[0.5, 0.5, 0], [0.1, 0.6, 0.3], [0.2, 0, 0.8]])
END = np.array([0.1, 0.2, 0.4])
PATHS = mk.Sequences.of([[0, 0, 1, 2, 2, 2, 0], [1, 1, 0, 1], [0, 1, 2], [1]])

pytestmark = [
    pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"]),
    pytest.mark.parametrize("has_end", [False, True], ids=["no_end", "end"]),
]


@pytest.fixture
def component(is_sparse, has_end):
    matrix = TRANSITIONS * (1 - END * has_end)[:, None]
    matrix = sparse.csr_array(matrix) if is_sparse else matrix
    return HomogeneousTransitions(validate_table(START, matrix, END if has_end else None))


def count_transitions(paths, weights):
    starts, edges, ends = np.zeros(3), np.zeros((3, 3)), np.zeros(3)
    for path, weight in zip(paths, weights, strict=True):
        starts[path[0]] += weight
        ends[path[-1]] += weight
        np.add.at(edges, (path[:-1], path[1:]), weight)
    return starts, edges, ends


def run_m_step(component, paths, weights=None, **constraints):
    counts = component.count_path(paths.values, create_uniform_source(paths, 3), weights)
    estimator = ConstrainedEstimator(component.parameters, component.domains, **constraints)
    return component.updated(counts, estimator)


@pytest.mark.parametrize("pseudocount", [0, 0.5])
@pytest.mark.parametrize("weights", [None, np.array([1, 2.5, 4, 0.5])])
def test_m_step_normalizes_counts(component, is_sparse, has_end, weights, pseudocount):
    pseudocounts = {name: pseudocount * (p > 0) for name, p in component.parameters.items()}
    priors = {k: PseudocountPrior(k, component.domains[k], x) for k, x in pseudocounts.items()}
    updated = run_m_step(component, PATHS, weights, priors=priors)
    starts, edges, ends = count_transitions(PATHS, np.ones(4) if weights is None else weights)
    starts, ends = starts + pseudocount, ends + pseudocount
    edges += pseudocount * (TRANSITIONS > 0)
    totals = edges.sum(axis=1) + ends * has_end
    assert sparse.issparse(updated.matrix) == is_sparse
    assert_allclose(updated.table.initial, starts / starts.sum())
    assert_allclose(updated.table.matrix, edges / totals[:, None])
    if has_end:
        assert_allclose(updated.table.final, ends / totals)
    else:
        assert updated.table.final is None


def test_m_step_keeps_unvisited_row(component):
    updated = run_m_step(component, mk.Sequences.of([[0, 1, 1, 1, 0]]))
    assert_array_equal(updated.table.matrix[2], component.table.matrix[2])
    assert_allclose(updated.table.matrix[1], [1 / 3, 2 / 3, 0])


def test_m_step_keeps_fixed_entry(component):
    updated = run_m_step(component, PATHS, fixed={"start": np.array([False, False, True])})
    assert_allclose(updated.table.initial, [0.4, 0.4, 0.2])


def test_parameters_round_trip(component):
    copy = component.replace_unchecked(**component.parameters)
    partial_copy = component.replace_unchecked(start=START[::-1])
    assert_array_equal(copy.table.initial, START)
    assert_array_equal(partial_copy.table.initial, START[::-1])
    for table in copy.build_table(PATHS), partial_copy.build_table(PATHS):
        assert_array_equal(table.matrix, component.table.matrix)
        assert_array_equal(table.final, component.table.final)


def test_expected_stays_are_geometric_means(component):
    assert_allclose(component.compute_expected_stays(), 1 / (1 - np.diag(component.table.matrix)))


def test_m_step_recovers_sampled_parameters(component, has_end):
    rng = np.random.default_rng(0)
    if has_end:
        paths = mk.Sequences.of(component.sample_paths(None, rng).values for _ in range(5000))
    else:
        paths = component.sample_paths([5] * 5000, rng)
    for name, estimate in run_m_step(component, paths).parameters.items():
        assert_allclose(estimate, component.parameters[name], atol=0.025)
