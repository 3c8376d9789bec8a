"""The hazards of a distribution of durations, and the statistics of stays that are censored."""

from typing import Any, Protocol, Self

import numpy as np

from ..backends.statistics import Statistics
from ..core.arrays import Array, Floats, Integers, log
from ..core.estimation import ConstrainedEstimator

_FAR_COUNT_RATIOS = (1 + 1 / 128) ** np.arange(384)
_MAX_COUNT = 1e13


class DurationFamily(Protocol):
    """The members of a count `Emission` that durations use. A stay lasts 1 step plus a draw."""

    smoothed_parameters: tuple[str, ...]

    @property
    def parameters(self) -> dict[str, Floats]: ...
    @property
    def domains(self) -> Any: ...
    @property
    def vocabularies(self) -> list[tuple[Any, ...] | None]: ...
    def log_density(self, x: Any) -> Floats: ...
    def statistics(self, x: Any, weights: Floats) -> Statistics: ...
    def updated(self, statistics: Statistics, keep: ConstrainedEstimator) -> Self: ...
    def compute_gradients(self, statistics: Statistics) -> dict[str, Floats]: ...
    def replace_unchecked(self, **parameters: Floats) -> Self: ...
    def get_bound_mask(self, name: str) -> Array | None: ...
    def sample(self, states: Integers, rng: np.random.Generator) -> Array: ...
    def marginals(self) -> Any: ...


def get_support_size(family: DurationFamily) -> int | None:
    """The number of possible draws, from 0, if it is finite."""
    symbols = family.vocabularies[0]
    return None if symbols is None else len(symbols)


class Hazards:
    """The distributions of N states' draws, for each age below `age_count`.

    Attributes:
        counts: Shape (K,): consecutive draws from 0. If those omit some mass, a geometric grid of
            greater draws follows, as the nodes of a quadrature.
        log_masses: Shape (K, N): the log probability that each of `counts` stands for.
        log_survivals: Shape (K + 1, N): the log probability of that draw or a greater one.
    """

    def __init__(self, family: DurationFamily, age_count: int) -> None:
        self.family, support_size = family, get_support_size(family)
        self._near_count = support_size or 2 * age_count
        self.counts = np.arange(self._near_count)
        self.log_masses = family.log_density(self.counts)
        if not support_size:
            self._append_far_counts(np.logaddexp.reduce(self.log_masses[age_count:]))
        sums = np.logaddexp.accumulate(self.log_masses[::-1])[::-1]
        padding = max(age_count - len(sums), 0) + 1
        self.log_survivals = np.vstack([sums, np.full((padding, sums.shape[1]), -np.inf)])

    def _append_far_counts(self, log_survivals: Floats) -> None:
        """Add trapezoidal nodes until the rest is negligible beside `log_survivals`."""
        remainders = 1 - np.exp(self.log_masses).sum(axis=0)
        last, previous = self.log_masses[-1], self.log_masses[-2]
        while (count := self.counts[-1]) < _MAX_COUNT:
            if not ((last + np.log(count) > log_survivals - 30) | (last > previous)).any():
                break
            nodes = np.unique((count * _FAR_COUNT_RATIOS).astype(np.int64))
            logs = self.family.log_density(nodes)
            previous, last = logs[-3], logs[-2]
            self.counts = np.append(self.counts, nodes[1:-1])
            widths = (nodes[2:] - nodes[:-2])[:, None] / 2
            widths[0] += (nodes[1] - count - 1) / 2 * (count < self._near_count)
            self.log_masses = np.vstack([self.log_masses, logs[1:-1] + np.log(widths)])
        far = self.log_masses[self._near_count :]
        if len(far) and (is_large := remainders > 1e-7).any():  # It is then more precise.
            far[:, is_large] += np.log(remainders[is_large]) - np.logaddexp.reduce(far[:, is_large])

    @np.errstate(invalid="ignore")  # An impossible age gives the difference of two -inf.
    def compute_log_weights(self, states: Integers, ages: Integers) -> tuple[Floats, Floats]:
        """The log probabilities that a stay of each age continues, and that it ends."""
        survivals = self.log_survivals[ages, states]
        masses = self.log_masses[np.minimum(ages, len(self.counts) - 1), states]
        logs = np.array([self.log_survivals[ages + 1, states], masses]) - survivals
        logs = np.where(survivals > -np.inf, np.minimum(logs, 0.0), -np.inf)
        return logs[0], logs[1]

    @np.errstate(invalid="ignore")
    def bound_log_continuations(self, ages: Integers) -> Floats:
        """For each state, a bound on the log probability of continuing at or after its age.

        The ratio of consecutive masses bounds it, and is monotone for the unbounded families.
        """
        if get_support_size(self.family):
            return np.zeros(len(ages))
        indices, states = np.array([ages, 0 * ages + self._near_count - 2]), np.arange(len(ages))
        ratios = self.log_masses[indices + 1, states] - self.log_masses[indices, states]
        return np.asarray(np.minimum(np.fmax.reduce(ratios, initial=-np.inf), 0.0))

    @np.errstate(invalid="ignore", under="ignore")
    def compute_statistics(self, completed: Floats, censored: Floats) -> Statistics:
        """The family's statistics, from counts of stays by last age, with shape (ages, N).

        A censored stay is distributed over the draws that it may have had.
        """
        completed, censored = completed[: len(self.counts)], censored[: len(self.counts)]
        log_factors = np.full(self.log_masses.shape, -np.inf)
        log_ratios = log(censored) - self.log_survivals[: len(censored)]
        log_factors[: len(censored)] = np.where(censored > 0, log_ratios, -np.inf)
        weights = np.exp(np.logaddexp.accumulate(log_factors) + self.log_masses)
        weights[: len(completed)] += completed
        is_used = (weights > 1e-30).any(axis=1) | (self.counts == 0)
        return self.family.statistics(self.counts[is_used], weights[is_used])
