"""The attributes of the Gaussian estimators.

hmmlearn stores a spherical or tied covariance once, whereas markovia repeats it.
"""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, as_matrix
from ..core.domains import COVARIANCE, POSITIVE, REAL, SIMPLEX, Domain, Shared
from ..core.validation import (
    validate_array,
    validate_choice,
    validate_entries,
    validate_non_negative,
    validate_shape,
)
from ..data.sequences import Sequences
from ..emissions.covariance import FULL_TYPES
from ..emissions.gaussian import Gaussian
from ..emissions.location_scale_family import LocationScaleFamily
from ..models.hmm import HMM
from .base import Estimator, ParameterCodes

_HMMLEARN_MIN_COVAR = 1e-3
_COLLINEAR_FLOOR_FRACTION = 1e-6  # Of a column's variance.


class LocationScaleEstimator(Estimator):
    """An estimator with `means_` and `covars_`, for each state or each mixture component."""

    n_features: int
    min_covar: float | None = None
    _covars_attribute: ClassVar[str]

    @property
    def _leading_shape(self) -> tuple[int, ...]:
        return (self.n_components, self.n_mix) if hasattr(self, "n_mix") else (self.n_components,)

    @property
    def _covariance(self) -> Any:
        """markovia's name for `covariance_type`."""
        choices = "diag", "spherical", "full", "tied"
        name = validate_choice(self.covariance_type, "covariance_type", *choices)
        return "diagonal" if name == "diag" else name

    @property
    def _parameter_codes(self) -> ParameterCodes:
        name = "covariances" if self._covariance in FULL_TYPES else "variances"
        gaussian_codes = {"m": ("means_", "means"), "c": (self._covars_attribute, name)}
        return super()._parameter_codes | gaussian_codes

    def _get_covars_shape(self, column_count: int) -> tuple[int, ...]:
        """The shape in which hmmlearn stores the covariances."""
        leading, matrix = self._leading_shape, (column_count, column_count)
        shapes = {"diagonal": (*leading, column_count), "spherical": leading}
        return shapes.get(
            self._covariance, (leading[:-1] if self._covariance == "tied" else leading) + matrix
        )

    def _expand_covars(self, values: Floats, column_count: int) -> Floats:
        """Convert from the shape of `_get_covars_shape` to markovia's."""
        if self._covariance == "spherical":
            return values[..., None].repeat(column_count, axis=-1)
        if self._covariance == "tied":
            return values[..., None, :, :].repeat(self._leading_shape[-1], axis=-3)
        return values

    def _read_covars(self, column_count: int) -> Floats:
        """Any covariance type also takes a matrix in each row, which is what `covars_` returns."""
        values = validate_array(getattr(self, self._covars_attribute), "covars_", 1, 2, 3, 4)
        leading, shape = self._leading_shape, self._get_covars_shape(column_count)
        is_full, is_spherical = self._covariance in FULL_TYPES, self._covariance == "spherical"
        kind = f"covariance_type={self.covariance_type!r}"
        if values.shape == (*leading, column_count, column_count):
            if not is_full:
                is_valid = (values == 0) | np.eye(column_count, dtype=bool)
                requirement = f"{kind} requires 0"
                validate_entries(is_valid, values, "covars_", requirement)
                values = values.diagonal(0, -2, -1)
        elif not (is_spherical and values.shape == (*leading, column_count)):
            values = (
                values.reshape(shape) if is_spherical and values.size == np.prod(shape) else values
            )
            source = f"{self._describe_sizes()}, {kind} and {column_count} column(s)"
            validate_shape(values.shape, shape, "covars_", source)
            values = self._expand_covars(values, column_count)
        domain: Domain = COVARIANCE if is_full else POSITIVE
        if is_spherical or self._covariance == "tied":
            domain = Shared(domain, len(leading) - is_full)
        return domain.validate_values(values, "covars_", values.ndim)

    def _read_parameter(self, attribute: str, column_count: int | None = None) -> Floats:
        if attribute == "means_":
            return self._read_array(attribute, REAL, *self._leading_shape, column_count)
        if attribute == self._covars_attribute and column_count:
            return self._read_covars(column_count)
        if attribute == "weights_":
            return self._read_array(attribute, SIMPLEX, *self._leading_shape)
        return super()._read_parameter(attribute)

    def _read_emission_arguments(self) -> dict[str, Any]:
        means, name = self._read_parameter("means_"), self._parameter_codes["c"][1]
        return {
            "means": means,
            name: self._read_covars(means.shape[-1]),
            "covariance": self._covariance,
        }

    def _convert_to_attribute(self, attribute: str, values: Floats, column_count: int) -> Floats:
        covariance = self._covariance if attribute == self._covars_attribute else None
        if attribute == "means_" or covariance in ("diagonal", "spherical"):
            values = values.reshape(*self._leading_shape, column_count)
        if covariance == "spherical":
            return values[..., 0]
        return values[..., 0, :, :] if covariance == "tied" else values

    def _create_family(self, data: Sequences, min_variance: Floats | None) -> LocationScaleFamily:
        raise NotImplementedError

    def _create_emission(self, data: Sequences) -> LocationScaleFamily:
        """hmmlearn accepts constant and collinear columns, which need a floor of their own."""
        min_covar = validate_non_negative(self.min_covar or _HMMLEARN_MIN_COVAR, "min_covar")
        try:
            return self._create_family(data, None)
        except ValueError:
            variances = np.ravel(Gaussian.initial(data, 1, min_variance=1e-300).variances)
        table = as_matrix(data.values)
        is_constant = np.nanmin(table, axis=0) == np.nanmax(table, axis=0)
        floor = np.where(is_constant, min_covar, _COLLINEAR_FLOOR_FRACTION * variances)
        return self._create_family(data, floor.min() if self._covariance == "spherical" else floor)

    def _create_initial_values(
        self, template: HMM, data: Sequences, needs_locations: bool
    ) -> dict[str, Floats]:
        """Means from k-means, and the data's covariance with `min_covar` added to its diagonal."""
        from sklearn.metrics import pairwise_distances_argmin

        emission, table = template.emission, as_matrix(data.values)
        assert isinstance(emission, LocationScaleFamily)
        rows = table[~np.isnan(table).any(axis=1)]
        if len(rows) < max(self.n_components, 2):
            return {}
        values, name = emission.parameters, self._parameter_codes["c"][1]
        means = values.pop("means")
        if needs_locations:
            centers = self._find_centers(rows, self._leading_shape)
            values["means"] = centers.reshape(means.shape)
            if centers.ndim == 3 and "c" in self.params:  # Wider components would all coincide.
                state_means = centers.mean(axis=1)
                rows = rows - state_means[pairwise_distances_argmin(rows, state_means)]
        floor = np.full(emission.n_columns, self.min_covar or emission.min_variance)
        if self._covariance in FULL_TYPES:
            estimate = np.cov(rows.T) + np.diag(floor)
        else:
            estimate = rows.var(axis=0, ddof=1) + floor
        estimate = estimate.mean() if self._covariance == "spherical" else estimate
        return values | {name: np.broadcast_to(estimate, values[name].shape)}

    def _find_centers(self, rows: Floats, counts: tuple[int, ...]) -> Floats:
        """The centers of `counts[0]` clusters or, within each of those, of `counts[1]`."""
        from sklearn.cluster import KMeans

        distinct = np.unique(rows[: 100 * counts[0]], axis=0)  # Sorting all the rows is slow.
        if len(distinct) < counts[0] and len(distinct := np.unique(rows, axis=0)) < counts[0]:
            centers = np.resize(distinct, (counts[0], rows.shape[1]))
            return np.repeat(centers[:, None], counts[1], axis=1) if counts[1:] else centers
        clusters = KMeans(counts[0], random_state=self.random_state, n_init=10).fit(rows)
        if not counts[1:]:
            return np.asarray(clusters.cluster_centers_, np.float64)
        groups = (rows[clusters.labels_ == index] for index in range(counts[0]))
        return np.array([self._find_centers(group, counts[1:]) for group in groups])


