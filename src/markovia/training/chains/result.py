"""The result of fitting an observable chain."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from ...chains.passage import validate_table_size
from ...core.arrays import Floats, divide_or_zero, log, sum_weighted_logs
from ...core.errors import format_argument
from ...core.validation import compute_critical_value
from ...data.frames import NO_SOURCE, FrameSource
from ...data.sequences import Sequences
from ...data.vocabulary import format_names
from ...models.chain import MarkovChain
from ...models.continuous import ContinuousChain
from ...models.higher_order import HigherOrderChain
from ...models.parameter_tables import label_state_array
from ...models.summary import Summary, SummaryMixin
from ..criteria import CriteriaMixin
from ..intervals import Interval, Intervals
from .counting import Matrix


class _Bounds(NamedTuple):
    lower: Matrix
    upper: Matrix


class ConfidenceBounds(_Bounds):
    """A named tuple of confidence bounds, shaped like `ChainFit.counts` and sparse if it is.

    Attributes:
        lower: The lower bounds.
        upper: The upper bounds.
    """

    _create_intervals: Callable[[], Intervals]

    def to_frame(self) -> Any:
        """Return a data frame with a row for each transition, as `Intervals.to_frame` does."""
        return self._create_intervals().to_frame()


type Chain = MarkovChain | HigherOrderChain | ContinuousChain


@dataclass(frozen=True, eq=False, repr=False)
class ChainFit[M: Chain = Chain](CriteriaMixin, SummaryMixin):
    """A fitted chain with N states, and its counts. It prints as its `summary`.

    Attributes:
        model: The fitted `MarkovChain`, `HigherOrderChain` or `ContinuousChain`.
        counts: The transition counts, shaped like its transitions, probabilities or rates.
        starts: Shape (N,): the counts of first states. Empty for a `HigherOrderChain`.
        n_parameters: The number of free parameters.
        n_observations: The weighted number of starts and transitions that were counted.
        never_left: The states with no observed outgoing transition.
        exposure: Shape (N,): the time spent in each state. None in discrete time.
    """

    model: M
    counts: Matrix
    starts: Floats
    n_parameters: int
    n_observations: float
    never_left: tuple[Hashable, ...] = ()
    exposure: Floats | None = None
    _source: FrameSource = NO_SOURCE

    def with_labels(self, data: Sequences) -> Self:
        """Return a copy that remembers the columns and the library of `data`."""
        model: Any = self.model.with_schema(data.schema)
        return replace(self, model=model, _source=data.source.drop_parts())

    @cached_property
    def log_likelihood(self) -> float:
        """The log-likelihood of the counted starts and transitions under `model`."""
        model: MarkovChain | HigherOrderChain | ContinuousChain = self.model
        if isinstance(model, HigherOrderChain):
            return sum_weighted_logs(np.asarray(self.counts), log(model.probabilities))
        sources, targets = self.counts.nonzero()
        counts = self.counts[sources, targets] if len(sources) else np.empty(0)
        total = sum_weighted_logs(counts, log(model.table.get_weights(sources, targets)))
        if isinstance(model, ContinuousChain) and self.exposure is not None:
            total -= float(model.exit_rates @ self.exposure)
        return total + sum_weighted_logs(self.starts, log(model.start))

    def intervals(self, level: float = 0.95) -> ConfidenceBounds:
        """Compute score intervals from the counts: Wilson's for probabilities, Poisson for rates.

        Args:
            level: The confidence level, between 0 and 1.

        Returns:
            Bounds that ignore smoothing. If `counts` is sparse, they cover only its stored entries.
        """
        bounds = ConfidenceBounds(*self._compute_matrix_bounds(level))
        bounds._create_intervals = partial(self.label_intervals, level)
        return bounds

    def label_intervals(self, level: float = 0.95) -> Intervals:
        """Return `intervals` at `level`, with their estimates, standard errors and labels."""
        model: Chain = self.model
        validate_table_size(*self.counts.shape)
        counts, lower, upper = (
            each if isinstance(each, np.ndarray) else each.toarray()
            for each in (self.counts, *self._compute_matrix_bounds(level))
        )
        totals = counts.sum(axis=1, keepdims=True)
        if isinstance(model, HigherOrderChain):
            labels, estimates = model.label_transitions(), model.probabilities
        else:
            name = "transitions" if self.exposure is None else "rates"
            labels, estimates = label_state_array(name, model.states, 2), model.table.matrix
        if self.exposure is None:
            errors = np.sqrt(divide_or_zero(estimates * (1 - estimates), totals))
        else:
            errors = estimates / np.sqrt(counts.clip(1))
        interval = Interval(estimates, errors, lower, upper, np.zeros(counts.shape, bool))
        return Intervals(
            level,
            {labels.name: interval},
            {},
            {labels.name: labels},
            self._source,
            set(np.flatnonzero(totals == 0)),
        )

    def _compute_matrix_bounds(self, level: float) -> tuple[Matrix, Matrix]:
        z, counts = compute_critical_value(level), self.counts
        totals = counts.sum(axis=1) if self.exposure is None else self.exposure
        if isinstance(counts, np.ndarray):
            return self._compute_bounds(counts, totals[:, None], z)
        lower, upper = counts.copy(), counts.copy()
        lower.data, upper.data = self._compute_bounds(counts.data, totals[counts.tocoo().row], z)
        return lower, upper

    @np.errstate(divide="ignore", invalid="ignore")
    def _compute_bounds(self, counts: Floats, totals: Floats, z: float) -> tuple[Floats, Floats]:
        variance = counts
        if self.exposure is None:
            variance, totals = counts * (1 - counts / np.maximum(totals, 1e-300)), totals + z * z
        center, radius = counts + z * z / 2, z * np.sqrt(variance + z * z / 4)
        return np.where(counts > 0, (center - radius) / totals, 0.0), (center + radius) / totals

    def summary(self) -> Summary:
        """Return the model's tables with the criteria, for a terminal or a notebook."""
        summary, lines = self.model.summary(), self._format_criteria()
        if self.never_left:
            names = format_names(self.never_left)
            lines.append(f"Note: state {names} has no observed outgoing transition")
            if self.exposure is None and (count := self._count_censored()) >= 1:
                lines.append(
                    f"Note: {count:,.0f} sequence(s) stop in another state, and count as censored. "
                    f"If they ended there, add an outcome: {format_argument('end', 'exit')}"
                )
        return replace(summary, lines=summary.lines + lines, _source=self._source)

    def _count_censored(self) -> float:
        """The arrivals in states that can be left, less the departures."""
        departures = self.counts.sum(axis=1)
        return float((self.starts + self.counts.sum(axis=0) - departures)[departures > 0].sum())
