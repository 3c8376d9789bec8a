"""Tests for components that have collapsed, where the likelihood is unbounded.

Each returns a mask of R components. `occupancy` is the expected step count of each.
"""

import numpy as np

from ..core.arrays import Array, Floats
from .covariance import MIN_CORRELATION_EIGENVALUE, MIN_RELATIVE_DEVIATION, LocationScale

_OUTLIER_LOG_DENSITY_DROP = 12.5  # A Gaussian's, at five standard deviations.


def find_small_clusters(variances: Floats, occupancy: Floats, rank: int = 1) -> Array:
    """Components with few steps, and a variance far below the average in some column."""
    if not np.count_nonzero(is_small := occupancy < 2 * rank + 8):
        return is_small
    is_narrow = variances < 0.01 * (occupancy / occupancy.sum()) @ variances
    return is_small & is_narrow.any(axis=1)


def find_isolated_components(log_density_drops: Floats) -> Array:
    """Components whose location is a gross outlier under every other component.

    `log_density_drops[i, j]` is j's log density at its location minus that at i's location.
    """
    is_far = log_density_drops > _OUTLIER_LOG_DENSITY_DROP
    return (is_far | np.eye(len(is_far), dtype=bool)).all(axis=1) & (len(is_far) > 1)


def find_collapsed_components(
    variances: Floats, is_capped: Array, log_density_drops: Floats, occupancy: Floats
) -> Array:
    """Components of D independent columns that are narrow, and lie inside another component.

    Args:
        variances: Shape (R, D), on any scale.
        is_capped: Shape (R, D): where the precision is at its bound.
        log_density_drops: Shape (R, R, D): for each column, as in `find_isolated_components`.
    """
    is_narrow = find_small_clusters(variances, occupancy) | is_capped.any(axis=1)
    return is_narrow & ~find_isolated_components(log_density_drops.sum(axis=2))


def find_floored_components(components: LocationScale, occupancy: Floats) -> Array:
    """Components whose variance in some direction is at or near a floor."""
    variances = components.standard_deviations**2
    mean_squares = variances + components.locations**2
    floor = 4 * MIN_RELATIVE_DEVIATION**2 * (occupancy / occupancy.sum()) @ mean_squares
    floor = np.maximum(floor, 4 * variances.shape[1] * MIN_CORRELATION_EIGENVALUE * variances)
    if components.min_variance is not None:
        floor = np.maximum(floor, components.min_variance)
    return np.asarray((components.conditional_variances < 1.001 * floor).any(axis=1))


def find_point_mass_components(components: LocationScale, occupancy: Floats) -> Array:
    """Floored components that lie inside a wider component.

    A floored component on a value that no other component explains is a valid state.
    """
    mask = find_floored_components(components, occupancy)
    if components.min_variance is None:  # The only floor is rounding error.
        return mask
    locations, deviations = components.locations, components.standard_deviations
    for row in np.flatnonzero(mask):
        contains_row = (np.abs(locations - locations[row]) < 3 * deviations).all(axis=1)
        is_wider = (deviations > 3 * deviations[row]).any(axis=1) | components.is_full
        mask[row] = np.delete(contains_row & is_wider, row).any()
    return mask
