"""The gamma family, with optional zero inflation."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.observations import NumericObservations, SupportConstraint
from ..core.arrays import Array, Floats, Integers, as_matrix
from ..core.domains import POSITIVE, PROBABILITY, Domain, divide_by_weight
from ..core.estimation import ConstrainedEstimator
from ..core.special import compute_log_factorial
from ..core.validation import validate_shape
from ..data.sequences import Sequences
from .base import Marginals, SortKeys, build_moment_sort_keys, get_parameter_shape
from .builtin import ExponentialFamily
from .degeneracy import find_collapsed_components
from .positive_support import POSITIVE_SUPPORT, read_positive_values
from .recipe import Recipe
from .roots import estimate_gamma_shape, find_root
from .zero_mass import ZeroInflatedMarginals, ZeroMass

MIN_SHAPE, MAX_SHAPE = 1e-4, 1e9
_NON_NEGATIVE = SupportConstraint(lambda x: (x < 0) | (x == np.inf), "it must be finite and >= 0")
_POSITIVE = POSITIVE_SUPPORT._replace(
    description=f"{POSITIVE_SUPPORT.description}, or set zero_probabilities of Gamma"
)


class Gamma(ExponentialFamily):
    """Positive real numbers, such as step lengths or rainfall, in independent columns.

    With `k = shapes[i]` and `s = scales[i]`, the mean is `k * s`, and
    `p(x | i) = x**(k - 1) * exp(-x / s) / (Gamma(k) * s**k)`. With zero inflation, x is 0 with
    probability `zero_probabilities[i]`, and has this density otherwise. The `recipe` option is
    `zeros`. Each argument is also an attribute.

    Args:
        shapes: Positive, with shape (N,) or (N, D). Training keeps them from 1e-4 to 1e9.
        scales: Positive, with the same shape.
        zero_probabilities: With the same shape. If it is None, an observation of 0 is an error.
    """

    shapes: Floats
    scales: Floats
    zero_probabilities: Floats | None
    smoothed_parameters = ("zero_probabilities",)
    _may_add_zero_mass = False  # Set by `initial`, unless the recipe excludes zeros.

    def __init__(
        self, shapes: ArrayLike, scales: ArrayLike, zero_probabilities: ArrayLike | None = None
    ) -> None:
        shapes = POSITIVE.validate_values(shapes, "shapes", 1, 2)
        scales = POSITIVE.validate_values(scales, "scales", 1, 2)
        if (zeros := zero_probabilities) is not None:
            zeros = PROBABILITY.validate_values(zeros, "zero_probabilities", 1, 2)
        self._set_fields(shapes=shapes, scales=scales, zero_probabilities=zeros)
        for name, values in self.parameters.items():
            validate_shape(values.shape, shapes.shape, name, "shapes")

    @classmethod
    def recipe(cls, *, zeros: bool | None = None) -> Recipe:
        """Return this family with options, for the `emission` argument of `fit`.

        Args:
            zeros: Whether to estimate `zero_probabilities`. By default, they are estimated if the
                data has zeros, and are otherwise set by the default prior.
        """
        return Recipe(cls, {"zeros": zeros})

    @classmethod
    def initial(cls, data: Sequences, n_states: int, zeros: bool | None = None) -> Self:
        table = read_positive_values(data, _NON_NEGATIVE)
        maxima, ones = np.fmax.reduce(table), np.ones(get_parameter_shape(data, n_states))
        has_zeros = not table.all() if zeros is None else zeros
        emission = cls(ones, ones * maxima, ones / 2 if has_zeros else None)
        emission._set_fields(_may_add_zero_mass=zeros is None and not has_zeros)
        return emission

    def extend_support(self, probability: float) -> Self:
        if not self._may_add_zero_mass:
            return self
        zero_probabilities = np.full(self.shapes.shape, probability / self.shapes.size)
        return self.changed(zero_probabilities=zero_probabilities)

    @property
    def domains(self) -> Mapping[str, Domain]:
        zeros = {} if self.zero_probabilities is None else {"zero_probabilities": PROBABILITY}
        return {"shapes": POSITIVE, "scales": POSITIVE, **zeros}

    @property
    def _zero_mass(self) -> ZeroMass:
        """Its probabilities are 0 if there are no `zero_probabilities`."""
        zeros = self.zero_probabilities
        return ZeroMass(0 * self.shapes if zeros is None else zeros)

    @property
    def _means(self) -> Floats:
        return self._zero_mass.mix_values(0.0, as_matrix(self.shapes * self.scales))

    def validate_observations(self, sequences: Sequences) -> NumericObservations:
        support = _POSITIVE if self.zero_probabilities is None else _NON_NEGATIVE
        return NumericObservations(sequences, self.n_columns, support)

    def _compute_features(self, x: Floats) -> list[Floats]:
        is_zero = x == 0
        return [1.0 - is_zero, np.log(x + is_zero), x, 1.0 * is_zero]

    def _compute_coefficients(self) -> list[Floats]:
        shapes, scales = as_matrix(self.shapes), as_matrix(self.scales)
        at_zero, if_positive = self._zero_mass.compute_log_masses()
        constant = if_positive - compute_log_factorial(shapes - 1) - shapes * np.log(scales)
        return [constant, shapes - 1, -1 / scales, at_zero]

    def updated(self, statistics: Floats, keep: ConstrainedEstimator) -> Self:
        counts, log_sums, sums, zero_counts = statistics.reshape(4, *self.shapes.shape)
        means, mean_logs = divide_by_weight(sums, counts), divide_by_weight(log_sums, counts)
        shapes = estimate_gamma_shape(np.log(means) - mean_logs, MIN_SHAPE, MAX_SHAPE)
        if (fixed := keep.get_fixed_mask("scales")) is not None:
            from scipy.special import digamma

            log_scales, bounds = np.log(self.scales), (MIN_SHAPE, MAX_SHAPE)
            roots = find_root(lambda k: digamma(k) + log_scales - mean_logs, means.shape, *bounds)
            shapes = np.where(fixed, roots, shapes)
        shapes = keep("shapes", shapes)
        estimates = {"shapes": shapes, "scales": keep("scales", means / shapes)}
        if self.zero_probabilities is not None:
            estimates |= self._zero_mass.updated(np.array([zero_counts, counts]), keep).parameters
        return self.replace_unchecked(**estimates)

    def compute_gradients(self, statistics: Floats) -> dict[str, Floats]:
        from scipy.special import digamma

        counts, log_sums, sums, zero_counts = statistics.reshape(4, *self.shapes.shape)
        shapes, scales = self.shapes, self.scales
        gradients = {
            "shapes": log_sums - counts * (digamma(shapes) + np.log(scales)),
            "scales": (sums / scales - counts * shapes) / scales,
        }
        if self.zero_probabilities is not None:
            gradients |= self._zero_mass.compute_gradients(np.array([zero_counts, counts]))
        return gradients

    def sample(self, states: Integers, rng: np.random.Generator) -> Floats:
        draws = np.maximum(rng.gamma(self.shapes[states], self.scales[states]), 1e-300)
        if self.zero_probabilities is not None:
            draws *= self._zero_mass.sample(states, rng)
        return draws

    def marginals(self) -> Marginals:
        from scipy.stats import gamma

        positive = gamma(as_matrix(self.shapes), scale=as_matrix(self.scales))
        if self.zero_probabilities is None:
            return positive
        return ZeroInflatedMarginals(self._zero_mass, positive)

    def get_sort_keys(self) -> SortKeys:
        variances = self._means * (as_matrix((self.shapes + 1) * self.scales) - self._means)
        return build_moment_sort_keys(self._means, variances)

    def impute_values(self, weights: Floats, x: Array) -> Array:
        # The default gives the same result, but a frozen SciPy distribution is slow to create.
        return np.where(np.isnan(x), weights @ self._means, x)

    def get_bound_mask(self, name: str) -> Array | None:
        return self.shapes > 0.99 * MAX_SHAPE if name == "shapes" else None

    def find_degenerate_states(self, occupancy: Floats) -> Array:
        shapes, means = as_matrix(self.shapes), as_matrix(self.shapes * self.scales)
        ratios = means[:, None] / means
        drops = shapes * (ratios - 1 - np.log(ratios))
        return find_collapsed_components(1 / shapes, shapes > 0.99 * MAX_SHAPE, drops, occupancy)

    def compute_clustering_features(self, data: Sequences, rng: np.random.Generator) -> Floats:
        return np.cbrt(super().compute_clustering_features(data, rng))
