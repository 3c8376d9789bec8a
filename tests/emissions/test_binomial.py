"""The options of `Binomial` and `Bernoulli`."""

import pytest

import markovia as mk


def test_binomial_requires_trials():
    with pytest.raises(ValueError, match="trials is required"):
        mk.fit([0, 3, 1], states=1, emission=mk.Binomial)


def test_bernoulli_takes_no_trials():
    assert not hasattr(mk.Bernoulli, "recipe")
    with pytest.raises(TypeError, match="trials"):
        mk.Bernoulli.initial(mk.Sequences.of([[0, 1]]), 1, trials=9)
    with pytest.raises(ValueError, match="step 1 is 2, but it must be an integer from 0 to trials"):
        mk.Bernoulli([0.5]).log_density([0, 2])
