"""The interface of the transition component, and its time-homogeneous implementation."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from enum import Flag, auto
from typing import Self

import numpy as np

from ..backends.interface import LikelihoodSource
from ..backends.selection import get_backend
from ..backends.statistics import SufficientStatistics, TransitionCounts
from ..backends.table import TransitionTable
from ..core.arrays import Array, Floats, Integers, divide_or_zero, make_read_only
from ..core.component import Component
from ..core.domains import PROBABILITY, SIMPLEX, Domain, Simplex
from ..core.estimation import ConstrainedEstimator
from ..data.sequences import Sequences, as_sequences
from ..inference.paths import count_path_transitions
from ..inference.sampling import sample_paths, sample_terminated_path
from .effects import Effects, LogitSlopes
from .expansion import TrellisInputs
from .rates import RateSlopes
from .validation import Matrix, to_user_matrix, validate_lengths


class Purpose(Flag):
    """The results for which the trellis of a model must be exact."""

    POSTERIOR = auto()  #: The likelihood, and anything that is conditional on whole sequences.
    FILTER = auto()
    VITERBI = auto()


class TransitionModel(Component):
    """Start, transition and end probabilities. Its statistics are `TransitionCounts`."""

    @abstractmethod
    def build_table(self, data: Sequences) -> TransitionTable:
        """The weights between the model's states for `data`."""

    def bind_source(
        self, source: LikelihoodSource, purpose: Purpose = Purpose.POSTERIOR, horizon: int = 0
    ) -> TrellisInputs:
        """What a backend runs on for `purpose`. The table also serves `horizon` later steps."""
        return TrellisInputs(self.build_table(source.sequences), source)

    def bind_path(self, source: LikelihoodSource, path: Integers) -> TrellisInputs:
        """As `bind_source`, to score the known states `path`."""
        return self.bind_source(source)

    def run_e_step(
        self, source: LikelihoodSource, weights: Floats | None, emission_size: int | None
    ) -> SufficientStatistics:
        """As `Backend.run_e_step`, with the statistics that `updated` takes."""
        data = source.sequences
        return get_backend(data).run_e_step(self.build_table(data), source, weights, emission_size)

    def count_path(
        self, path: Integers, source: LikelihoodSource, weights: Floats | None = None
    ) -> TransitionCounts:
        """The statistics of the known states `path`, with a weight for each sequence."""
        data = source.sequences
        return count_path_transitions(self.build_table(data), path, data, weights)

    @abstractmethod
    def sample_paths(
        self, length: int | Iterable[int] | None, rng: np.random.Generator
    ) -> Sequences:
        """A path of state indices for each length. For None, the end probabilities terminate it."""

    def sample_steps(self, data: Sequences, rng: np.random.Generator) -> Sequences:
        """A path of state indices for each sequence of `data`, given its covariates and times."""
        return sample_paths(self.build_table(data), data.lengths, rng)


