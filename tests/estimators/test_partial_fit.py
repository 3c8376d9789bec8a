"""`partial_fit`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia import estimators

from .cases import CASES, sample_data

MODEL = mk.HMM([1, 0, 0], 0.97 * np.eye(3) + 0.01, mk.Gaussian([0, 4, 8], [1, 1, 1]))


@pytest.mark.parametrize("lengths", [None, [50] * 10])
def test_one_pass_approaches_the_batch_fit(lengths):
    """The first block has one state only, and the caller reuses its buffer."""
    X = MODEL.sample(30_000, seed=0).observations[:, None]
    X[:500] = np.random.default_rng(0).normal(size=(500, 1))
    estimator, buffer = estimators.GaussianHMM(3, random_state=0), np.empty((500, 1))
    for buffer[:] in np.split(X, 60):
        estimator.partial_fit(buffer, lengths)
    all_lengths = lengths and lengths * 60
    batch = estimators.GaussianHMM(3, random_state=0).fit(X, all_lengths)
    assert batch.score(X, all_lengths) - estimator.score(X, all_lengths) < 0.001 * len(X)
    assert len(pickle.dumps(estimator)) < 10_000


@pytest.mark.parametrize(("name", "family", "options"), CASES[:3] + CASES[-1:])
def test_pickled_estimator_continues(name, family, options):
    X, _ = sample_data(family)
    estimator = getattr(estimators, name)(2, n_init=1, n_iter=5, random_state=0, **options)
    before = estimator.partial_fit(X[:300]).partial_fit(X[300:400]).to_markovia()
    resumed = pickle.loads(pickle.dumps(estimator))
    assert (
        resumed.partial_fit(X[400:]).to_markovia() == estimator.partial_fit(X[400:]).to_markovia()
    )
    assert estimator.to_markovia() != before


def test_fit_gives_the_weight_and_assignments_take_effect():
    X = MODEL.sample(20_000, seed=0).observations[:, None]
    estimator = estimators.GaussianHMM(3, params="m", half_life=1e6)
    estimator.set_params(params="stmc", n_init=1, random_state=0).fit(X).partial_fit(X[:200] + 1)
    assert_allclose(estimator.means_.ravel(), [0, 4, 8], atol=0.1)
    estimator.means_ = estimator.means_[::-1]
    transitions = estimator.transmat_
    estimator.set_params(params="m", half_life=200).partial_fit(X[:5000] + 1)
    assert_allclose(estimator.means_.ravel(), [9, 5, 1], atol=0.3)
    assert (estimator.transmat_ == transitions).all()


def test_symbol_that_the_first_block_lacks_is_added():
    estimator = estimators.CategoricalHMM(1).partial_fit([[0], [1]] * 50).partial_fit([[2]])
    assert estimator.emissionprob_.shape == (1, 3)


def test_rows_may_have_different_totals():
    rng = np.random.default_rng(0)
    X = rng.multinomial(rng.integers(1, 20, 900), [0.2, 0.8])
    estimator = estimators.MultinomialHMM().partial_fit(X[:500]).partial_fit(X[500:])
    assert_allclose(estimator.emissionprob_, [[0.2, 0.8]], atol=0.02)
