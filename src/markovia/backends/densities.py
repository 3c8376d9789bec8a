"""Descriptions of emission densities: arrays that each backend evaluates in its own way.

A description determines the log scores of N states, and the sufficient statistics that are
accumulated from N weights for each step. A missing observation scores 0 and adds no statistics.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..core.arrays import Array, Floats, Integers
from ..core.validation import validate_shape
from ..data.vocabulary import Vocabulary
from .statistics import Statistics


class Density:
    """The base of all descriptions, whose constructors set both attributes.

    Attributes:
        state_count: N.
        cost: The relative work of scoring one observation. The multi-start search plans its effort
            from this, so a change to it changes fits.
    """

    state_count: int
    cost: float

    @cached_property
    def cache(self) -> dict[object, Any]:
        """Forms of the description that backends derive, by key."""
        return {}


@dataclass(eq=False)
class TableDensity(Density):
    """Symbols with `probabilities` of shape (N, V). The statistics are counts of that shape."""

    probabilities: Floats

    def __post_init__(self) -> None:
        self.state_count = len(self.probabilities)
        self.cost = 1 + self.state_count / 8


@dataclass(eq=False)
class PoissonDensity(Density):
    """Independent counts with `rates` of shape (N, D). The statistics are diagonal `Moments`."""

    rates: Floats

    def __post_init__(self) -> None:
        self.state_count = len(self.rates)
        self.cost = self.rates.size / 8 + self.state_count / 2 + len(self.rates.T)


@dataclass(eq=False)
class CountDensity(Density):
    """Any distribution of one count. The statistics are a `Histogram`.

    `compute_log_probabilities` maps distinct counts of shape (K, 1) to shape (K, N).
    """

    compute_log_probabilities: Callable[[Floats], Floats]
    state_count: int

    def __post_init__(self) -> None:
        self.cost = 5.0 + self.state_count


@dataclass(eq=False)
class LinearDensity(Density):
    """A log density that is linear in F features of each of D columns.

    The two functions do not depend on the parameters, and take values with columns on axis 1.
    The statistics are the weighted sums of the features, with the shape of `coefficients`.

    Attributes:
        coefficients: Shape (F, N, D). A coefficient of -inf needs a feature of 0, or 1 or more.
        compute_features: Returns F arrays shaped like the values. They are ignored at NaN.
        compute_log_base: Returns the log base measure, to be summed over axis 1, or None.
    """

    coefficients: Floats
    compute_features: Callable[[Floats], list[Floats]]
    compute_log_base: Callable[[Floats], Floats | None]

    def __post_init__(self) -> None:
        _, self.state_count, column_count = self.coefficients.shape
        self.cost = self.state_count * (0.5 + column_count / 6) + 12 * column_count


@dataclass(eq=False)
class PrecomputedDensity(Density):
    """The observations are the log scores. The statistics are 0."""

    state_count: int

    def __post_init__(self) -> None:
        self.cost = float(self.state_count)


@dataclass(eq=False)
class CallbackDensity(Density):
    """The NumPy methods of a user's family, which never receive a wholly missing step.

    Attributes:
        name: The family's name, for error messages.
        vocabulary: Decodes the observations, if they are symbols.
    """

    name: str
    log_density: Callable[[Array], Floats]
    statistics: Callable[[Array, Floats], Statistics]
    state_count: int
    vocabulary: Vocabulary | None = None

    def __post_init__(self) -> None:
        self.cost = 10.0 * self.state_count

    def compute_scores(self, rows: Array) -> Floats:
        """Log scores of shape (T, N), for values of shape (T, D) or for T symbol codes."""
        indices, values = self._select_observed(rows)
        scores = np.zeros((len(rows), self.state_count))
        if len(indices):
            result, name = np.asarray(self.log_density(values)), f"{self.name}.log_density"
            validate_shape(result.shape, (len(indices), self.state_count), name, "steps x states")
            for row, state in np.argwhere(~(result < np.inf))[:1]:
                raise ValueError(
                    f"{name} returned {result[row, state]} for {values[row]} in state {state}"
                )
            scores[indices] = result
        return scores

    def compute_statistics(self, rows: Array, weights: Floats) -> Statistics:
        indices, values = self._select_observed(rows)
        return self.statistics(values, weights[indices])

    def _select_observed(self, rows: Array) -> tuple[Integers, Array]:
        if self.vocabulary is not None:
            indices = np.flatnonzero(rows < self.vocabulary.size)
            return indices, self.vocabulary.decode_codes(rows[indices])
        indices = np.flatnonzero(~np.isnan(rows).all(axis=1))
        return indices, rows[indices, 0] if rows.shape[1] == 1 else rows[indices]


@dataclass(eq=False)
class OverriddenDensity(Density):
    """The scores of one density, with the statistics of another."""

    scores: Density
    statistics: Density

    def __post_init__(self) -> None:
        self.state_count = self.scores.state_count
        self.cost = self.scores.cost


@dataclass(eq=False)
class WeightedDensity(Density):
    """`numeric` times a weight in each state, as in the E-step of variational Bayes.

    For independent columns, `log_weights` has shape (N, D), and is added for each observed one. For
    correlated columns it has shape (N, 1), and is added at each step that is not wholly missing.
    The statistics are those of `numeric`.
    """

    numeric: Density
    log_weights: Floats

    def __post_init__(self) -> None:
        self.state_count, self.cost = self.numeric.state_count, self.numeric.cost


@dataclass(eq=False)
class SumDensity(Density):
    """The sum of the parts' log scores, each on its part of `ProductObservations`.

    The statistics are a `StatisticsTuple`.
    """

    parts: list[Density]

    def __post_init__(self) -> None:
        self.state_count = self.parts[0].state_count
        self.cost = sum(part.cost for part in self.parts)


@dataclass(eq=False)
class StackedDensity(Density):
    """The states of each part in turn, on the same observations.

    The statistics are a `StatisticsTuple`.
    """

    parts: list[Density]

    def __post_init__(self) -> None:
        self.state_count = sum(part.state_count for part in self.parts)
        self.cost = sum(part.cost for part in self.parts)


@dataclass(eq=False)
class TiedDensity(Density):
    """State i is state `groups[i]` of `shared`, and adds to its statistics."""

    shared: Density
    groups: Integers

    def __post_init__(self) -> None:
        self.state_count = len(self.groups)
        self.cost = self.shared.cost + self.state_count / 8
