"""Sufficient statistics. Those of separate data merge by `+` into those of all of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Floats, get_lower_mask
from ..core.coefficients import Derivatives
from ..core.domains import MIN_EXPECTED_COUNT, has_data
from .routines.moments import merge_moments
from .table import TransitionTable

#: The statistics of an emission: any object with `+`, whose type each family chooses.
type Statistics = Any

MIN_DIVISOR = 1e-200


def merge_statistics(first: Statistics, second: Statistics) -> Statistics:
    """Add statistics, where None stands for no data."""
    return second if first is None else first if second is None else first + second


def scale_statistics(statistics: Statistics, factor: float) -> Statistics:
    """The statistics of the same data with `factor` times the weight."""
    return None if statistics is None else statistics * factor


class StatisticsTuple(tuple[Statistics, ...]):
    """Several statistics, which add elementwise."""

    def __add__(self, other: tuple[Statistics, ...]) -> StatisticsTuple:
        return StatisticsTuple(map(merge_statistics, self, other, strict=True))

    def __mul__(self, factor: float) -> StatisticsTuple:  # type: ignore[override]
        return StatisticsTuple(scale_statistics(each, factor) for each in self)


@dataclass
class TransitionCounts:
    """Expected counts of the states and edges of a `TransitionTable`."""

    starts: Floats  #: Shape (N,): of first steps.
    ends: Floats  #: Shape (N,): of last steps.
    edges: Floats  #: Shaped like the table's `weights`.
    edge_derivatives: Derivatives | None = None  #: For any `edge_logits`, or for log rates.
    start_derivatives: Derivatives | None = None  #: For any `start_logits`.
    durations: Statistics = None  #: Of the family of any explicit durations.

    def compute_occupancy(self, table: TransitionTable) -> Floats:
        """The expected number of steps in each state."""
        return self.compute_departures(table) + self.ends

    def compute_departures(self, table: TransitionTable) -> Floats:
        """The expected number of transitions from each state."""
        return table.sum_rows(self.edges.reshape(table.shape))

    def __add__(self, other: TransitionCounts) -> TransitionCounts:
        values = vars(self).values(), vars(other).values()
        return TransitionCounts(*map(merge_statistics, *values, strict=True))


@dataclass
class SufficientStatistics:
    """The result of an E-step: the statistics of each component of a model."""

    log_likelihood: float
    transitions: TransitionCounts
    emission: Statistics

    def __add__(self, other: SufficientStatistics) -> SufficientStatistics:
        log_likelihood = self.log_likelihood + other.log_likelihood
        emission = merge_statistics(self.emission, other.emission)
        return SufficientStatistics(log_likelihood, self.transitions + other.transitions, emission)


@dataclass
class Moments:
    """Weighted counts, means and centered sums of squares, which merge without cancellation.

    Diagonal moments have three arrays of shape (N, D). Full moments have `count` of shape (N, 1)
    and `squares` of shape (N, D, D), of which only the lower triangle is valid.
    """

    count: Floats
    center: Floats
    squares: Floats

    @classmethod
    def from_flat(
        cls, values: Floats, state_count: int, column_count: int, is_full: bool
    ) -> Moments:
        """Views of `values`, which has the layout that `merge_moments` takes."""
        if not is_full:
            arrays = values.reshape(3, state_count, column_count)
            return cls(arrays[0], arrays[1], arrays[2])
        stop = state_count * (1 + column_count)
        center = values[state_count:stop].reshape(state_count, -1)
        return cls(values[:state_count, None], center, values[stop:].reshape(*center.shape, -1))

    def __add__(self, other: Moments) -> Moments:
        total, part = (np.concatenate((m.count, m.center, m.squares), None) for m in (self, other))
        (state_count, column_count), is_full = self.center.shape, self.squares.ndim == 3
        if (
            not len(total)
            == len(part)
            == self.center.size * (1 + column_count if is_full else 3) + state_count * is_full
        ):
            raise ValueError(
                f"cannot add moments of shapes {self.squares.shape} and {other.squares.shape}"
            )
        merge_moments(total, part, column_count if is_full else 1)
        return Moments.from_flat(total, state_count, column_count, is_full)

    def __mul__(self, factor: float) -> Moments:
        return Moments(self.count * factor, self.center, self.squares * factor)

    def _multiply_deviations(self, left: Floats, right: Floats) -> Floats:
        return compute_outer_products(left, right) if self.squares.ndim == 3 else left * right

    def compute_mean(self) -> Floats:
        """Shape (N, D), with NaN where there is no data."""
        if has_data(self.count):
            return self.center
        return np.where(self.count < MIN_EXPECTED_COUNT, np.nan, self.center)

    def compute_scatter(self, center: Floats | None = None) -> Floats:
        """The weighted sum of squares around `center` or the mean; symmetric if it is full."""
        squares = self.squares
        if center is not None:
            difference = self.center - center
            squares = squares + self._multiply_deviations(difference * self.count, difference)
        if squares.ndim == 3:
            return np.where(get_lower_mask(squares.shape[1]), squares, squares.mT)
        return squares

    def compute_mean_square(self) -> Floats:
        """Shape (D,): the mean square of each column over all states."""
        squares = self.squares if self.squares.ndim == 2 else self.squares.diagonal(0, 1, 2)
        totals = np.add.reduce(squares + self.count * self.center * self.center)
        return np.asarray(totals / (np.add.reduce(self.count) + MIN_DIVISOR))


@dataclass
class Histogram:
    """K sorted `counts`, with their `weights` of shape (K, N) in each state."""

    counts: Floats
    weights: Floats

    def __add__(self, other: Histogram) -> Histogram:
        counts = np.union1d(self.counts, other.counts)
        weights = np.zeros((len(counts), self.weights.shape[1]))
        for part in self, other:
            weights[np.searchsorted(counts, part.counts)] += part.weights
        return Histogram(counts, weights)

    def __mul__(self, factor: float) -> Histogram:
        return Histogram(self.counts, self.weights * factor)


def compute_outer_products(left: Floats, right: Floats) -> Floats:
    """The outer products of two stacks of vectors."""
    return left[..., :, None] * right[..., None, :]
