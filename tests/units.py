"""Small models with end probabilities, and the enumeration of their concatenations."""

import numpy as np

import markovia as mk
from tests import reference

X = [0, 2, 1, 1, 0]


def create_unit(rng, state_count):
    emission = mk.Categorical(rng.dirichlet(np.ones(3), state_count))
    return mk.HMM(
        emission=emission, **reference.create_random_chain(rng, state_count, has_end=True)
    )


def create_units():
    rng = np.random.default_rng(0)
    return {"a": create_unit(rng, 2), "b": create_unit(rng, 1), "c": create_unit(rng, 3)}


def sum_segmentations(models, x):
    """The probability that `models` generate `x` in turn, summed over all segmentations."""
    if not models or len(x) < len(models):
        return float(not models and not x)
    return sum(
        np.exp(models[0].log_likelihood(x[:length])) * sum_segmentations(models[1:], x[length:])
        for length in range(1, len(x) + 1)
    )
