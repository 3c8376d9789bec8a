"""The observable Markov chain in continuous time."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..backends.routines.exponentials import exponentiate_rates
from ..chains import passage
from ..core.arrays import Array, Floats, Seed, log
from ..core.errors import format_parameter
from ..core.validation import (
    SUM_TOLERANCE,
    create_rng,
    validate_array,
    validate_integer,
    validate_non_negative,
    validate_positive_array,
    validate_shape,
)
from ..data.sequences import Observations, Sequences, as_sequences
from ..inference.sampling import MAX_UNTERMINATED_LENGTH, sample_paths
from ..transitions.continuous import ContinuousTransitions
from ..transitions.effects import Effects
from ..transitions.validation import Matrix, MatrixLike, to_user_matrix, validate_weights
from .chain import MarkovChain
from .chain_forecast import (
    create_chain_forecast,
    find_last_states,
    propagate_rows,
    validate_horizon,
)
from .covariates import broadcast_covariates, wrap_covariates
from .forecast import Forecast
from .observable import ObservableChain
from .parameter_tables import (
    build_parameter_columns,
    label_state_array,
    label_transition_parameters,
)
from .summary import Summary, format_coefficient_tables, format_matrix

_TAYLOR_ORDER = 20
_MAX_DERIVATIVE_STATE_COUNT = 256
_MIN_SAMPLE_BLOCK_SIZE, _MAX_SAMPLE_BLOCK_SIZE = 256, 1 << 22


class Jumps(NamedTuple):
    """A trajectory of K records, in which the chain enters `states[k]` at `times[k]`.

    Attributes:
        times: Shape (K,), starting at 0.
        states: Shape (K,): state names.
    """

    times: Floats
    states: Array


class ContinuousChain(ObservableChain):
    """An immutable Markov chain in continuous time, with N observed states.

    Args:
        rates: The generator matrix, of shape (N, N), dense or a SciPy sparse array. Entry (i, j) is
            the rate of jumps from i to j. Either each row sums to 0, or the whole diagonal is 0.
        start: Shape (N,): the state distribution at time 0. The default is uniform.
        states: N distinct names, each text or a number. The default is 0 to N - 1.
        transition_effects: The slopes of the log rates on covariates. `rates` and all methods then
            apply at the mean covariates, and `fix_covariates` gives the chain at other values.
        columns: The name of a data frame's column of states, alone or in a list.
        sequence: The name of the column that identifies each row's sequence.
        time: The name of the column of times.

    Attributes:
        exit_rates: Shape (N,): the total exit rate of each state.
        transition_effects: The argument of that name.
    """

    exit_rates: Floats
    transition_effects: Effects | None = None

    def __init__(
        self,
        rates: MatrixLike,
        *,
        start: ArrayLike | None = None,
        states: Iterable[Hashable] | None = None,
        transition_effects: Effects | None = None,
        columns: Iterable[Hashable] | None = None,
        sequence: Hashable = None,
        time: Hashable = None,
    ) -> None:
        self._set_schema(columns, sequence, time)
        table = validate_weights(start, rates, "rates", allow_negative_diagonal=True)
        is_diagonal = table.get_self_loop_mask()
        diagonal = table.sum_rows(table.weights * is_diagonal)
        table = replace(table, weights=np.where(is_diagonal, 0.0, table.weights))
        exit_rates = table.sum_rows(table.weights)
        if diagonal.any():
            sums = exit_rates + diagonal
            for row in np.flatnonzero(np.abs(sums) > SUM_TOLERANCE * exit_rates)[:1]:
                raise ValueError(f"row {row} of rates sums to {sums[row]:.10g}, not 0")
        super().__init__(table, states)
        self._set_fields(exit_rates=exit_rates)
        if transition_effects is not None:
            self._set_fields(
                transition_effects=self.build_component(transition_effects).effects["transitions"]
            )

    def build_component(
        self, effects: Effects | None, exact_states: Iterable[Hashable] = ()
    ) -> ContinuousTransitions:
        """Return the `ContinuousHMM` component with these rates, `effects` and `exact_states`."""
        passage.validate_table_size(self.n_states, self.n_states)
        is_exact = np.zeros(self.n_states, bool)
        is_exact[[self.get_state_index(name) for name in exact_states]] = True
        for index in np.flatnonzero(is_exact & (self.exit_rates > 0))[:1]:
            name = format_parameter("exact_states")
            raise ValueError(
                f"{name} must be absorbing, but state {self.states[index]!r} can be left"
            )
        table = replace(self.table, weights=self.table.matrix, pattern=None)
        return ContinuousTransitions(table, effects, is_exact)

    @property
    def rates(self) -> Matrix:
        """Shape (N, N): the generator matrix, whose rows sum to 0. Sparse if the argument was."""
        return self._build_matrix(self.table.weights, -self.exit_rates)

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor arguments that recreate this chain."""
        names = "rates", "start", "states", "transition_effects", "columns", "sequence"
        return {name: getattr(self, name) for name in names} | {"time": self.schema.order}

    @property
    def hazard_ratios(self) -> dict[str, Floats]:
        """By design column, shape (N, N): the factor of each rate for an increase of 1."""
        if (effects := self.transition_effects) is None:
            return {}
        ratios = np.exp(np.moveaxis(effects.slopes, -1, 0))
        return dict(zip(effects.design.names[1:], ratios, strict=True))

    def fix_covariates(self, covariates: Mapping[str, object]) -> ContinuousChain:
        """Return the chain whose covariates stay at the values in `covariates`, by name."""
        if (effects := self.transition_effects) is None:
            raise ValueError("covariates is given, but the chain has no formula that reads them")
        data = wrap_covariates(broadcast_covariates(covariates, 1), [1])
        features = effects.design.build_matrix(data, np.ones(1, bool), ignore_lags=True)
        (rates,) = self.build_component(effects).compute_rates(features)[:1]
        return self.changed(rates=rates, transition_effects=None)

    def _build_matrix(self, weights: Floats, diagonal: Floats) -> Matrix:
        if self.table.pattern is None:
            return weights + np.diag(diagonal)
        from scipy.sparse import diags_array

        return to_user_matrix(self.table, weights) + diags_array(diagonal)

    def expected_stays(self) -> Floats:
        """Compute each state's mean holding time, with shape (N,); inf if it absorbs."""
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / self.exit_rates

    def jump_chain(self) -> MarkovChain:
        """Return the embedded chain of visited states. An absorbing state gets a self-loop."""
        pattern, is_absorbing = self.table.pattern, self.exit_rates == 0
        totals = self.exit_rates + is_absorbing
        weights = self.table.weights / (totals[:, None] if pattern is None else totals[pattern[0]])
        transitions = self._build_matrix(weights, 1.0 * is_absorbing)
        return MarkovChain(transitions, start=self.start, states=self.states)

    def transition_matrix(self, interval: float) -> Floats:
        """Compute the matrix exponential of `rates * interval`, by scaling and squaring.

        The diagonal is shifted so that the Taylor series has no negative terms to cancel.

        Args:
            interval: A non-negative time.

        Returns:
            Shape (N, N): P(state j at time `interval` given state i at time 0).
        """
        passage.validate_table_size(self.n_states, self.n_states)
        interval = validate_non_negative(interval, "interval")
        max_rate = float(self.exit_rates.max())
        squaring_count = max(math.frexp(interval)[1] + math.frexp(max_rate)[1] + 2, 0)
        shifted_rates = self.table.matrix + np.diag(max_rate - self.exit_rates)
        exponent = shifted_rates * math.ldexp(interval, -squaring_count)
        series = identity = np.eye(self.n_states)
        for order in range(_TAYLOR_ORDER, 0, -1):
            series = identity + exponent @ series / order
        return passage.compute_matrix_power(series, 1 << squaring_count)

    def every(self, interval: float) -> MarkovChain:
        """Return the discrete-time chain of the states at multiples of `interval`."""
        return MarkovChain(self.transition_matrix(interval), start=self.start, states=self.states)

    def distribution(self, interval: float, start: Hashable | ArrayLike = None) -> Floats:
        """Compute the state distribution at a later time.

        Args:
            interval: The elapsed time.
            start: A state name, or a distribution of shape (N,). The default is the chain's.

        Returns:
            Shape (N,).
        """
        return self._resolve_start(start) @ self.transition_matrix(interval)

    def compute_expected_times(self, interval: float, start: Hashable | ArrayLike = None) -> Floats:
        """Compute the expected time spent in each state, over an interval that begins now.

        Args:
            interval: The length of the interval.
            start: A state name, or a distribution of shape (N,). The default is the chain's.

        Returns:
            Shape (N,), with the sum `interval`.
        """
        validate_integer(self.n_states, "the number of states", 1, _MAX_DERIVATIVE_STATE_COUNT)
        intervals = np.array([validate_non_negative(interval, "interval")])
        directions = np.tile(self._resolve_start(start), (1, self.n_states, 1))
        integrals = exponentiate_rates(self.table.matrix[None], intervals, directions)
        return np.array(integrals[0].diagonal())

    def forecast(self, x: Observations, steps: int = 1, *, interval: float = 1.0) -> Forecast:
        """Predict the state at multiples of `interval` after the last row of each sequence.

        Args:
            x: The states so far: one sequence, a data frame, or S `Sequences`.
            steps: The horizon H.
            interval: The time between those steps.

        Returns:
            A forecast whose `states` has shape (H, N), or (S, H, N).
        """
        if self.transition_effects is not None:
            raise ValueError("the rates depend on covariates: forecast after fix_covariates")
        data, interval = (
            self.read_sequences(x),
            float(validate_positive_array(interval, "interval", 0)),
        )
        steps, (rows, last_steps) = (
            validate_horizon(self, data, steps),
            find_last_states(self, data),
        )
        for index in np.flatnonzero(last_steps < data.last_indices).tolist():
            if data.times is None:
                location = data.format_step(int(data.last_indices[index]))
                raise ValueError(f"the state at {location} is missing, so x must have times")
            elapsed = data.times[data.last_indices[index]] - data.times[last_steps[index]]
            rows[index] = self.distribution(elapsed, rows[index])
        states = propagate_rows(rows, self.transition_matrix(interval), steps)
        return create_chain_forecast(self, data, states, interval)

    def sample(self, duration: float, *, seed: Seed = None) -> Jumps:
        """Simulate the chain.

        Args:
            duration: The time at which the simulation stops.
            seed: An integer or a NumPy generator.

        Returns:
            The state at time 0, and each jump up to `duration`.
        """
        rng, duration = create_rng(seed), validate_non_negative(duration, "duration")
        if duration * float(self.exit_rates.max()) > MAX_UNTERMINATED_LENGTH / 2:
            for _ in self._sample_blocks(duration, deepcopy(rng)):
                pass  # Reach the limit, if at all, before any jump is stored.
        blocks = self._sample_blocks(duration, rng)
        times, path = map(np.concatenate, zip(*blocks, strict=True))
        return Jumps(times, self.decode_states(path))

    def _sample_blocks(
        self, duration: float, rng: np.random.Generator
    ) -> Iterator[tuple[Floats, Array]]:
        """Yield the times and state indices of consecutive records, up to `duration`."""
        table, mean_times = self.jump_chain().table, self.expected_stays()
        path, times, count = sample_paths(table, np.array([1]), rng).values, np.zeros(1), 1
        while times[-1] <= duration:
            yield times, path
            if count > MAX_UNTERMINATED_LENGTH:
                name, limit = format_parameter("duration"), f"{MAX_UNTERMINATED_LENGTH:,} jumps"
                raise ValueError(f"{name} is {duration:g}, which exceeds the limit of {limit}")
            table = replace(table, initial=np.eye(1, self.n_states, path[-1]).ravel())
            size = min(count + _MIN_SAMPLE_BLOCK_SIZE, _MAX_SAMPLE_BLOCK_SIZE)
            block = sample_paths(table, np.array([size]), rng).values
            elapsed = np.cumsum(rng.exponential(size=size - 1) * mean_times[block[:-1]])
            path, times, count = block[1:], times[-1] + elapsed, count + size - 1
        yield times[times <= duration], path[times <= duration]

    def log_likelihood(
        self, times: Observations, states: Observations, until: ArrayLike | None = None
    ) -> float | Floats:
        """Compute the log density of trajectories in which every jump was observed.

        Args:
            times: The time of each of T records, non-decreasing within each trajectory.
            states: The state name of each record, as one sequence or S `Sequences`.
            until: The end of observation: a number, or shape (S,). The default is the time of each
                trajectory's last record.

        Returns:
            A float, or shape (S,).
        """
        data = as_sequences(states)
        path = self.encode_states(data, data)
        sources, targets, factors = path[:-1], path[1:], np.empty(len(path))
        factors[1:] = np.where(sources == targets, 1.0, self.table.get_weights(sources, targets))
        factors[data.offsets] = self.start[path[data.offsets]]
        terms = log(factors) - self.exit_rates[path] * compute_holding_times(data, times, until)
        return data.unwrap_single(np.add.reduceat(terms, data.offsets))

    def summary(self) -> Summary:
        """Return tables of the start probabilities, mean holding times and rates."""
        columns = np.column_stack([self.start, self.expected_stays()])
        overview = format_matrix("States", self.states, ["start", "mean duration"], columns)
        rates = format_matrix("Rates, from row to column", self.states, self.states, self.rates)
        title = f"Continuous-time chain with {self.n_states:,} state(s)"
        by_name = {"start": self.start, "rates": self.rates, "mean_duration": columns[:, 1]}
        arrays = [(label_state_array(name, self.states, x.ndim), x) for name, x in by_name.items()]
        build_columns = partial(build_parameter_columns, arrays)
        if self.transition_effects is None:
            return Summary([title], [overview, rates], build_columns)
        component = self.build_component(self.transition_effects)
        ratios = format_coefficient_tables(component, self.states)
        labels = label_transition_parameters(component, self.states)["hazard_ratios"]
        arrays.append((labels, component.report_parameters()["hazard_ratios"]))
        return Summary(
            [f"{title}, at the mean covariates"], [overview, rates, *ratios], build_columns
        )


def compute_holding_times(data: Sequences, times: Observations, until: ArrayLike | None) -> Floats:
    """The time from each record to the next one or, for a sequence's last record, to `until`."""
    if getattr(dtype := getattr(times, "dtype", None), "kind", "") in ("m", "M"):
        raise ValueError(f"times must be numbers in the rates' unit, such as days, not {dtype}")
    starts = validate_array(data.align_steps(times, "times").values, "times", 1)
    ends, last_indices = np.roll(starts, -1), data.last_indices
    final_times = starts[last_indices] if until is None else validate_array(until, "until", 0, 1)
    validate_shape(final_times.shape, (len(data),) * final_times.ndim, "until", "the sequences")
    ends[last_indices] = final_times
    for index in np.flatnonzero(ends < starts)[:1]:
        values = f"{starts[index]:g}, then {ends[index]:g}"
        raise ValueError(f"times decrease after {data.format_location(index)}: {values}")
    return ends - starts
