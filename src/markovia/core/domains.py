"""Parameter domains: the valid values of a parameter, and how constraints apply to it.

A domain maps its values to unconstrained coordinates of the same shape. SQUAREM acceleration,
parameter counts and standard errors use a family only through this mapping.
"""

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Array, Floats, divide_or_zero, get_lower_mask, log
from .validation import (
    SUM_TOLERANCE,
    find_invalid_index,
    validate_array,
    validate_distributions,
    validate_entries,
    validate_non_negative_array,
    validate_positive_array,
)

#: Each posterior has an absolute error of about 1e-20, so a smaller count is treated as no data.
MIN_EXPECTED_COUNT = 1e-15


class Domain:
    """The set of valid values of a parameter. This base class allows all finite real numbers.

    A custom family maps each parameter name to a domain in its `domains`: `REAL`, `POSITIVE`,
    `NON_NEGATIVE`, `PROBABILITY`, `SIMPLEX` or `COVARIANCE`.

    Attributes:
        is_unitless: Whether differences of coordinates are invariant to the unit of the data.
        is_closed: Whether the domain includes a boundary, which EM can reach but never leave.
        labels: The names of the entries along the last axis, or None.
    """

    is_unitless = is_closed = False
    labels: tuple[str, ...] | None = None

    def validate_values(self, values: ArrayLike, name: str, *dimensions: int) -> Floats:
        """Check that values are in the domain.

        Args:
            values: The parameter's values.
            name: The parameter's name, for error messages.
            *dimensions: The allowed numbers of dimensions.

        Returns:
            A float64 copy of `values`.

        Raises:
            ValueError: An entry is outside the domain. The message locates the first one.
        """
        return validate_array(values, name, *dimensions)

    def unconstrain_values(self, values: Floats) -> Floats:
        """Map values to unconstrained coordinates.

        Args:
            values: Values in the domain, or several such arrays along an extra first axis.

        Returns:
            Coordinates of the same shape, which are infinite on the boundary.
        """
        return values

    def constrain_values(self, coordinates: Floats) -> Floats:
        """Invert `unconstrain_values`.

        Args:
            coordinates: Unconstrained coordinates.

        Returns:
            Values in the domain, of the same shape.
        """
        return coordinates

    def transform_gradients(self, values: Floats, gradients: Floats, fixed: Array | None) -> Floats:
        """Apply the chain rule through `constrain_values` and then `apply_fixed_values`.

        Args:
            values: Values in the domain.
            gradients: The partial derivatives of a function for each entry of `values`.
            fixed: Boolean mask of the fixed entries, or None if there are none.

        Returns:
            The partial derivatives for each unconstrained coordinate.
        """
        return gradients if fixed is None else np.where(fixed, 0.0, gradients)

    def compute_free_mask(self, values: Floats, trainable: Array) -> Array:
        """Find the entries that count as free parameters.

        Args:
            values: Values in the domain.
            trainable: Boolean mask of the entries that are not fixed, of the same shape.

        Returns:
            Boolean mask of the trainable entries whose coordinates can vary independently.
        """
        return trainable & np.isfinite(self.unconstrain_values(values))

    def apply_fixed_values(self, estimate: Floats, current: Floats, fixed: Array | None) -> Floats:
        """Combine an M-step's estimate with the fixed entries.

        Args:
            estimate: The unconstrained estimate; for a simplex, the expected counts.
            current: The values before the M-step, of the same shape.
            fixed: Boolean mask of the fixed entries, or None if there are none.

        Returns:
            The new values. Entries that are fixed or have no data are those of `current`.
        """
        is_finite = np.isfinite(estimate)
        return np.where(is_finite if fixed is None else is_finite & ~fixed, estimate, current)

    def interpolate_values(self, start: Floats, stop: Floats, fraction: float) -> Floats:
        """Compute a weighted mean of two arrays in the domain.

        Args:
            start: The result for a `fraction` of 0.
            stop: The result for a `fraction` of 1, of the same shape.
            fraction: The weight of `stop`.

        Returns:
            Values in the domain, of the same shape.
        """
        return start + fraction * (stop - start)

    def compute_log_prior(self, values: Floats) -> Floats:
        """Compute the log prior of one pseudocount, in a domain that supports pseudocounts.

        Args:
            values: Values in the domain.

        Returns:
            The unnormalized log prior of each entry.
        """
        raise NotImplementedError

    def compute_prior_gradients(self, values: Floats, pseudocounts: Floats) -> Floats:
        """Differentiate the sum of `pseudocounts * compute_log_prior(values)`.

        Args:
            values: Values in the domain.
            pseudocounts: Non-negative weights, of the same shape.

        Returns:
            The partial derivative for each entry of `values`.
        """
        raise NotImplementedError

    def get_bound_mask(self, values: Floats) -> Array:
        """Find the entries at which a bound that training imposed is active.

        Args:
            values: Values in the domain.

        Returns:
            Boolean mask of the same shape.
        """
        return np.zeros(values.shape, bool)


