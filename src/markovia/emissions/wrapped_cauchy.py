"""The wrapped Cauchy family."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array, Floats, Integers, as_matrix
from ..core.domains import ANGLE, MIN_EXPECTED_COUNT, PROBABILITY, Domain
from ..core.estimation import ConstrainedEstimator
from ..core.validation import validate_entries, validate_non_negative_array
from ..data.sequences import Sequences
from .base import Marginals, SortKeys, build_moment_sort_keys, get_parameter_shape
from .circular import CircularFamily
from .columnwise import ColumnwiseFamily
from .degeneracy import find_collapsed_components

_MARGIN = 1e-6  # Between an estimated concentration and both 0 and 1.


class _ResultantLength(Domain):
    """Numbers from 0 to below 1, with logit coordinates. Pseudocounts do not apply to them."""

    is_unitless = is_closed = True

    def validate_values(self, values: ArrayLike, name: str, *dimensions: int) -> Floats:
        array = validate_non_negative_array(values, name, *dimensions)
        validate_entries(array < 1, array, name, "it must be below 1")
        return array

    def unconstrain_values(self, values: Floats) -> Floats:
        return PROBABILITY.unconstrain_values(values)

    def constrain_values(self, coordinates: Floats) -> Floats:
        return PROBABILITY.constrain_values(coordinates)

    def transform_gradients(self, values: Floats, gradients: Floats, fixed: Array | None) -> Floats:
        return PROBABILITY.transform_gradients(values, gradients, fixed)


class WrappedCauchy(CircularFamily, ColumnwiseFamily):
    """Angles in radians from -2 pi to 2 pi, with heavier tails than `VonMises`.

    `p(x | i) = (1 - r**2) / (2 * pi * (1 + r**2 - 2 * r * cos(x - means[i])))`, where
    `r = concentrations[i]`. The columns are independent. It has no recipe options. Each argument
    is also an attribute.

    Args:
        means: Mean directions in radians, with shape (N,) or (N, D).
        concentrations: Mean resultant lengths, from 0 (uniform) to below 1, with the shape of
            `means`. Training keeps them from 1e-6 to 1 - 1e-6.
    """

    domains = {"means": ANGLE, "concentrations": _ResultantLength()}

    def __init__(self, means: ArrayLike, concentrations: ArrayLike) -> None:
        self._set_column_parameters(means=means, concentrations=concentrations)

    @classmethod
    def initial(cls, data: Sequences, n_states: int) -> Self:
        shape = get_parameter_shape(data, n_states)
        return cls(np.zeros(shape), np.full(shape, 0.01))

    @property
    def _resultant_lengths(self) -> Floats:
        return self.concentrations

    def _compute_half_angles(self, x: Floats, column: int) -> tuple[Floats, Floats]:
        """The sines and cosines of (x - mean) / 2, of shape (N, T)."""
        means = self._get_column_parameters(column)[0]
        rotated = np.exp(0.5j * x) * np.exp(-0.5j * means)
        return rotated.imag, rotated.real

    def _score_column(self, x: Floats, column: int) -> Floats:
        r, sines = self._get_column_parameters(column)[1], self._compute_half_angles(x, column)[0]
        return np.log((1 - r) * (1 + r) / math.tau / _compute_denominators(r, sines))

    def _sum_column(self, x: Floats, weights: Floats, column: int) -> list[Floats]:
        """The sum of the weights, and the reweighted scatter matrix of the half angles."""
        sines, cosines = self._compute_half_angles(x, column)
        scaled = weights / _compute_denominators(self._get_column_parameters(column)[1], sines)
        products = sines * sines, cosines * cosines, sines * cosines
        return [weights.sum(axis=1), *(np.vecdot(scaled, each) for each in products)]

    def updated(self, statistics: Floats, keep: ConstrainedEstimator) -> Self:
        """The iteration of Kent and Tyler (1988), which maximizes a minorizer.

        The major axis of the scatter matrix gives the mean, and the ratio of its axes gives
        (1 - r) / (1 + r).
        """
        counts, *sums = statistics.reshape(4, *self.means.shape)
        minor, major, cross = np.where(counts < MIN_EXPECTED_COUNT, np.nan, sums)
        means = keep("means", _wrap_angles(self.means + np.arctan2(2 * cross, major - minor)))
        rotations = means - self.means
        transfer = (major - minor) * np.sin(rotations / 2) ** 2 - cross * np.sin(rotations)
        ratios = np.sqrt((minor + transfer).clip(0) / (major - transfer).clip(1e-300))
        concentrations = ((1 - ratios) / (1 + ratios)).clip(_MARGIN, 1 - _MARGIN)
        concentrations = keep("concentrations", concentrations)
        return self.replace_unchecked(means=means, concentrations=concentrations)

    def recenter_statistics(self, statistics: Floats) -> Floats:
        """Their expected values."""
        counts, r = statistics[0], self.concentrations.reshape(statistics[0].shape)
        return np.array([counts, counts / 2 / (1 + r) ** 2, counts / 2 / (1 - r) ** 2, 0 * r])

    def compute_gradients(self, statistics: Floats) -> dict[str, Floats]:
        r = self.concentrations
        counts, minor, major, cross = statistics.reshape(4, *r.shape)
        halves = (1 - r) * major - (1 + r) * minor - counts * r / ((1 - r) * (1 + r))
        return {"means": 4 * r * cross, "concentrations": 2 * halves}

    def sample(self, states: Integers, rng: np.random.Generator) -> Floats:
        means, r = self.means[states], self.concentrations[states]
        return _wrap_angles(means + 2 * np.arctan(rng.standard_cauchy(r.shape) * (1 - r) / (1 + r)))

    def marginals(self) -> Marginals:
        return _WrappedCauchyMarginals(as_matrix(self.means), as_matrix(self.concentrations))

    def get_bound_mask(self, name: str) -> Array | None:
        is_at_bound = np.minimum(self.concentrations, 1 - self.concentrations) < 2 * _MARGIN
        return None if name == "means" else is_at_bound

    def find_degenerate_states(self, occupancy: Floats) -> Array:
        means, r = as_matrix(self.means), as_matrix(self.concentrations)
        denominators = _compute_denominators(r, np.sin((means[:, None] - means) / 2))
        drops = np.log(denominators / (1 - r) ** 2)
        return find_collapsed_components(1 - r, 1 - r < 2 * _MARGIN, drops, occupancy)

    def get_sort_keys(self) -> SortKeys:
        variances = (1 - self.concentrations) * math.pi**2 / 3  # Exact for a uniform angle.
        return build_moment_sort_keys(self.means, variances)


def _compute_denominators(r: Floats, half_angle_sines: Floats) -> Floats:
    """1 + r**2 - 2 * r * cos(angle), in a form that does not cancel where r is near 1."""
    return (1 - r) ** 2 + 4 * r * half_angle_sines**2


def _wrap_angles(angles: Floats) -> Floats:
    return angles - math.tau * np.round(angles / math.tau)


@dataclass
class _WrappedCauchyMarginals:
    """As SciPy's `vonmises`: the distribution function is 0 at `means - pi`, and is not clipped."""

    means: Floats
    concentrations: Floats

    def mean(self) -> Floats:
        return self.means

    def var(self) -> float:
        return np.nan  # An angle has none.

    def cdf(self, x: Floats | float) -> Floats:
        angles, r = x - self.means, self.concentrations
        excess = np.arctan2(r * np.sin(angles), 1 - r * np.cos(angles))
        return 0.5 + (angles / 2 + excess) / math.pi

    def sf(self, x: Floats | float) -> Floats:
        return 1 - self.cdf(x)
