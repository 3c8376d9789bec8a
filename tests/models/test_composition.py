"""Composed and second-order models, against enumeration."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from tests import reference
from tests.units import X, sum_segmentations


def assert_mixture_likelihood(model, weighted_sequences):
    expected = sum(weight * sum_segmentations(models, X) for weight, models in weighted_sequences)
    assert_allclose(np.exp(model.log_likelihood(X)), expected)


def test_in_sequence_matches_enumeration(units):
    a, b, c = units.values()
    assert_mixture_likelihood(mk.in_sequence([a, b, a]), [(1, [a, b, a])])
    alternatives = [(0.35, [a, b, c]), (0.35, [a, b]), (0.15, [b, c]), (0.15, [b])]
    assert_mixture_likelihood(mk.in_sequence([a, b, c], skips=[0.3, 0, 0.5]), alternatives)


def test_in_parallel_and_in_loop_match_enumeration(units, tmp_path):
    a, b, _ = units.values()
    mixture = mk.in_parallel({"a": a, "b": b}, priors=[0.3, 0.7])
    assert mixture.states == ("a.0", "a.1", "b.0")
    assert_mixture_likelihood(mixture, [(0.3, [a]), (0.7, [b])])
    loop = mk.in_loop(mixture, again=0.4)
    assert_mixture_likelihood(loop, [(0.6 * 0.4**n, [mixture] * (n + 1)) for n in range(5)])
    loop.save(tmp_path / "loop.json")
    assert mk.load(tmp_path / "loop.json") == loop
    assert set(loop.sample(200, seed=0).observations) == {0, 1, 2}
    mode = max(range(3), key=lambda symbol: loop.log_likelihood([0, symbol, 1]))
    assert loop.impute([0, None, 1]).tolist() == [0, mode, 1]


def test_repeated_model_shares_emission(units):
    a, b, _ = units.values()
    tied = mk.in_sequence([a, b, mk.in_parallel([a, b])]).emission
    assert len(tied.emission.parts) == 2
    assert tied.groups.tolist() == [0, 1, 2, 0, 1, 2]


def test_invalid_composition(units):
    a, b, _ = units.values()
    with pytest.raises(ValueError, match="one family"):
        mk.in_sequence([a, mk.HMM([1], [[0.5]], mk.Poisson([1]), end=[0.5])])
    with pytest.raises(ValueError, match="model 1 has no end probabilities"):
        mk.in_sequence([a, mk.HMM([1], [[1]], b.emission)])
    with pytest.raises(ValueError, match=r"priors sums to 0\.9"):
        mk.in_parallel([a, b], priors=[0.5, 0.4])
    with pytest.raises(ValueError, match="again must be less than 1"):
        mk.in_loop(a, again=1)


def test_second_order_expands_to_reachable_pairs():
    rng = np.random.default_rng(0)
    base = reference.create_scored_model(rng, 3, "left-to-right")
    tensor = rng.random((3, 3, 3)) * (base.transitions > 0)
    tensor /= tensor.sum(2, keepdims=True)
    model, x = mk.second_order(base, tensor), rng.normal(size=(5, 3))
    assert model.states == ("0>0", "0>1", "1>1", "1>2", "2>2", ">0")
    expected = 0
    for path in itertools.product(range(3), repeat=5):
        factors = [base.start[path[0]], base.transitions[path[:2]]]
        factors += [tensor[path[step : step + 3]] for step in range(3)]
        expected += np.prod(factors) * np.exp(x[range(5), path].sum())
    assert_allclose(np.exp(model.log_likelihood(x)), expected)