class Angle(Domain):
    """Directions in radians."""

    def interpolate_values(self, start: Floats, stop: Floats, fraction: float) -> Floats:
        return np.angle(np.exp(1j * (start + fraction * np.angle(np.exp(1j * (stop - start))))))


class Positive(Domain):
    """Numbers above 0, with log coordinates."""

    is_unitless = True

    def validate_values(self, values: ArrayLike, name: str, *dimensions: int) -> Floats:
        validate = validate_non_negative_array if self.is_closed else validate_positive_array
        return validate(values, name, *dimensions)

    def unconstrain_values(self, values: Floats) -> Floats:
        return log(values)

    def constrain_values(self, coordinates: Floats) -> Floats:
        return np.exp(coordinates)

    def transform_gradients(self, values: Floats, gradients: Floats, fixed: Array | None) -> Floats:
        return super().transform_gradients(values, gradients * values, fixed)


class NonNegative(Positive):
    """Numbers of 0 or more."""

    is_closed = True


class Rate(NonNegative):
    """Mean counts. The prior is flat above 1, so it does not change an estimate above 1."""

    def compute_log_prior(self, values: Floats) -> Floats:
        return log(np.minimum(values, 1.0))

    def compute_prior_gradients(self, values: Floats, pseudocounts: Floats) -> Floats:
        return divide_or_zero(pseudocounts * (values < 1), values)


class Probability(Domain):
    """Numbers from 0 to 1, with logit coordinates."""

    is_unitless = is_closed = True

    def validate_values(self, values: ArrayLike, name: str, *dimensions: int) -> Floats:
        array = validate_non_negative_array(values, name, *dimensions)
        validate_entries(array <= 1, array, name, "a probability cannot be above 1")
        return array

    def unconstrain_values(self, values: Floats) -> Floats:
        return log(values) - log(1 - values)

    def constrain_values(self, coordinates: Floats) -> Floats:
        return np.exp(-np.logaddexp(0.0, -coordinates))

    def transform_gradients(self, values: Floats, gradients: Floats, fixed: Array | None) -> Floats:
        return super().transform_gradients(values, gradients * values * (1 - values), fixed)

    def compute_count_gradients(self, values: Floats, counts: Floats) -> Floats:
        """The gradient of the log-likelihood of `counts`, which stacks successes and failures."""
        successes, failures = counts.reshape(2, *values.shape)
        return divide_or_zero(successes - values * (successes + failures), values * (1 - values))

    def compute_log_prior(self, values: Floats) -> Floats:
        return log(values * (1 - values))

    def compute_prior_gradients(self, values: Floats, pseudocounts: Floats) -> Floats:
        return divide_or_zero(pseudocounts * (1 - 2 * values), values * (1 - values))


