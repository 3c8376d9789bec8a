"""The Poisson family."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.densities import Density, PoissonDensity
from ..backends.observations import COUNTS, NumericObservations
from ..backends.statistics import Moments
from ..core.arrays import Array, Floats, Integers, as_matrix, divide_or_zero
from ..core.domains import RATE
from ..core.estimation import ConstrainedEstimator
from ..core.priors import GammaPrior
from ..data.sequences import Sequences
from .base import Marginals, SortKeys, get_parameter_shape
from .builtin import BuiltinEmission


class Poisson(BuiltinEmission):
    """Counts, in independent columns.

    `p(x | i) = exp(-rates[i]) * rates[i]**x / x!`. It has no recipe options. The argument is also
    an attribute.

    Args:
        rates: Non-negative means of shape (N,) or (N, D).
    """

    rates: Floats
    domains = {"rates": RATE}
    smoothed_parameters = ("rates",)
    prior_types = {"rates": GammaPrior}

    def __init__(self, rates: ArrayLike) -> None:
        self._set_fields(rates=RATE.validate_values(rates, "rates", 1, 2))

    @classmethod
    def initial(cls, data: Sequences, n_states: int) -> Self:
        return cls(np.ones(get_parameter_shape(data, n_states)))

    @property
    def n_columns(self) -> int:
        return self.rates.size // len(self.rates)

    def validate_observations(self, sequences: Sequences) -> NumericObservations:
        return NumericObservations(sequences, self.n_columns, COUNTS)

    def describe_density(self) -> Density:
        return PoissonDensity(as_matrix(self.rates))

    def updated(self, statistics: Moments, keep: ConstrainedEstimator) -> Self:
        means = np.maximum(statistics.compute_mean(), 0.0)
        rates = keep.estimate_rate("rates", means, statistics.count)
        return self.replace_unchecked(rates=rates.reshape(self.rates.shape))

    def compute_gradients(self, statistics: Moments) -> dict[str, Floats]:
        residual_sums = statistics.count * (statistics.center - as_matrix(self.rates))
        return {"rates": divide_or_zero(residual_sums.reshape(self.rates.shape), self.rates)}

    def sample(self, states: Integers, rng: np.random.Generator) -> Array:
        return rng.poisson(self.rates.take(states, axis=0))

    def get_sort_keys(self) -> SortKeys:
        return as_matrix(self.rates), as_matrix(self.rates)

    def marginals(self) -> Marginals:
        from scipy.stats import poisson

        return poisson(as_matrix(self.rates))

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        return np.sqrt(super().compute_clustering_features(data, rng))
