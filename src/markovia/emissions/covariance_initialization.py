"""Initial means and covariances, and the default variance floor."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..backends.observations import NumericObservations
from ..core.arrays import Floats, as_matrix
from ..core.errors import format_argument, format_parameter
from ..core.validation import validate_choice
from ..data.sequences import Sequences
from .base import get_parameter_shape
from .covariance import DIAGONAL_TYPES, FULL_TYPES, CovarianceType, validate_floor

_MAX_SAMPLE_SIZE = 1 << 20  # Enough values to estimate the resolution of the data.
_MAX_UNDETERMINED_WIDTH = 1024  # Of a matrix that has more rows than the data has steps.
_MAX_MATRIX_ENTRY_COUNT = 200_000_000


def initialize_covariance(
    data: Sequences,
    covariance: CovarianceType | None,
    min_variance: ArrayLike | None,
    *row_shape: int,
) -> dict[str, Any]:
    """Constructor arguments with the mean and variances of `data` in each row of `row_shape`."""
    covariance = "diagonal" if covariance is None else covariance
    validate_choice(covariance, "covariance", *DIAGONAL_TYPES, *FULL_TYPES)
    if covariance in FULL_TYPES:
        subject = format_argument("covariance", covariance)
        validate_matrix_size(data, subject, math.prod(row_shape))
    table, shape = _subsample_rows(data), get_parameter_shape(data, *row_shape)
    variances, column_count = np.nanvar(table, axis=0), table.shape[1]
    if min_variance is None:
        min_variance = np.minimum(_estimate_resolution(data, table) ** 2 / 12, variances / 20)
        if covariance in FULL_TYPES:
            _validate_full_rank(data, table)
    floor = validate_floor(min_variance, column_count)
    variances = np.maximum(variances, floor)
    if covariance == "spherical":
        variances[:] = variances.max()
    means = np.broadcast_to(np.nanmean(table, axis=0), shape)
    arguments = {"means": means, "covariance": covariance, "min_variance": floor}
    if covariance in DIAGONAL_TYPES:
        return arguments | {"variances": np.broadcast_to(variances, shape)}
    return arguments | {"covariances": np.tile(np.diag(variances), (*row_shape, 1, 1))}


def validate_matrix_size(data: Sequences, subject: str, count: int, lag_count: int = 0) -> None:
    """Limit `count` moment matrices of the columns and their lags, which `subject` requires."""
    step_count, column_count = as_matrix(data.values).shape
    width = column_count * (lag_count + 1)
    problem = f"{subject} requires {count:,} matrices of {width:,} x {width:,}"
    if width > max(step_count, _MAX_UNDETERMINED_WIDTH):
        raise ValueError(
            f"{problem}, but the limit for {step_count:,} steps is a width of "
            f"{max(step_count, _MAX_UNDETERMINED_WIDTH):,}: is the data transposed?"
        )
    if count * width**2 > _MAX_MATRIX_ENTRY_COUNT:
        raise ValueError(f"{problem}, but the limit is {_MAX_MATRIX_ENTRY_COUNT:,} entries")


def _subsample_rows(data: Sequences) -> Floats:
    """Evenly spaced rows, or all rows if that would leave a column constant or nearly empty."""
    all_rows = NumericObservations(data, None).table
    table = all_rows[:: -(-all_rows.size // _MAX_SAMPLE_SIZE)].astype(np.float64)
    is_sparse = np.isnan(table).mean(axis=0) > 0.9
    if is_sparse.any() or not (np.fmax.reduce(table) > np.fmin.reduce(table)).all():
        table = all_rows.astype(np.float64)
    for column in np.flatnonzero(np.isnan(table).all(axis=0))[:1]:
        raise ValueError(f"every value of {data.format_column(column)} is missing")
    return table


def _estimate_resolution(data: Sequences, table: Floats) -> Floats:
    """The smallest difference between distinct values of each column."""
    differences = np.diff(np.sort(table, axis=0), axis=0)
    resolutions: Floats = np.where(differences > 0, differences, np.inf).min(0, initial=np.inf)
    for column in np.flatnonzero(resolutions == np.inf)[:1]:
        raise ValueError(
            f"{data.format_column(column)} is constant, so it has no variance to estimate: "
            f"remove it, or set {format_parameter('min_variance')}"
        )
    return resolutions


def _validate_full_rank(data: Sequences, table: Floats) -> None:
    rows = table[~np.isnan(table).any(axis=1)]
    if len(rows) > table.shape[1]:
        centered = rows - rows.mean(axis=0)
        residual_norms = np.abs(np.diagonal(np.linalg.qr(centered, mode="r")))
        for column in np.flatnonzero(residual_norms < 3e-5 * np.linalg.norm(centered, axis=0))[:1]:
            raise ValueError(
                f"{data.format_column(column)} is a linear combination of the columns before it: "
                f"remove it, use diagonal covariance, or set {format_parameter('min_variance')}"
            )
