"""The constructor arguments and attributes of the families that have a `LocationScale` member."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from ..backends.observations import NumericObservations, ValidatedObservations
from ..core.arrays import Array, Floats, Integers
from ..core.domains import COVARIANCE, POSITIVE, REAL, Domain, Shared
from ..core.validation import validate_array, validate_choice, validate_shape
from ..data.sequences import Sequences
from . import degeneracy
from .base import Options, SortKeys, build_moment_sort_keys
from .builtin import BuiltinEmission
from .covariance import DIAGONAL_TYPES, FULL_TYPES, CovarianceType, LocationScale, validate_floor
from .recipe import Recipe


class LocationScaleFamily(BuiltinEmission):
    """Converts between the shapes of the public parameters and the R rows of `_components`.

    It has no density, M-step or sampler: each family composes those from that member.

    Attributes:
        covariances: The covariance matrices, or None for a diagonal or spherical type.
        covariance: The covariance type.
        min_variance: The variance floor of shape (D,), or None.
    """

    covariances: Floats | None
    covariance: CovarianceType
    min_variance: Floats | None
    _config_fields = ("covariance", "min_variance")
    _location_name: ClassVar[str] = "means"
    _row_axis_count: ClassVar[int] = 1  # The axes of a parameter that precede its columns.

    def __init__(
        self,
        locations: ArrayLike,
        variances: ArrayLike | None,
        covariances: ArrayLike | None,
        covariance: CovarianceType | None,
        min_variance: ArrayLike | None,
    ) -> None:
        location_name, axis_count = self._location_name, self._row_axis_count
        locations = validate_array(locations, location_name, axis_count, axis_count + 1)
        shape, column_count = locations.shape, math.prod(locations.shape[axis_count:])
        values = variances if covariances is None else covariances
        if values is None or (variances is not None and covariances is not None):
            raise ValueError("exactly one of variances and covariances is required")
        choices = DIAGONAL_TYPES if covariances is None else FULL_TYPES
        covariance_type = validate_choice(covariance or choices[0], "covariance", *choices)
        if covariance_type == "spherical" and column_count == 1:
            covariance_type = "diagonal"
        if covariances is not None:
            shape = (*shape[:axis_count], column_count, column_count)
        self._set_fields(**{location_name: locations}, covariance=covariance_type, covariances=None)
        name = self._covariance_name
        validate_shape(validate_array(values, name, *range(5)).shape, shape, name, location_name)
        self._set_fields(**{name: self.domains[name].validate_values(values, name, len(shape))})
        floor = None if min_variance is None else validate_floor(min_variance, column_count)
        self._set_fields(min_variance=floor)

    @classmethod
    def recipe(
        cls, *, covariance: CovarianceType | None = None, min_variance: ArrayLike | None = None
    ) -> Recipe:
        """Return this family with options, for the `emission` argument of `fit`.

        Args:
            covariance: "diagonal", "spherical", "full" or "tied". By default, BIC selects
                diagonal or full.
            min_variance: The variance floor: a number, or shape (D,). By default, it is the
                variance of each column's rounding error.
        """
        return Recipe(cls, {"covariance": covariance, "min_variance": min_variance})

    @classmethod
    def _expand_options(cls, options: Options, shape: tuple[int, int]) -> list[Options]:
        """With no `covariance`: diagonal and full, if there are more steps than column pairs."""
        step_count, column_count = shape
        if options.get("covariance") or not 0 < math.comb(column_count, 2) < step_count:
            return [options]
        return [{**options, "covariance": name} for name in ("diagonal", "full")]

    @property
    def variances(self) -> Floats:
        """The variance of each column, shaped like the means, for every covariance type."""
        if self.covariances is None:
            return cast(Floats, self.__dict__["variances"])
        return self._components.variances.reshape(getattr(self, self._location_name).shape)

    @property
    def n_columns(self) -> int:
        return int(self._components.locations.shape[1])

    @property
    def _covariance_name(self) -> str:
        return "covariances" if self.covariance in FULL_TYPES else "variances"

    @property
    def domains(self) -> Mapping[str, Domain]:
        domain: Domain = COVARIANCE if self.covariance in FULL_TYPES else POSITIVE
        if self.covariance in ("spherical", "tied"):
            domain = Shared(domain, self._row_axis_count - 1 if domain is COVARIANCE else -1)
        return {self._location_name: REAL, self._covariance_name: domain}

    @cached_property
    def _components(self) -> LocationScale:
        """Views of the parameters, which copies and pickles exclude."""
        locations = getattr(self, self._location_name)
        row_shape = locations.shape[: self._row_axis_count]
        rows = locations.reshape(math.prod(row_shape), -1)
        if self.covariances is None:
            covariances = self.__dict__["variances"].reshape(rows.shape)
        else:
            covariances = self.covariances.reshape(*rows.shape, -1)
        tied_row_count = row_shape[-1] if self.covariance == "tied" else 1
        return LocationScale(rows, covariances, self.covariance, self.min_variance, tied_row_count)

    def _replace_components(self, locations: Floats, covariances: Floats, **others: Floats) -> Self:
        """`replace_unchecked`, for locations and covariances with R rows."""
        return self.replace_unchecked(**self._reshape_rows(locations, covariances), **others)

    def _reshape_rows(self, locations: Floats, covariances: Floats) -> dict[str, Floats]:
        """Convert arrays with R rows to the names and shapes of the public parameters."""
        fields, first, second = self.__dict__, self._location_name, self._covariance_name
        return {
            first: locations.reshape(fields[first].shape),
            second: covariances.reshape(fields[second].shape),
        }

    def _add_locations(self, rows: Integers, noise: Floats) -> Floats:
        """Shift (T, D) `noise` in place, and drop its column axis if the locations have none."""
        noise += self._components.locations.take(rows, axis=0)
        has_column_axis = getattr(self, self._location_name).ndim > self._row_axis_count
        return noise if has_column_axis else noise[:, 0]

    def validate_observations(self, sequences: Sequences) -> ValidatedObservations:
        return NumericObservations(sequences, self.n_columns, is_lazy=True)

    def impute_values(self, weights: Floats, x: Floats) -> Floats:
        return self._components.impute_values(weights, x)

    def get_sort_keys(self) -> SortKeys:
        return build_moment_sort_keys(self._components.locations, self._components.variances)

    def _compute_log_density_drops(self, squared_distances: Floats) -> Floats:
        """The decrease of each row's log density at these squared Mahalanobis distances."""
        return squared_distances / 2

    def _find_degenerate_components(self, occupancy: Floats) -> tuple[Array, Array]:
        """Masks of the spurious rows (small clusters that are not isolated) and point masses."""
        components, locations = self._components, self._components.locations
        rank = self.n_columns if components.is_full else 1
        variances = components.conditional_variances
        is_spurious = degeneracy.find_small_clusters(variances, occupancy, rank)
        if is_spurious.any():
            z_scores = (locations[:, None] - locations) / components.standard_deviations
            log_density_drops = self._compute_log_density_drops(np.square(z_scores).max(axis=2))
            is_spurious &= ~degeneracy.find_isolated_components(log_density_drops)
        return is_spurious, degeneracy.find_point_mass_components(components, occupancy)

    def find_degenerate_states(self, occupancy: Floats) -> Array:
        return np.logical_or(*self._find_degenerate_components(occupancy))

    def get_bound_mask(self, name: str) -> Array | None:
        if name != self._covariance_name:
            return None
        values, row_count = getattr(self, name), len(self._components.locations)
        mask = degeneracy.find_floored_components(self._components, np.ones(row_count))
        return mask.repeat(values.size // row_count).reshape(values.shape)
