"""The von Mises family."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array, Floats, Integers, as_matrix
from ..core.domains import ANGLE, NON_NEGATIVE, divide_by_weight
from ..core.estimation import ConstrainedEstimator
from ..data.sequences import Sequences
from .base import Marginals, SortKeys, build_moment_sort_keys, get_parameter_shape
from .builtin import ExponentialFamily
from .circular import CircularFamily
from .degeneracy import find_collapsed_components
from .roots import find_root

_MIN_CONCENTRATION, _MAX_CONCENTRATION = 1e-8, 1e8


class VonMises(CircularFamily, ExponentialFamily):
    """Angles in radians from -2 pi to 2 pi, in independent columns.

    `p(x | i) = exp(k * cos(x - means[i])) / (2 * pi * I0(k))`, where `k = concentrations[i]`. It
    has no recipe options. Each argument is also an attribute.

    Args:
        means: Mean directions in radians, with shape (N,) or (N, D).
        concentrations: Non-negative, with the shape of `means`; 0 is uniform. Training keeps them
            from 1e-8 to 1e8.
    """

    domains = {"means": ANGLE, "concentrations": NON_NEGATIVE}

    def __init__(self, means: ArrayLike, concentrations: ArrayLike) -> None:
        self._set_column_parameters(means=means, concentrations=concentrations)

    @classmethod
    def initial(cls, data: Sequences, n_states: int) -> Self:
        shape = get_parameter_shape(data, n_states)
        return cls(np.zeros(shape), np.ones(shape))

    @property
    def _resultant_lengths(self) -> Floats:
        return _compute_resultant_length(self.concentrations)

    def _compute_features(self, x: Floats) -> list[Floats]:
        return [np.ones_like(x), np.cos(x), np.sin(x)]

    def _compute_coefficients(self) -> list[Floats]:
        from scipy.special import i0e

        means, kappa = as_matrix(self.means), as_matrix(self.concentrations)
        constant = -np.log(math.tau * i0e(kappa)) - kappa
        return [constant, kappa * np.cos(means), kappa * np.sin(means)]

    def updated(self, statistics: Floats, keep: ConstrainedEstimator) -> Self:
        counts, cosine_sums, sine_sums = statistics.reshape(3, *self.means.shape)
        cosines, sines = divide_by_weight(cosine_sums, counts), divide_by_weight(sine_sums, counts)
        means = keep("means", np.arctan2(sines, cosines))
        lengths = cosines * np.cos(means) + sines * np.sin(means)
        bounds = _MIN_CONCENTRATION, _MAX_CONCENTRATION
        kappa = find_root(lambda k: _compute_resultant_length(k) - lengths, means.shape, *bounds)
        return self.replace_unchecked(means=means, concentrations=keep("concentrations", kappa))

    def compute_gradients(self, statistics: Floats) -> dict[str, Floats]:
        counts, cosine_sums, sine_sums = statistics.reshape(3, *self.means.shape)
        resultants = (cosine_sums + 1j * sine_sums) * np.exp(-1j * self.means)
        expected = counts * self._resultant_lengths
        means = self.concentrations * resultants.imag
        return {"means": means, "concentrations": resultants.real - expected}

    def sample(self, states: Integers, rng: np.random.Generator) -> Floats:
        return rng.vonmises(self.means[states], self.concentrations[states])

    def marginals(self) -> Marginals:
        from scipy.stats import vonmises

        return vonmises(np.maximum(as_matrix(self.concentrations), 1e-300), as_matrix(self.means))

    def get_bound_mask(self, name: str) -> Array | None:
        kappa = self.concentrations
        is_at_bound = (kappa < 2 * _MIN_CONCENTRATION) | (kappa > _MAX_CONCENTRATION / 2)
        return None if name == "means" else is_at_bound

    def find_degenerate_states(self, occupancy: Floats) -> Array:
        means, kappa = as_matrix(self.means), as_matrix(self.concentrations)
        drops = kappa * (1 - np.cos(means[:, None] - means))
        is_capped = kappa > _MAX_CONCENTRATION / 2
        return find_collapsed_components(1 / (1 + kappa), is_capped, drops, occupancy)

    def get_sort_keys(self) -> SortKeys:
        return build_moment_sort_keys(self.means, 1 / (self.concentrations + 3 / math.pi**2))


def _compute_resultant_length(concentrations: Floats) -> Floats:
    """The mean resultant length, E[cos(x - mean)]."""
    from scipy.special import i0e, i1e

    return i1e(concentrations) / i0e(concentrations)
