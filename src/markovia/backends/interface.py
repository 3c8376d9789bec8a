"""The operations that every backend provides, and their arguments and results.

T is the total step count, S the sequence count and N the state count. Results for each step are in
the order of `Sequences.values`, and do not depend on the thread count.

`run_forward`, `run_viterbi` and `compute_gradients` also accept sequences with gaps: rows that
belong to no sequence, and whose values have no effect. A table with logits runs on the CPU only.

A `projection` of shape (N, K) multiplies each step's state probabilities, so that a result has K
columns. It sums the trellis states of each model state, with no T x N array.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ..core.arrays import Floats, Integers, log
from ..core.errors import ImpossibleSequenceError
from ..data.sequences import Sequences
from .densities import Density
from .observations import ValidatedObservations
from .statistics import Statistics, SufficientStatistics, TransitionCounts
from .table import TransitionTable


@dataclass(eq=False)
class StateMask:
    """The states allowed at step t: those in row `rows[t]` of `table`, and state `states[t]`.

    A single allowed state takes no row, so labels on a large sparse model need no N x N array.
    """

    table: Floats  #: Shape (K, N), with 1 for an allowed state and 0 otherwise.
    rows: Integers  #: Shape (T,).
    states: Integers  #: Shape (T,), with -1 where there is no single state.

    @cached_property
    def log_table(self) -> Floats:
        return log(self.table)

    def to_dense(self) -> Floats:
        """Shape (T, N), with the values of `table`."""
        dense, steps = self.table[self.rows], np.flatnonzero(self.states >= 0)
        dense[steps, self.states[steps]] = 1.0
        return dense


@dataclass(slots=True)
class LikelihoodSource:
    """What determines the T x N log scores. A state that `mask` excludes scores -inf."""

    density: Density
    observations: ValidatedObservations
    mask: StateMask | None = None

    @property
    def sequences(self) -> Sequences:
        return self.observations.sequences


class WeightedPath(NamedTuple):
    """T x N weights with one nonzero entry in each row."""

    states: Integers
    weights: Floats | None = None  #: Shape (T,), or None for 1.


class Recursion(Enum):
    """The kind of log message: alpha, beta or Viterbi's delta."""

    FORWARD = auto()
    BACKWARD = auto()
    VITERBI = auto()


class LogMessages(NamedTuple):
    """Log messages. The large term that a step's states share is separate, to keep precision."""

    rows: Floats  #: Shape (T, N).
    shifts: Floats  #: Shape (T,).
    totals: Floats  #: Shape (S,): the log-likelihoods, or for Viterbi the best paths' log weights.

    def add_shifts(self) -> Floats:
        return self.rows + self.shifts[:, None]


class Gradients(NamedTuple):
    """The gradients of a weighted sum of log-likelihoods."""

    #: For the log scores: the weighted posteriors, with 0 in rows that belong to no sequence.
    scores: Floats
    #: For `table.log_weights`: the weighted expected counts. May be empty if `table.is_constant`.
    weights: Floats
    totals: Floats  #: Shape (S,): the log-likelihoods, without their weights.


class FilterResult(NamedTuple):
    """The result of resuming a filter."""

    probabilities: Floats  #: Shape (T, N).
    #: Shape (T,): of each observation, given the earlier ones and that the sequence continues.
    log_densities: Floats
    last_log_prediction: Floats  #: Shape (N,): the last message before its scores, up to a shift.
    log_likelihood: float


class IncrementalRecursion(Protocol):
    """A recursion in log space with low latency, for a few steps at a time on one thread."""

    def score_step(self, source: LikelihoodSource, index: int) -> Floats:
        """The log scores of one step, with shape (1, N). They are valid until the next call."""

    def run_steps(
        self, message: Floats, is_prediction: bool, scores: Floats, weights: Floats | None = None
    ) -> tuple[Floats, Floats, float]:
        """Continue the recursion over `scores`, of shape (T, N).

        Args:
            message: The previous step's log message or, if `is_prediction`, the first step's before
                its scores. Its maximum must be near 0.
            weights: If the table's vary, its `compute_step_log_weights` for these steps.

        Returns:
            The log messages, the shift subtracted at each step, and the log total of the last
            message with all shifts restored. The arrays are valid until the next call.
        """


class FlatStatistics(NamedTuple):
    """`SufficientStatistics` with all their arrays in one."""

    log_likelihood: float
    values: Floats


