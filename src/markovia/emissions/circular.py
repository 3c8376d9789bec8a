"""The base class of the families of angles."""

import math
from abc import abstractmethod

import numpy as np

from ..backends.observations import NumericObservations, SupportConstraint
from ..core.arrays import Array, Floats, as_matrix
from ..data.sequences import Sequences
from .builtin import IndependentFamily

_RADIANS = SupportConstraint(lambda x: np.abs(x) > 6.3, "it must be in radians, from -2 pi to 2 pi")


class CircularFamily(IndependentFamily):
    """Angles in radians. The `cdf` of the `marginals` must increase by 1 in each period."""

    means: Floats
    concentrations: Floats

    @property
    @abstractmethod
    def _resultant_lengths(self) -> Floats:
        """E[cos(x - mean)], in the shape of `means`."""

    @property
    def circular_mask(self) -> list[bool]:
        return [True] * self.n_columns

    def validate_observations(self, sequences: Sequences) -> NumericObservations:
        return NumericObservations(sequences, self.n_columns, _RADIANS)

    def compute_cdf(self, data: Sequences, x: Floats, upper: bool = False) -> Floats:
        """Integrated from -pi, so it increases by 1 in each period."""
        marginals = self.marginals()
        cdf = marginals.cdf(x[:, None]) - marginals.cdf(-math.pi)
        return np.asarray(1 - cdf if upper else cdf)

    def impute_values(self, weights: Floats, x: Array) -> Array:
        """Impute the mean direction."""
        resultants = self._resultant_lengths * np.exp(1j * self.means)
        return np.where(np.isnan(x), np.angle(weights @ as_matrix(resultants)), x)

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        angles = super().compute_clustering_features(data, rng)
        return np.column_stack([np.cos(angles), np.sin(angles)])