class GaussianEstimator(LocationScaleEstimator):
    """An estimator with one Gaussian in each state."""

    _covars_attribute = "_covars_"

    @property
    def covars_(self) -> Floats:
        """Covariance matrices, of shape (N, D, D).

        An assigned value has that shape or, as in hmmlearn, the shape of `covariance_type`: (N, D)
        for "diag", (N,) for "spherical" and (D, D) for "tied".
        """
        column_count = np.shape(self.means_)[-1] if hasattr(self, "means_") else self.n_features
        values = self._read_covars(column_count)
        if self._covariance == "full":  # So that an edit in place has an effect, as in hmmlearn.
            return self._covars_
        return values if values.ndim == 3 else values[:, :, None] * np.eye(column_count)

    @covars_.setter
    def covars_(self, values: ArrayLike) -> None:
        self._covars_ = validate_array(values, "covars_", 1, 2, 3, 4)

    def _build_emission(self) -> Gaussian:
        return Gaussian(**self._read_emission_arguments())

    def _create_family(self, data: Sequences, min_variance: Floats | None) -> Gaussian:
        return Gaussian.initial(data, self.n_components, self._covariance, min_variance)

    def _create_placeholder(self, data: Sequences) -> Gaussian:
        means = np.zeros((self.n_components, as_matrix(data.values).shape[1]))
        identities = np.tile(np.eye(means.shape[1]), (len(means), 1, 1))
        if self._covariance in FULL_TYPES:
            return Gaussian(means, covariances=identities, covariance=self._covariance)
        return Gaussian(means, means + 1, covariance=self._covariance)