class Simplex(Domain):
    """Probabilities that sum to 1 along the last axis, with log coordinates.

    For the flat values of a sparse matrix, `rows` gives the row index of each entry.
    """

    is_unitless = is_closed = True

    def __init__(self, rows: Array | None = None) -> None:
        self.rows = rows

    def sum_distributions(self, values: Floats) -> Floats:
        """Return the sum of each entry's distribution, in a shape that broadcasts to `values`."""
        if self.rows is None:
            return np.add.reduce(values, axis=-1, keepdims=True)
        return np.bincount(self.rows, values).astype(np.float64)[self.rows]

    def validate_values(self, values: ArrayLike, name: str, *dimensions: int) -> Floats:
        return validate_distributions(values, name, *dimensions)

    def unconstrain_values(self, values: Floats) -> Floats:
        return log(values)

    def constrain_values(self, coordinates: Floats) -> Floats:
        values = np.exp(coordinates)
        return values / self.sum_distributions(values)

    def transform_gradients(self, values: Floats, gradients: Floats, fixed: Array | None) -> Floats:
        weights = values if fixed is None else np.where(fixed, 0.0, values)
        counts = weights * gradients
        fractions = divide_or_zero(weights, self.sum_distributions(weights))
        return counts - fractions * self.sum_distributions(counts)

    def compute_free_mask(self, values: Floats, trainable: Array) -> Array:
        weights = np.where(trainable, values, 0.0).ravel()
        rows = np.arange(values.size) // values.shape[-1] if self.rows is None else self.rows
        order = np.lexsort((-weights, rows))
        # The largest entry of each distribution is determined by the others.
        weights[order[np.diff(rows[order], prepend=-1) > 0]] = 0.0
        return weights.reshape(values.shape) > 0

    def apply_fixed_values(self, estimate: Floats, current: Floats, fixed: Array | None) -> Floats:
        """Divide the mass that is not fixed among the free entries, in proportion to counts."""
        if fixed is None:
            totals = self.sum_distributions(estimate)
            if has_data(totals):
                return estimate / totals
            fixed = np.zeros(1, bool)
        counts = np.where(fixed, 0.0, estimate)
        totals = self.sum_distributions(counts)
        free_mass = self.sum_distributions(np.where(fixed, 0.0, current))
        free_mass = np.where(self.sum_distributions(current) > free_mass, free_mass, 1)
        values = counts / np.maximum(totals, MIN_EXPECTED_COUNT) * free_mass
        return np.where(~fixed & (totals >= MIN_EXPECTED_COUNT), values, current)

    def compute_log_prior(self, values: Floats) -> Floats:
        return log(values)

    def compute_prior_gradients(self, values: Floats, pseudocounts: Floats) -> Floats:
        return divide_or_zero(pseudocounts, values)


class BoundedSimplex(Simplex):
    """A simplex in which at most one entry of each distribution has a positive lower bound."""

    def __init__(self, rows: Array | None, lower_bounds: Floats) -> None:
        super().__init__(rows)
        self.lower_bounds = lower_bounds

    def apply_fixed_values(self, estimate: Floats, current: Floats, fixed: Array | None) -> Floats:
        """Raise an entry below its bound to the bound, and rescale the others to sum to 1."""
        values = super().apply_fixed_values(estimate, current, fixed)
        increases = (self.lower_bounds - values).clip(0)
        unbounded = np.where(self.lower_bounds > 0, 0.0, values)
        unbounded_mass = self.sum_distributions(unbounded).clip(MIN_EXPECTED_COUNT)
        decreases = unbounded * self.sum_distributions(increases) / unbounded_mass
        return np.asarray(values + increases - decreases)

    def transform_gradients(self, values: Floats, gradients: Floats, fixed: Array | None) -> Floats:
        """An entry at its bound is constant, as it is for all coordinates beyond the bound."""
        is_held = values <= self.lower_bounds * (1 + 1e-15)
        is_held = is_held if fixed is None else is_held | fixed
        return super().transform_gradients(values, gradients, is_held)

    def get_bound_mask(self, values: Floats) -> Array:
        at_bound = (self.lower_bounds > 0) & (1 - values > 0.999 * (1 - self.lower_bounds))
        counts = self.sum_distributions(at_bound.astype(np.float64))
        return np.broadcast_to(counts > 0, values.shape)