class FlatEStep(Protocol):
    """E-steps with low latency, for models that differ only in the values of their parameters."""

    def compute_statistics(self, values: Floats) -> FlatStatistics | None:
        """The statistics, or None if only `run_e_step` can compute them for these `values`.

        Args:
            values: The initial weights, the matrix, and then the fields of a `TableDensity`, a
                `PoissonDensity` or a diagonal `GaussianDensity`, in one flat array.
        """

    def locate_statistics(self) -> SufficientStatistics:
        """Statistics whose arrays hold their entries' indices in `FlatStatistics.values`."""

    def unpack_statistics(self, statistics: FlatStatistics) -> SufficientStatistics:
        """Views of `statistics`."""


class Backend(Protocol):
    """A way to compute scores and recursions. `reference.ReferenceBackend` defines the results.

    A method that needs a path or a posterior raises `create_impossible_error(...)` for the first
    sequence that has probability 0.
    """

    def compute_scores(self, source: LikelihoodSource) -> Floats:
        """The log scores, with shape (T, N)."""

    def compute_path_scores(self, source: LikelihoodSource, path: Integers) -> Floats:
        """The log score of each step in its state on `path`, with shape (T,)."""

    def compute_statistics(
        self, source: LikelihoodSource, weights: Floats | WeightedPath
    ) -> Statistics:
        """The density's sufficient statistics, given T x N weights."""

    def run_forward(self, table: TransitionTable, source: LikelihoodSource) -> Floats:
        """The log-likelihoods, with shape (S,); -inf for an impossible sequence."""

    def run_filter(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        steps: Integers | None = None,
        projection: Floats | None = None,
    ) -> Floats:
        """P(state given the observations so far), with a row for each of the sorted `steps`.

        The default is all T steps. Final weights are ignored.
        """

    def resume_filter(
        self, table: TransitionTable, source: LikelihoodSource, log_prediction: Floats
    ) -> FilterResult:
        """Filter one sequence of two or more steps, from normalized log initial weights."""

    def run_forward_backward(
        self, table: TransitionTable, source: LikelihoodSource, projection: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """The posterior state probabilities, with shape (T, N), and the log-likelihoods."""

    def sum_segment_posteriors(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        bounds: Integers,
        states: Integers,
        projection: Floats | None = None,
    ) -> Floats:
        """For each k, the posteriors of `states[k]`, summed over steps `bounds[k:k + 2]`."""

    def run_e_step(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        sequence_weights: Floats | None = None,
        emission_size: int | None = None,
    ) -> SufficientStatistics:
        """The expected counts, and the log-likelihood, summed over weighted sequences.

        `emission_size` is the approximate size of the emission statistics. None omits them.
        """

    def prepare_e_step(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        sequence_weights: Floats | None,
        emission_size: int,
    ) -> FlatEStep | None:
        """`run_e_step` for other values of the parameters, if preparing it saves time."""

    def compute_gradients(
        self, table: TransitionTable, source: LikelihoodSource, sequence_weights: Floats
    ) -> Gradients:
        """The gradients of the weighted sum of log-likelihoods. A weight may be negative."""

    def compute_expected_score(
        self, table: TransitionTable, source: LikelihoodSource, candidate: LikelihoodSource
    ) -> tuple[float, TransitionCounts]:
        """The posterior mean of the sum of `candidate`'s log scores, and the expected counts."""

    def run_viterbi(
        self, table: TransitionTable, source: LikelihoodSource
    ) -> tuple[Integers, Floats]:
        """The best state at each step, and each best path's log weight.

        Ties go to lower states. A row that belongs to no sequence has -1.
        """

    def compute_log_messages(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        recursion: Recursion,
        *,
        allow_impossible: bool = False,
    ) -> LogMessages:
        """The log message of every step."""

    def propagate_log_messages(self, table: TransitionTable, messages: Floats) -> Floats:
        """log(exp(messages) @ table.matrix), without underflow, for messages of shape (K, N)."""

    def create_incremental_recursion(
        self, table: TransitionTable, recursion: Recursion
    ) -> IncrementalRecursion:
        """A `FORWARD` or `VITERBI` recursion, for a table without final weights."""


def create_impossible_error(
    sequences: Sequences, sequence_index: int, possible_step_count: int
) -> ImpossibleSequenceError:
    """The error for a sequence of probability 0, whose first steps alone are possible."""
    step, cause = possible_step_count, "no reachable state can emit the observation"
    if step == sequences.lengths[sequence_index]:
        step, cause = step - 1, "no reachable state is allowed to end"
    name = sequences.format_sequence(sequence_index)
    message = f"{name} is impossible under this model at step {step}: {cause}"
    return ImpossibleSequenceError(message, sequence_index, step)
