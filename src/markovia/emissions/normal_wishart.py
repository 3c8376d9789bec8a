"""The conjugate prior of Gaussian means and their variances or covariances."""

from collections.abc import Mapping
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.statistics import Moments
from ..core.arrays import Floats
from ..core.domains import Domain, Shared
from ..core.priors import (
    ConjugatePrior,
    Distribution,
    Prior,
    Values,
    compute_shape_divergences,
)
from ..core.validation import (
    broadcast_array,
    find_invalid_index,
    validate_array,
    validate_entries,
    validate_non_negative_array,
    validate_positive_array,
)
from .covariance import CovarianceType, LocationScale

_SEMIDEFINITE_TOLERANCE = 1e-10  # Relative to a matrix's largest entry.


class NormalWishartPrior(ConjugatePrior):
    """The conjugate prior of the means and covariances of `Gaussian` and `GaussianMixture`.

    Each inverse covariance is Wishart, and each mean is normal with that covariance over `weight`.
    With n steps in D columns, the posterior mode adds `weight` observations at `mean`, and divides
    `scale` plus the sum of squares by `n + degrees - D`. Diagonal and spherical covariances have
    such a prior in each column, with D = 1. Each argument is also an attribute, and has no effect
    at its default.

    Args:
        mean: It broadcasts to the means.
        weight: 0 or more: a number, or one for each state or mixture component.
        scale: A sum of squares, which broadcasts to the variances or covariances. For covariances,
            a number or shape (D,) is the diagonal of a matrix.
        degrees: The degrees of freedom, shaped as `weight` is. The default is D.
    """

    mean: Floats
    weight: Floats
    scale: Floats
    degrees: Floats
    is_full: bool
    #: The number of entries along `shared_axis` that have one covariance in common.
    shared_count: int
    shared_axis: int
    _field_names = ("mean", "weight", "scale", "degrees")

    def __init__(
        self,
        mean: ArrayLike = 0.0,
        weight: ArrayLike = 0.0,
        scale: ArrayLike = 0.0,
        degrees: ArrayLike | None = None,
    ) -> None:
        dimensions = range(5)
        self._set_fields(mean=validate_array(mean, "mean", *dimensions))
        self._set_fields(weight=validate_non_negative_array(weight, "weight", *dimensions))
        self._set_fields(scale=validate_array(scale, "scale", *dimensions), degrees=None)
        if degrees is not None:
            self._set_fields(degrees=validate_non_negative_array(degrees, "degrees", *dimensions))

    def bind_parameter(self, name: str, values: Values, domains: Mapping[str, Domain]) -> Self:
        prefix = name.removesuffix("means")
        is_full = prefix + "covariances" in values
        names = name, prefix + ("covariances" if is_full else "variances")
        means, covariances = (values[each] for each in names)
        count_shape = covariances.shape[:-2] if is_full else means.shape
        dimension = covariances.shape[-1] if is_full else 1
        scale = self.scale
        if is_full and scale.ndim < 2:
            scale = np.diag(broadcast_array(scale, (dimension,), "scale"))
        fields = {
            "mean": broadcast_array(self.mean, means.shape, "mean"),
            "scale": validate_scale(broadcast_array(scale, covariances.shape, "scale"), is_full),
        }
        degrees = np.array(float(dimension)) if self.degrees is None else self.degrees
        for key, array in ("weight", self.weight), ("degrees", degrees):
            rows = array.reshape(array.shape + (1,) * (len(count_shape) - array.ndim))
            fields[key] = broadcast_array(rows, count_shape, key)
        axis, count = 0, 1
        if isinstance(domain := domains[names[1]], Shared):
            axis, count = domain.axis, covariances.shape[domain.axis]
            for key in "scale", "degrees":  # The copies of a covariance have one prior.
                average = fields[key].mean(axis, keepdims=True)
                fields[key] = average.repeat(count, axis)
        return self._replace_fields(
            **fields, names=names, is_full=is_full, shared_axis=axis, shared_count=count
        )

    @property
    def _dimension(self) -> int:
        """The size of each Wishart matrix."""
        return self.scale.shape[-1] if self.is_full else 1

    @property
    def _tied_count(self) -> int:
        """The number of rows that divide each Wishart term among them."""
        return self.shared_count if self.is_full else 1

    def _as_rows(self, array: Floats) -> Floats:
        """Reshape a field to (R, D) or (R, 1). Without matrices, each entry is a row."""
        return array.reshape(self.weight.size, -1)

    def _as_matrices(self, array: Floats) -> Floats:
        shape = (self._dimension,) * 2 if self.is_full else (1,)
        return array.reshape(-1, *shape)

    @cached_property
    def _pseudo_statistics(self) -> tuple[Moments, Floats]:
        """The moments of the pseudo-observations, and their number for the covariances."""
        squares = self._as_matrices(self.scale) / self._tied_count
        counts = self._as_rows(self.degrees - self._dimension) / self._tied_count
        return Moments(self._as_rows(self.weight), self._as_rows(self.mean), squares), counts

    def add_statistics(self, statistics: Moments, counts: Floats) -> tuple[Moments, Floats]:
        moments, pseudocounts = self._pseudo_statistics
        count, center = statistics.count, statistics.center
        squares = np.zeros(statistics.squares.shape)
        shaped = moments.count.reshape(count.shape), moments.center.reshape(center.shape)
        total = statistics + Moments(*shaped, squares)  # It would omit squares that have no count.
        total.squares += moments.squares.reshape(squares.shape)
        return total, counts + pseudocounts.reshape(counts.shape)

    def _build_components(self, values: Values) -> LocationScale:
        means, covariances = (values[name] for name in self.names)
        kind: CovarianceType = "full" if self.is_full else "diagonal"
        return LocationScale(self._as_rows(means), self._as_matrices(covariances), kind, None, 1)

    def _compute_log_determinants(self, matrices: Floats) -> Floats:
        """Shape (R, 1)."""
        return np.linalg.slogdet(matrices)[1][:, None] if self.is_full else np.log(matrices)

    def compute_log_density(self, values: Values) -> float:
        (moments, counts), components = self._pseudo_statistics, self._build_components(values)
        distance = np.vdot(moments.compute_scatter(components.locations), components.precisions)
        log_volume = np.vdot(counts, self._compute_log_determinants(components.covariances))
        return -float(distance + log_volume) / 2

    def compute_gradients(self, values: Values) -> dict[str, Floats]:
        gradients = self._build_components(values).compute_gradients(*self._pseudo_statistics)
        pairs = zip(self.names, gradients, strict=True)
        return {name: each.reshape(values[name].shape) for name, each in pairs}

    def validate_proper(self) -> None:
        validate_positive_array(self.weight, "weight", self.weight.ndim)
        requirement = "it must be above the number of correlated columns minus 1"
        validate_entries(self._shapes.min(axis=1) > 0, self.degrees.ravel(), "degrees", requirement)
        determinants = np.linalg.slogdet(self.scale)[0] if self.is_full else self.scale
        if not (determinants > 0).all():
            raise ValueError(f"scale{list(find_invalid_index(determinants > 0))} is singular")

    def shift_mode_to_mean(self) -> Prior:
        return self._replace_fields(degrees=self.degrees + self._dimension)

    def count_steps(self, statistics: Moments) -> dict[str, Floats]:
        counts = pooled = statistics.count.reshape(self.weight.shape)
        if self.shared_count > 1:
            pooled = counts.mean(self.shared_axis, keepdims=True) * self._tied_count
        return dict(zip(self.names, (counts, pooled), strict=True))

    def build_posterior(self, means: Values, counts: Values) -> Self:
        """The covariances in `means` are the inverses of the mean precisions."""
        first, second = self.names
        weight, degrees = self.weight + counts[first], self.degrees + counts[second]
        scale = means[second] * (degrees[..., None, None] if self.is_full else degrees)
        return self._replace_fields(mean=means[first], weight=weight, scale=scale, degrees=degrees)

    def compute_means(self) -> dict[str, tuple[Floats, Floats]]:
        covariances = self.scale / (self.degrees[..., None, None] if self.is_full else self.degrees)
        return {self.names[0]: (self.mean, self.weight), self.names[1]: (covariances, self.degrees)}

    @property
    def _pooled_count(self) -> int:
        """The number of columns whose precision is one gamma variable."""
        return 1 if self.is_full else self.shared_count

    @cached_property
    def _shapes(self) -> Floats:
        """The shapes of the gamma variables in the Bartlett decomposition of each precision."""
        return (self._as_rows(self.degrees) * self._pooled_count - self._column_indices) / 2

    @property
    def _column_indices(self) -> Floats:
        """The index of each column in its Wishart matrix. It broadcasts to (R, D)."""
        return np.arange(float(self._dimension))

    @cached_property
    def _log_scale_determinants(self) -> Floats:
        return self._compute_log_determinants(self._as_matrices(self.scale))

    def compute_divergence(self, prior: Self) -> float:
        degrees, dimension = self._as_rows(self.degrees), self._dimension
        scales = self._as_matrices(self.scale)
        inverses = np.linalg.inv(scales) if self.is_full else 1 / scales
        precisions = inverses * (degrees[:, None] if self.is_full else degrees)
        scatter = prior._pseudo_statistics[0].compute_scatter(self._as_rows(self.mean))
        ratios = prior.weight / self.weight
        total = np.vdot(scatter, precisions) + dimension * (ratios - 1 - np.log(ratios)).sum()
        log_ratios = self._log_scale_determinants - prior._log_scale_determinants
        wishart = np.vdot(prior.degrees, log_ratios) - dimension * degrees.sum()
        wishart += (
            2 * compute_shape_divergences(self._shapes, prior._shapes).sum() / self._pooled_count
        )
        return float(total + wishart / self._tied_count) / 2

    def compute_expectations(self) -> tuple[dict[str, Floats], Floats]:
        from scipy.special import digamma

        degrees = self._as_rows(self.degrees) * self._pooled_count
        terms = digamma(self._shapes) - np.log(degrees / 2) - 1 / self._as_rows(self.weight)
        return {}, terms.sum(axis=1).reshape(len(self.mean), -1) / 2

    def compute_marginals(self) -> dict[str, Distribution]:
        """The entries of covariance matrices are omitted, since they have no closed form."""
        from scipy.stats import invgamma, t

        scale, degrees = self.scale * self._pooled_count, self.degrees * self._pooled_count
        if not self.is_full:
            means = t(degrees, self.mean, np.sqrt(scale / self.weight / degrees))
            return {self.names[0]: means, self.names[1]: invgamma(degrees / 2, scale=scale / 2)}
        degrees = degrees[:, None] - self._dimension + 1
        variances = scale.diagonal(0, 1, 2) / self.weight[:, None] / degrees
        arguments = np.broadcast_arrays(degrees, self._as_rows(self.mean), np.sqrt(variances))
        return {self.names[0]: t(*(each.reshape(self.mean.shape) for each in arguments))}


def validate_scale(scale: Floats, is_full: bool, name: str = "scale") -> Floats:
    """Require sums of squares: numbers of 0 or more, or positive semidefinite matrices."""
    if not is_full:
        return validate_non_negative_array(scale, name, scale.ndim)
    tolerances = _SEMIDEFINITE_TOLERANCE * np.abs(scale).max(axis=(-2, -1))
    is_valid = np.abs(scale - scale.mT).max(axis=(-2, -1)) <= tolerances
    is_valid &= np.linalg.eigvalsh(scale)[..., 0] >= -tolerances
    if not is_valid.all():
        index = list(find_invalid_index(is_valid))
        raise ValueError(f"{name}{index or ''} must be symmetric and positive semidefinite")
    return scale