class Covariance(Domain):
    """Symmetric positive definite matrices in the last two axes, with log-Cholesky coordinates."""

    def validate_values(self, values: ArrayLike, name: str, *dimensions: int) -> Floats:
        array = validate_array(values, name, *dimensions)
        if array.shape[-1] != array.shape[-2]:
            raise ValueError(f"{name} must hold square matrices, but has shape {array.shape}")
        scales = np.sqrt(np.abs(np.diagonal(array, axis1=-2, axis2=-1)))
        tolerances = SUM_TOLERANCE * scales[..., None] * scales[..., None, :]
        if not (is_symmetric := np.abs(array - array.mT) <= tolerances).all():
            index = find_invalid_index(is_symmetric)
            transposed = *index[:-2], index[-1], index[-2]
            entries = (f"{name}{list(i)} is {array[i]:.10g}" for i in (index, transposed))
            raise ValueError(f"{name} must be symmetric, but {' and '.join(entries)}")
        for index in np.ndindex(array.shape[:-2]):
            try:
                np.linalg.cholesky(array[index])
            except np.linalg.LinAlgError:
                raise ValueError(f"{name}{list(index)} is not positive definite") from None
        return array

    def unconstrain_values(self, values: Floats) -> Floats:
        factor = np.linalg.cholesky(values).astype(np.float64)
        np.einsum("...ii->...i", factor)[:] = np.log(np.einsum("...ii->...i", factor))
        return factor

    def constrain_values(self, coordinates: Floats) -> Floats:
        factor = np.where(get_lower_mask(coordinates.shape[-1]), coordinates, 0.0)
        np.einsum("...ii->...i", factor)[:] = np.exp(np.einsum("...ii->...i", factor))
        return factor @ factor.mT

    def transform_gradients(self, values: Floats, gradients: Floats, fixed: Array | None) -> Floats:
        gradients = super().transform_gradients(values, gradients, fixed)
        factor = np.linalg.cholesky(values)
        result = np.tril((gradients + gradients.mT) @ factor)
        np.einsum("...ii->...i", result)[:] *= np.einsum("...ii->...i", factor)
        return result

    def compute_free_mask(self, values: Floats, trainable: Array) -> Array:
        return np.asarray(trainable & np.tri(values.shape[-1], dtype=bool))


class Shared(Domain):
    """Values in `domain` that are equal along `axis`, such as tied covariances."""

    def __init__(self, domain: Domain, axis: int) -> None:
        self.domain, self.axis, self.is_unitless = domain, axis, domain.is_unitless
        self.labels = domain.labels

    def validate_values(self, values: ArrayLike, name: str, *dimensions: int) -> Floats:
        array = self.domain.validate_values(values, name, *dimensions)
        is_equal = array == array.take([0], self.axis)
        validate_entries(is_equal, array, name, f"it must equal entry 0 along axis {self.axis}")
        return array

    def unconstrain_values(self, values: Floats) -> Floats:
        return self.domain.unconstrain_values(values)

    def constrain_values(self, coordinates: Floats) -> Floats:
        values = self.domain.constrain_values(coordinates.take([0], self.axis))
        return values.repeat(coordinates.shape[self.axis], self.axis)

    def transform_gradients(self, values: Floats, gradients: Floats, fixed: Array | None) -> Floats:
        copies = self.domain.transform_gradients(values, gradients, fixed)
        result = np.zeros_like(copies)
        np.moveaxis(result, self.axis, 0)[0] = copies.sum(self.axis)
        return result

    def compute_free_mask(self, values: Floats, trainable: Array) -> Array:
        free = self.domain.compute_free_mask(values, trainable).copy()
        np.moveaxis(free, self.axis, 0)[1:] = False
        return free


REAL = Domain()
"""The domain of finite real numbers, such as means."""
ANGLE = Angle()
"""The domain of directions, in radians."""
POSITIVE = Positive()
"""The domain of numbers above 0, such as variances and scales."""
NON_NEGATIVE = NonNegative()
"""The domain of numbers of 0 or more."""
RATE = Rate()
"""The domain of mean counts: numbers of 0 or more, which accept pseudocounts."""
PROBABILITY = Probability()
"""The domain of independent probabilities, each from 0 to 1."""
SIMPLEX = Simplex()
"""The domain of distributions along the last axis. Pass `keep` expected counts for these."""
COVARIANCE = Covariance()
"""The domain of symmetric positive definite matrices in the last two axes, such as (N, D, D)."""


def has_data(weights: Floats) -> bool:
    """Whether every weight is at least `MIN_EXPECTED_COUNT`. On small arrays, `min` is slower."""
    return bool(weights.item(weights.argmin()) >= MIN_EXPECTED_COUNT)


def divide_by_weight(total: Floats, weight: Floats) -> Floats:
    """Return `total / weight`, with NaN where there is no data, so `keep` retains the value."""
    return total / (
        weight if has_data(weight) else np.where(weight < MIN_EXPECTED_COUNT, np.nan, weight)
    )
