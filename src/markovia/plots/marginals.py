"""The fitted distribution of one column in each state, averaged over the steps of the data."""

from collections.abc import Hashable, Iterable

import numpy as np

from ..core.arrays import Array, Floats, Integers, as_matrix, compute_group_ranks, divide_or_zero
from ..data.sequences import Sequences, as_sequences
from ..emissions.base import Emission

_MAX_STEP_COUNT = 2000  # Steps to average over, for a distribution that depends on the step.
_RUN_LENGTH_PER_LAG = 4


class FittedMarginal:
    """The joint distribution of the state and of column `index`, at a random observed step.

    Args:
        emission: The emission of the model.
        data: The observations and their covariates.
        posteriors: Shape (T, N).
        index: The index of the column.
        is_observed: Shape (T,): whether the column has a value.
    """

    def __init__(
        self,
        emission: Emission,
        data: Sequences,
        posteriors: Floats,
        index: int,
        is_observed: Array,
    ) -> None:
        self.index = index
        self.occupancy = posteriors.mean(axis=0, where=is_observed[:, None] | ~is_observed.any())
        lag_count = emission.lag_count
        if lag_count or emission.designs or getattr(emission, "trials", 0) is None:
            has_lags = is_observed & (compute_group_ranks(data.lengths) >= lag_count)
            rows, is_averaged = _sample_rows(has_lags, lag_count)
            self.emission = emission.bind_covariates(data, rows)
            self.sample = as_sequences(data.values[rows])
            self.weights = posteriors[rows] * is_averaged[:, None]
        else:
            self.emission, self.weights = emission, np.ones((1, emission.n_states))
            self.sample = as_sequences(np.full((1, emission.n_columns), np.nan))

    def compute_cdf(self, edges: Iterable[float]) -> Floats:
        """P(state, value <= edge), of shape (len(edges), N)."""
        shape = as_matrix(self.sample.values).shape
        cdfs = (self.emission.compute_cdf(self.sample, np.full(shape, edge)) for edge in edges)
        return np.array([self._average_steps(cdf[:, :, self.index]) for cdf in cdfs])

    def compute_zero_masses(self) -> Floats:
        """P(state, value = 0), of shape (N,)."""
        below, above = self.compute_cdf([np.nextafter(0, -1), 0.0])
        return np.where(above - below > 1e-12, above - below, 0.0)

    def compute_probabilities(self, symbols: Iterable[Hashable]) -> Floats:
        """P(state, value = symbol), of shape (len(symbols), N)."""
        rows, scores = np.full((len(self.weights), self.emission.n_columns), None), []
        for symbol in symbols:
            rows[:, self.index] = symbol
            scores.append(self.emission.log_density(rows))
        is_unscored = ~np.any(scores, axis=(0, 2)) & (len(scores) > 1)  # It lacks covariates.
        probabilities = np.where(is_unscored[:, None], np.nan, np.exp(scores))
        return np.array(list(map(self._average_steps, probabilities)))

    def _average_steps(self, values: Floats) -> Floats:
        """The weighted mean of the rows of `values` that are not NaN, times the occupancy."""
        totals = np.sum(self.weights, axis=0, where=~np.isnan(values))
        return self.occupancy * divide_or_zero(np.nansum(values * self.weights, axis=0), totals)


def _sample_rows(is_eligible: Array, lag_count: int) -> tuple[Integers, Array]:
    """Runs of consecutive rows, and a mask of the eligible ones whose lags are in their run."""
    if len(is_eligible) <= _MAX_STEP_COUNT or not is_eligible.any():
        return np.arange(len(is_eligible))[:_MAX_STEP_COUNT], is_eligible[:_MAX_STEP_COUNT]
    offsets = np.arange(-lag_count, _RUN_LENGTH_PER_LAG * lag_count + 1)
    candidates = np.flatnonzero(is_eligible)
    count = min(-(-_MAX_STEP_COUNT // len(offsets)), len(candidates))
    rows = np.random.default_rng(0).choice(candidates, count, replace=False)[:, None] + offsets
    clipped = rows.clip(max=len(is_eligible) - 1)
    return clipped.ravel(), (is_eligible[clipped] & (rows == clipped) & (offsets >= 0)).ravel()
