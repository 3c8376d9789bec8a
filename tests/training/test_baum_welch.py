"""Baum-Welch and Viterbi training from an initial model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import markovia as mk
from tests import reference
from tests.training.models import POISSON_DATA, POISSON_MODEL


@pytest.mark.parametrize("end", [False, True])
@pytest.mark.parametrize("shape", ["dense", "sparse", "left-to-right", "reducible"])
def test_one_iteration_matches_reference(shape, end):
    rng = np.random.default_rng(0)
    model = mk.HMM(
        emission=mk.Poisson(rng.uniform(1, 9, 9)),
        **reference.create_random_chain(rng, 9, shape, end),
    )
    data = mk.Sequences.of([rng.poisson(5, steps) for steps in [9000, *rng.integers(1, 30, 20)]])
    solutions = [reference.run_recursions(model, model.emission.log_density(x)) for x in data]
    posteriors, transitions = (
        np.concatenate([a.gamma for a in solutions]),
        sum(a.xi.sum(0) for a in solutions),
    )
    row_totals = posteriors.sum(0) if end else transitions.sum(1)
    result = mk.baum_welch(model, data, iterations=1, tolerance=None)
    updated = result.model
    assert sparse.issparse(updated.transitions) == (shape == "sparse")
    assert_allclose(updated.start, posteriors[data.offsets].mean(0), atol=1e-10)
    assert_allclose(updated.table.matrix, transitions / row_totals[:, None], atol=1e-10)
    assert (updated.table.matrix[model.table.matrix == 0] == 0).all()
    assert_allclose(updated.emission.rates, data.values @ posteriors / posteriors.sum(0))
    assert_allclose(
        result.history, [model.log_likelihood(data).sum(), updated.log_likelihood(data).sum()]
    )
    assert not result.converged


def test_mixture_component_converges_in_one_iteration():
    model = mk.HMM([1], [[1]], mk.GaussianMixture([[1]], [[0]], [[1]]))
    emission = mk.baum_welch(model, [4, 6, 4, 6], iterations=1).model.emission
    assert_allclose([emission.means, emission.variances], [[[5]], [[1]]])


def test_variance_precision_with_large_offset():
    x = np.random.default_rng(0).normal(size=(50_000, 2)) + np.array([1e9, 0])
    for arguments in {"variances": [[1e20, 1]]}, {"covariances": [np.diag([1e20, 1])]}:
        model = mk.HMM([1], [[1]], mk.Gaussian([[0, 0]], **arguments))
        assert_allclose(
            np.sqrt(mk.baum_welch(model, x, iterations=1).model.emission.variances[0]),
            x.std(0),
            rtol=1e-8,
        )


@pytest.mark.parametrize("train", [mk.baum_welch, mk.viterbi_training])
def test_sequence_weights_match_repetition(train):
    model, (first, second, third) = POISSON_MODEL, POISSON_DATA
    weighted = train(
        model, mk.Sequences.of([first, second, third]), weights=[2, 0, 1], iterations=4
    )
    repeated = train(model, mk.Sequences.of([first, first, third]), iterations=4)
    assert_allclose(weighted.history, repeated.history)
    assert_allclose(weighted.model.emission.rates, repeated.model.emission.rates)
    assert weighted.bic == pytest.approx(repeated.bic)


def test_viterbi_training_matches_counts_of_viterbi_path():
    model, data = POISSON_MODEL, POISSON_DATA
    result = mk.viterbi_training(model, data)
    counted = mk.fit_labelled(data, result.model.viterbi(data).states, emission=mk.Poisson)
    assert result.converged
    assert_allclose(result.model.transitions, counted.transitions)
    assert_allclose(result.model.emission.rates, counted.emission.rates)


def test_m_step_maximizes_expected_log_joint():
    model, data = POISSON_MODEL, POISSON_DATA
    first_update = mk.baum_welch(model, data, iterations=1).model
    second_update = mk.baum_welch(model, data, iterations=2).model
    assert model.expected_log_joint(data, first_update) > model.expected_log_joint(
        data, second_update
    )
