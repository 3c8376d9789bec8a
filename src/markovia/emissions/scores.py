"""Precomputed log scores."""

from typing import Self

import numpy as np

from ..backends.densities import Density, PrecomputedDensity
from ..backends.observations import LOG_SCORES, NumericObservations
from ..core.arrays import Array, Integers
from ..core.estimation import ConstrainedEstimator
from ..core.validation import validate_integer
from ..data.sequences import Sequences
from .builtin import BuiltinEmission


class LogScores(BuiltinEmission):
    """Observations that are log scores of shape (T, N), such as a neural network's output.

    `log p(x | i) = x[i]`. NaN is an error, because a diverged network produces it; a row of zeros
    is a missing step. The family has no parameters or recipe options, and cannot be sampled.

    Args:
        n_states: The number of states, N, which is also the number of columns.
    """

    n_states: int = 0
    _config_fields = ("n_states",)

    def __init__(self, n_states: int) -> None:
        self._set_fields(n_states=validate_integer(n_states, "n_states", 1, 1 << 24))

    @classmethod
    def initial(cls, data: Sequences, n_states: int) -> Self:
        return cls(n_states)

    @property
    def n_columns(self) -> int:
        return self.n_states

    def validate_observations(self, sequences: Sequences) -> NumericObservations:
        return NumericObservations(sequences, self.n_states, LOG_SCORES)

    def describe_density(self) -> Density:
        return PrecomputedDensity(self.n_states)

    def updated(self, statistics: object, keep: ConstrainedEstimator) -> Self:
        return self

    def select_states(self, states: Integers) -> Self:
        raise ValueError("the states of LogScores are its columns, and cannot be reordered")

    def sample(self, states: Integers, rng: np.random.Generator) -> Array:
        raise ValueError("LogScores has no distribution to sample observations from")
