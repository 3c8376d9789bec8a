"""Parameter tying: several states with one emission distribution."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends.densities import Density, TiedDensity
from ..backends.statistics import Statistics
from ..core.arrays import Array, Floats, Integers, group_indices
from ..core.estimation import ConstrainedEstimator
from ..core.labels import ParameterLabels
from ..core.validation import validate_indices
from ..data.sequences import Sequences
from .base import Emission, ParameterTable
from .composite import Composite


class Tied(Composite):
    """N states that use the G distributions of another emission, each scored and estimated once.

    `p(x | i) = emission.p(x | groups[i])`. The parameters are those of `emission`, with the same
    names and G rows. To fit one, pass `tied=groups` to `fit`. Each argument is also an attribute.

    Args:
        emission: An emission with G states.
        groups: Shape (N,): indices of the states of `emission`.
    """

    groups: Integers

    def __init__(self, emission: Emission, groups: ArrayLike) -> None:
        if not isinstance(emission, Emission):
            raise ValueError(f"emission must be an Emission instance, not {emission!r}")
        if np.ndim(groups) != 1:
            raise ValueError(f"groups must have 1 dimension, but has shape {np.shape(groups)}")
        super().__init__([emission])
        self._set_fields(groups=validate_indices(groups, emission.n_states, "groups").copy())

    @property
    def emission(self) -> Emission:
        """The emission whose G states are shared."""
        return self.parts[0]

    @property
    def arguments(self) -> dict[str, Any]:
        return {"emission": self.emission, "groups": self.groups}

    # The parameter names and the statistics are those of the only part.

    def _get_prefix(self, index: int) -> str:
        return ""

    def _parse_name(self, prefixed_name: str) -> tuple[int, str]:
        return 0, prefixed_name

    def _pair_with_statistics(self, statistics: Statistics) -> list[tuple[Emission, Statistics]]:
        return [(self.emission, statistics)]

    def updated(self, statistics: Statistics, keep: ConstrainedEstimator) -> Self:
        return self._replace_parts([self.emission.updated(statistics, keep)])

    # The other methods map between states and groups.

    def recenter_statistics(self, statistics: Statistics) -> Statistics:
        return self.emission.recenter_statistics(statistics)

    @property
    def n_states(self) -> int:
        return len(self.groups)

    def select_states(self, states: Integers) -> Self:
        return self._replace_fields(groups=self.groups[states])

    def describe_density(self) -> Density:
        return TiedDensity(self.emission.density, self.groups)

    def sample(self, states: Integers, rng: np.random.Generator) -> Array:
        return self.emission.sample(self.groups[states], rng)

    def sample_sequences(
        self, paths: Sequences, rng: np.random.Generator, past: Array | None = None
    ) -> Array:
        group_paths = paths.with_values(self.groups[paths.values])
        return self.emission.sample_sequences(group_paths, rng, past)

    def compute_cdf(self, data: Sequences, x: Floats, upper: bool = False) -> Floats:
        return self.emission.compute_cdf(data, x, upper)[:, self.groups]

    def compute_moments(self, row_count: int) -> Floats:
        return self.emission.compute_moments(row_count)[:, :, self.groups]

    def label_parameters(
        self, states: Sequence[Hashable], columns: Sequence[Hashable]
    ) -> dict[str, ParameterLabels]:
        members = group_indices(self.groups, self.emission.n_states)
        names = [
            states[rows[0]] if len(rows) == 1 else " = ".join(str(states[row]) for row in rows)
            for rows in members
        ]
        return self.emission.label_parameters(names, columns)

    def impute_values(self, weights: Floats, x: Array) -> Array:
        return self.emission.impute_values(weights @ np.eye(self.emission.n_states)[self.groups], x)

    def find_degenerate_states(self, occupancy: Floats) -> Array:
        pooled = np.bincount(self.groups, occupancy, self.emission.n_states).astype(np.float64)
        return self.emission.find_degenerate_states(pooled)[self.groups]

    def list_tables(self, columns: Sequence[str] | None) -> Iterator[ParameterTable]:
        for table in self.emission.list_tables(columns):
            yield table._replace(values=table.values[self.groups])