class HomogeneousTransitions(TransitionModel):
    """A `table` of probabilities, as the parameters "start" and "transitions".

    A state's end probability is part of its distribution, so "transitions" includes it: as a last
    column of a dense table, or as N last entries of a sparse one.
    """

    table: TransitionTable
    smoothed_parameters: tuple[str, ...] = ("start", "transitions")
    parameter_names: tuple[str, ...] = smoothed_parameters
    #: What makes the model other than a Markov chain in steps, for messages; None if it is one.
    timing: str | None = None
    has_rates = False  #: Whether `matrix` is a generator.
    matrix_title = "Transitions"
    effects: Mapping[str, Effects] = {}  #: By parameter name. `LogisticTransitions` has some.
    slope_domains: Mapping[str, LogitSlopes | RateSlopes] = {}  #: The domain of each of `effects`.

    def __init__(self, table: TransitionTable) -> None:
        self._set_fields(table=table)

    @property
    def matrix(self) -> Matrix:
        """The transition probabilities, of shape (N, N). Writing to them cannot change `table`."""
        return to_user_matrix(self.table, make_read_only(self.table.weights))

    @property
    def step_support(self) -> Array:
        """Shaped like the table's weights: the transitions that initialization gives counts."""
        return self.table.weights > 0

    def find_unused_entries(self) -> dict[str, Array]:
        """By parameter name, masks of the entries that have no effect, which training fixes."""
        return {}

    def compute_expected_stays(self) -> Floats:
        """Each state's mean sojourn time. Summing the exit probabilities avoids cancellation."""
        table = self.table
        exits = table.sum_rows(table.weights * ~table.get_self_loop_mask())
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / (exits if table.final is None else exits + table.final)

    def append_end(self, edge_values: Array, end_values: Array | None) -> Array:
        """Arrange arrays shaped like the table's weights and final weights as "transitions" is."""
        if self.table.final is None or end_values is None:
            return edge_values
        if self.table.pattern is None:
            return np.column_stack([edge_values, end_values])
        return np.append(edge_values, end_values)

    @property
    def domains(self) -> dict[str, Domain]:
        if (pattern := self.table.pattern) is None:
            return {"start": SIMPLEX, "transitions": SIMPLEX}
        rows = self.append_end(pattern[0], np.arange(self.table.state_count))
        return {"start": SIMPLEX, "transitions": Simplex(rows)}

    @property
    def parameters(self) -> dict[str, Floats]:
        transitions = self.append_end(self.table.weights, self.table.final)
        return {"start": self.table.initial, "transitions": transitions}

    def replace_unchecked(self, **parameters: Floats) -> Self:
        return type(self)(self._replace_table(parameters))

    def _replace_table(self, parameters: Mapping[str, Floats]) -> TransitionTable:
        table = self.table
        weights, final = parameters.get("transitions"), None
        if weights is None:
            weights, final = table.weights, table.final
        elif table.final is not None and table.pattern is None:
            weights, final = weights[:, :-1].copy(), weights[:, -1].copy()
        elif table.final is not None:
            weights, final = np.split(weights, [-table.state_count])
        initial = parameters.get("start", table.initial)
        return TransitionTable(initial, weights, final, table.pattern)

    def updated(self, statistics: TransitionCounts, keep: ConstrainedEstimator) -> Self:
        counts = self.append_end(statistics.edges, statistics.ends)
        start, transitions = keep("start", statistics.starts), keep("transitions", counts)
        return self.replace_unchecked(start=start, transitions=transitions)

    def compute_gradients(self, statistics: TransitionCounts) -> dict[str, Floats]:
        edges = self.append_end(statistics.edges, statistics.ends)
        counts = {"start": statistics.starts, "transitions": edges}
        return {name: divide_or_zero(each, self.parameters[name]) for name, each in counts.items()}

    def report_parameters(self) -> dict[str, Floats]:
        """Hook: "transitions" is a dense (N, N) matrix, and any "end" is separate."""
        arrays = {"start": self.table.initial, "transitions": self.table.matrix}
        return arrays if self.table.final is None else arrays | {"end": self.table.final}

    @property
    def report_domains(self) -> dict[str, Domain]:
        return dict.fromkeys(self.report_parameters(), PROBABILITY)

    def build_table(self, data: Sequences) -> TransitionTable:
        return self.table

    def list_coefficients(self, name: str) -> dict[str, Floats]:
        """By design column, the log odds of the parameter `name`, if it has `effects`."""
        return {}

    def bind_features(self, features: Mapping[str, Floats]) -> TransitionTable:
        """The table with whitened design rows for some of `effects`. The rest have no effect."""
        return self.table

    def sample_paths(
        self, length: int | Iterable[int] | None, rng: np.random.Generator
    ) -> Sequences:
        if length is not None:
            return sample_paths(self.table, validate_lengths(length), rng)
        if self.table.final is None:
            raise ValueError("length is required, because the model has no end probabilities")
        return as_sequences(sample_terminated_path(self.table, rng))
