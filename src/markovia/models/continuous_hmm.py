"""The hidden Markov model in continuous time."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from ..backends.selection import get_backend
from ..chains.passage import validate_table_size
from ..core.arrays import Array, Floats, Integers, Seed, compute_group_ranks, divide_or_zero
from ..core.errors import format_parameter
from ..core.validation import create_rng, validate_array, validate_integer, validate_positive_array
from ..data.covariates import CovariateData
from ..data.frames import as_names, is_frame
from ..data.sequences import Observations, Sequences
from ..data.times import convert_times
from ..emissions.base import Emission
from ..emissions.categorical import Categorical
from ..transitions.continuous import ContinuousTransitions
from ..transitions.effects import Effects
from ..transitions.validation import MatrixLike
from ..transitions.visits import Visits
from .continuous import ContinuousChain
from .covariates import append_future_covariates, find_feedback_columns, read_covariates
from .forecast import Forecast, ForecastOrigin, set_rows_missing
from .hmm import HMM
from .results import Sample
from .simulation import bind_emission_rows, sample_with_covariates


class ContinuousHMM(HMM):
    """An immutable `HMM` whose N states jump in continuous time, between irregular observations.

    Its methods take `Sequences` that have `times`, or a data frame with the column `time`.

    Args:
        start: Shape (N,): the distribution of the state at a sequence's first time.
        rates: The generator matrix, as for `ContinuousChain`.
        emission: The distribution of an observation in each state.
        exact_states: The absorbing states, such as death, whose rows are at the moment of entry.
            They are not hidden: a row is in one only if its label or its observation excludes the
            other states. A missing observation, or a label that is a set, leaves that open.
        transition_effects: The slopes of the log rates on the covariates at each interval's start.
        states: N distinct names, each text or a number. The default is 0 to N - 1.
        columns: The names of the D observation columns of a data frame.
        sequence: The name of the column that identifies each row's sequence.
        time: The name of the column of times. It is also the attribute `order`.
        labels: The name of the column of known states, which marks the entries to exact states.
    """

    transition_model: ContinuousTransitions
    labels: Hashable

    def __init__(
        self,
        start: ArrayLike,
        rates: MatrixLike,
        emission: Emission,
        *,
        exact_states: Hashable | Iterable[Hashable] = (),
        transition_effects: Effects | None = None,
        states: Iterable[Hashable] | None = None,
        columns: Iterable[Hashable] | None = None,
        sequence: Hashable = None,
        time: Hashable = None,
        labels: Hashable = None,
    ) -> None:
        chain = ContinuousChain(rates, start=start, states=states)
        component = chain.build_component(transition_effects, as_names(exact_states))
        self._set_file_format(None, None)
        self._set_fields(labels=labels)
        self._set_components(component, emission, chain.states, columns, sequence, time)

    # Parameters

    @property
    def rates(self) -> Floats:
        """Shape (N, N): the generator matrix, at the mean of any covariates."""
        return self.transition_model.matrix

    @property
    def transitions(self) -> NoReturn:
        """There is no single matrix: use `rates`, or `chain.transition_matrix(interval)`."""
        raise AttributeError("a ContinuousHMM has rates, and chain.transition_matrix(interval)")

    @property
    def exact_states(self) -> tuple[Hashable, ...]:
        """The names of the states whose entry times are observed."""
        return tuple(self.states[i] for i in np.flatnonzero(self.transition_model.exact_states))

    @property
    def unobservable_mask(self) -> Array | None:
        """An exact state has no observations, unless it emits only symbols of its own."""
        mask = self.transition_model.exact_states
        if isinstance(self.emission, Categorical):
            support = self.emission.probabilities > 0
            mask = mask & (support & support[~mask].any(axis=0)).any(axis=1)
        return mask if mask.any() else None

    @property
    def time(self) -> Hashable:
        """The name of the column of times."""
        return self.order

    @property
    def arguments(self) -> dict[str, Any]:
        names = "start", "rates", "states", "emission", "exact_states", "transition_effects"
        column_names = "columns", "sequence", "time", "labels"
        return {name: getattr(self, name) for name in (*names, *column_names)}

    @property
    def chain(self) -> ContinuousChain:  # type: ignore[override]
        """The hidden chain, with any `transition_effects`."""
        return self._continuous_chain

    @cached_property
    def _continuous_chain(self) -> ContinuousChain:
        return ContinuousChain(
            self.rates,
            start=self.start,
            states=self.states,
            transition_effects=self.transition_effects,
        )

    def reordered(self, order: ArrayLike, states: Iterable[Hashable] | None = None) -> HMM:
        model = super().reordered(order)
        if states is None:
            return model
        renamed = model.changed(states=states, exact_states=())
        exact_states = [renamed.states[model.get_state_index(name)] for name in self.exact_states]
        return renamed.changed(exact_states=exact_states)

    def compute_transitions(self, covariates: CovariateData | Sequences) -> Floats:
        """Compute the transition matrix over 1 unit of time, at each of R rows of `covariates`."""
        data = read_covariates(self, covariates)
        validate_table_size(data.shape[0], self.n_states**2)
        matrices = self._compute_matrices(data, np.arange(data.shape[0]), 1.0, ignore_lags=True)
        return data.restore_row_order(matrices)

    def _compute_matrices(
        self,
        data: Sequences,
        rows: Integers,
        intervals: ArrayLike,
        is_entry: ArrayLike = False,
        ignore_lags: bool = False,
    ) -> Floats:
        """The transition matrices over `intervals`, at the covariates in `rows` of `data`."""
        features = np.ones((len(rows), 1))
        if design := self.transition_model.design:
            required = np.isin(np.arange(data.shape[0]), rows)
            features = design.build_matrix(data, required, ignore_lags=ignore_lags)[rows]
        intervals = np.broadcast_to(intervals, len(rows)).clip(0)
        visits = Visits(rows, intervals, features, np.full(len(rows), is_entry))
        return self.transition_model.compute_matrices(visits, slice(None))

    # Inference

    def read_sequences(self, x: Observations) -> Sequences:
        if isinstance(x, Sequences) or not is_frame(x):
            return super().read_sequences(x)
        if self.time is None:
            raise ValueError(
                "the model has no time column: use Sequences.from_frame(..., time=...)"
            )
        sequence = self.sequence if self.sequence in list(x.columns) else None
        data = Sequences.from_frame(
            x, self.columns, sequence=sequence, time=self.time, labels=self.labels
        )
        self.require_labels(data)
        return data

    def require_labels(self, data: Sequences) -> None:
        """Raise ValueError if a table's `data` has no labels, which alone mark an exact state."""
        if data.labels is None and self.unobservable_mask is not None:
            raise ValueError(
                "a last row may be the entry to an exact state: name the column of known states "
                f"with {format_parameter('labels')}"
            )

    def residuals(self, x: Observations, *, seed: Seed = None) -> Floats:
        """As `HMM.residuals` of `x` and `seed`, with NaN at the entry to an exact state."""
        data, source = self._bind_data(x)
        visits = self.transition_model.get_visits(source)
        is_entry = data.restore_row_order(visits.is_entry[visits.indices])
        return set_rows_missing(super().residuals(x, seed=seed), is_entry)

    def interpolate_states(self, x: Observations, times: ArrayLike) -> Floats:
        """Compute the posterior state probabilities at any times, between or after observations.

        Args:
            x: The observations.
            times: Shape (K,), for every sequence. Dates are converted to days.

        Returns:
            Shape (K, N), or (S, K, N), with NaN before a sequence's first time. After its last
            time, its last covariates apply.
        """
        data, source = self._bind_data(x)
        queries = validate_array(convert_times(times), "times", 1)
        validate_table_size(len(data) * len(queries), self.n_states**2)
        component, step_times = self.transition_model, np.asarray(data.times)
        visits = component.get_visits(source)
        table, source, _ = component.bind_source(source)
        filtered = get_backend().run_filter(table, source)
        smoothed = get_backend().run_forward_backward(table, source)[0]

        steps, queries = data.find_steps(queries).ravel(), np.tile(queries, len(data))
        is_early, steps = steps < 0, steps.clip(0)
        following = (steps + 1) % data.shape[0]
        elapsed = self._compute_matrices(data, steps, queries - step_times[steps])
        is_entry = visits.is_entry[visits.indices[following]]
        remaining = self._compute_matrices(data, steps, step_times[following] - queries, is_entry)
        # Predict from the last step, then condition on the posterior of the following one.
        result = np.vecmat(filtered[steps], elapsed)
        ratios = divide_or_zero(smoothed[following], np.vecmat(result, remaining))
        result *= np.where(data.first_step_mask[following, None], 1.0, np.matvec(remaining, ratios))
        result[is_early] = np.nan
        return np.reshape(result, (len(data),) * data.is_batch + (-1, self.n_states))

    def forecast(
        self,
        x: Observations,
        steps: int | None = None,
        *,
        interval: float = 1.0,
        covariates: CovariateData | Sequences | None = None,
        seed: Seed = 0,
    ) -> Forecast:
        """Predict at `steps` multiples of `interval` after the last time of each sequence in `x`.

        A row of `covariates` applies over the interval that ends at its step. The result is exact,
        so `seed` has no effect.
        """
        if self.emission.lag_count or find_feedback_columns(self):
            raise ValueError("a forecast in continuous time cannot depend on earlier observations")
        self._validate_takes_covariates(covariates)
        interval = float(validate_positive_array(interval, "interval", 0))
        data, table, source, _ = self._build_inputs(x)
        steps = None if steps is None else validate_integer(steps, "steps", 1, 1_000_000)
        future, horizon = append_future_covariates(self, data, covariates, steps)
        validate_table_size(len(data) * horizon, self.n_states**2)
        rows = (future.last_indices[:, None] + np.arange(1 - horizon, 1)).ravel()
        matrices = self._compute_matrices(future, rows, interval)
        matrices = matrices.reshape(len(data), horizon, self.n_states, -1)
        predictions = [get_backend().run_filter(table, source, data.last_indices)]
        for step in range(horizon):
            predictions.append(np.vecmat(predictions[-1], matrices[:, step]))
        states = np.stack(predictions[1:], axis=1)
        emissions = bind_emission_rows(self, future, rows, True)
        states = states if data.is_batch else states[0]
        origin = ForecastOrigin(self.vocabulary, self.columns, data.drop_values(), interval)
        return Forecast(states, emissions, None, origin, self.unobservable_mask)

    def sample(
        self,
        length: int | Iterable[int] | None = None,
        *,
        times: ArrayLike | None = None,
        covariates: CovariateData | Sequences | None = None,
        seed: Seed = None,
    ) -> Sample[Any]:
        """Simulate the states and observations at given times. No entry is at an exact time.

        Args:
            length: The length of one sequence, or of each of several. The default is one sequence
                with all the `times`.
            times: The time of each step. The default is 0, 1, 2 and so on in each sequence.
            covariates: A row for each step, if the model has covariates.
            seed: An integer or a NumPy generator.

        Returns:
            The T state names, and the observations as `Sequences` with their times.
        """
        self._validate_takes_covariates(covariates)
        if length is None and times is not None and covariates is None:
            length = np.size(times)

        def add_times(data: Sequences) -> Sequences:
            default = data.restore_row_order(compute_group_ranks(data.lengths))
            return data.with_times(default if times is None else times)

        rng = create_rng(seed)
        indices, data = sample_with_covariates(self, length, covariates, rng, add_times)
        if (mask := self.unobservable_mask) is not None:
            data = data.with_values(set_rows_missing(data.values, mask[indices]), data.columns)
        return Sample(self.decode_states(data.restore_row_order(indices)), data)
