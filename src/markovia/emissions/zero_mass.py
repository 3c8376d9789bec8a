"""The point mass at zero that `ZeroInflated` and `Gamma` add to a distribution."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..backends.observations import NumericObservations
from ..core.arrays import Array, Floats, Integers, as_matrix, log
from ..core.domains import PROBABILITY
from ..core.estimation import ConstrainedEstimator
from ..data.sequences import Sequences
from .base import Marginals, SortKeys
from .builtin import ExponentialFamily


class ZeroMass(ExponentialFamily):
    """Whether each column is replaced by 0. The owner validates `zero_probabilities`.

    The statistics are the expected counts of replaced values, and of all others.
    """

    zero_probabilities: Floats
    domains = {"zero_probabilities": PROBABILITY}
    smoothed_parameters = ("zero_probabilities",)

    def __init__(self, zero_probabilities: Floats) -> None:
        self._set_fields(zero_probabilities=zero_probabilities)

    def validate_observations(self, sequences: Sequences) -> NumericObservations:
        return NumericObservations(sequences, self.n_columns, None)

    def _compute_features(self, x: Floats) -> list[Floats]:
        is_zero = 1.0 * (x == 0)
        return [is_zero, 1 - is_zero]

    def _compute_coefficients(self) -> list[Floats]:
        return self.compute_log_masses()

    def compute_log_masses(self) -> list[Floats]:
        """Of shape (N, D): the log probabilities that a value is replaced, and that it is not."""
        probabilities = as_matrix(self.zero_probabilities)
        return [log(probabilities), log(1 - probabilities)]

    def updated(self, statistics: Floats, keep: ConstrainedEstimator) -> Self:
        return type(self)(keep.estimate_probability("zero_probabilities", *statistics))

    def compute_gradients(self, statistics: Floats) -> dict[str, Floats]:
        gradients = PROBABILITY.compute_count_gradients(self.zero_probabilities, statistics)
        return {"zero_probabilities": gradients}

    def sample(self, states: Integers, rng: np.random.Generator) -> Array:
        """False where a value is replaced."""
        probabilities = self.zero_probabilities[states]
        return rng.random(probabilities.shape) >= probabilities

    def get_sort_keys(self) -> SortKeys:
        probabilities = as_matrix(self.zero_probabilities)
        return 1 - probabilities, probabilities * (1 - probabilities)

    def mix_values(self, at_zero: Floats | float, otherwise: Floats | float) -> Floats:
        """The expectation of a value that is `at_zero` if replaced. Both broadcast to (N, D)."""
        probabilities = as_matrix(self.zero_probabilities)
        return np.asarray(probabilities * at_zero + (1 - probabilities) * otherwise)

    def mix_moments(self, means: Floats | float, variances: Floats | float) -> Floats:
        """The mean and the variance, from those of the values that are not replaced."""
        mixed = self.mix_values(0.0, means)
        return np.array([mixed, self.mix_values(mixed**2, variances + (means - mixed) ** 2)])

    def mix_cdf(self, x: Floats | float, cdf: Floats | float, upper: bool) -> Floats:
        """Add the mass to a distribution function at `x`, or to its complement if `upper`."""
        step = np.heaviside(x, 1.0)
        return self.mix_values(1 - step if upper else step, cdf)


@dataclass
class ZeroInflatedMarginals:
    """The marginals `base`, with `zero_mass` added."""

    zero_mass: ZeroMass
    base: Marginals

    def mean(self) -> Floats:
        return self.zero_mass.mix_values(0.0, self.base.mean())

    def var(self) -> Floats:
        return np.asarray(self.zero_mass.mix_moments(self.base.mean(), self.base.var())[1])

    def cdf(self, x: Floats | float) -> Floats:
        return self.zero_mass.mix_cdf(x, self.base.cdf(x), upper=False)

    def sf(self, x: Floats | float) -> Floats:
        return self.zero_mass.mix_cdf(x, self.base.sf(x), upper=True)
