"""Estimating observable chains from transition counts."""

import itertools

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from tests.reference import to_dense

TRANSITIONS = [[0.4, 0.3, 0.3], [0.2, 0.6, 0.2], [0.1, 0.1, 0.8]]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_fit_chain_counts(is_sparse):
    data = mk.Sequences.of([list("aabab"), ["b", "b", None, "a", "c"]])
    fit = mk.fit_chain(data, sparse=is_sparse)
    assert_allclose(to_dense(fit.counts), [[1, 2, 1], [1, 1, 0], [0, 0, 0]])
    assert_allclose(to_dense(fit.model.transitions), [[0.25, 0.5, 0.25], [0.5, 0.5, 0], [0, 0, 1]])
    assert fit.never_left == ("c",)
    assert_allclose(fit.model.start, [4 / 9, 4 / 9, 1 / 9])
    assert_allclose(fit.intervals().lower[0, 1], 0.150039, atol=1e-6)  # Wilson's, for 2 of 4.


def test_fit_chain_options():
    smoothed = mk.fit_chain("aaab", smoothing=1).model
    assert_allclose(smoothed.transitions, [[0.6, 0.4], [0.5, 0.5]])
    assert_allclose(mk.fit_chain("aab", never_left="uniform").model.transitions[1], 0.5)
    with pytest.raises(ValueError, match="'b' is never left"):
        mk.fit_chain("aab", never_left="error")
    weighted = mk.fit_chain(mk.Sequences.of(["aab", "bba"]), weights=[2, 1])
    assert weighted.model == mk.fit_chain(mk.Sequences.of(["aab", "aab", "bba"])).model


def test_fit_chain_large_integer_states():
    values = [2**60, 2**60 + 1, None, 2**60]
    for data in values, pl.Series(values), pl.DataFrame({"id": values}):
        assert mk.fit_chain(data).model.states == (2**60, 2**60 + 1)


def test_fit_chain_without_transitions():
    assert_allclose(mk.fit_chain(mk.Sequences.of("ab"), sparse=True).log_likelihood, np.log(0.25))


def test_interval_coverage(convert_matrix):
    chain, is_covered = mk.MarkovChain(convert_matrix(TRANSITIONS), states="xyz"), []
    for seed in range(150):
        states = chain.sample(500, seed=seed).states
        fit = mk.fit_chain(states)
        lower, upper = fit.intervals()
        is_covered.append((lower <= TRANSITIONS) & (upper >= TRANSITIONS))
    assert 0.93 < np.mean(is_covered) < 0.97
    assert_allclose(fit.log_likelihood, fit.model.log_likelihood(states))


@pytest.mark.parametrize("order", [0, 2, 3])
def test_higher_order_chain(order, tmp_path):
    data = mk.MarkovChain(TRANSITIONS).sample([40, 1, 30], seed=0).observations
    fit = mk.fit_chain(data, order=order, smoothing=0.5)
    all_paths = mk.Sequences.of(itertools.product(range(3), repeat=5))
    probabilities = np.exp(fit.model.log_likelihood(all_paths))
    assert_allclose(probabilities.sum(), 1)
    assert_allclose(fit.model.log_likelihood(data).sum(), fit.log_likelihood)
    windows = [tuple(path[t - order : t + 1]) for path in data for t in range(order, len(path))]
    counts = np.array([windows.count((2,) * order + (state,)) + 0.5 for state in range(3)])
    assert_allclose(fit.model.following([2] * 4), counts / counts.sum())
    samples = fit.model.sample([5] * 40_000, seed=0).states.reshape(-1, 5)
    frequencies = np.bincount(samples @ 3 ** np.arange(5)[::-1], minlength=243) / 40_000
    assert_allclose(frequencies, probabilities, atol=0.008)
    fit.model.save(tmp_path / "chain.json")
    assert mk.load(tmp_path / "chain.json") == fit.model


def test_choose_order():
    rng, bits = np.random.default_rng(0), [0, 0]
    for is_flipped in rng.random(3000) < 0.2:
        bits.append(bits[-1] ^ bits[-2] ^ int(is_flipped))
    assert mk.choose_order(bits, orders=range(5)).chosen == 2
    assert mk.choose_order(rng.integers(3, size=3000)).chosen == 0
    states = mk.MarkovChain(TRANSITIONS).sample(3000, seed=0).states
    assert isinstance(mk.choose_order(states).best.model, mk.MarkovChain)
