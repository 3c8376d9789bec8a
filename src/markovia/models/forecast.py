"""The predictive distribution of the steps that follow a sequence."""

import math
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array, Floats, Integers, divide_or_zero, log
from ..core.frozen import format_repr
from ..core.special import logsumexp
from ..core.validation import compute_critical_value
from ..data.conversion import as_steps
from ..data.frames import get_default_names
from ..data.sequences import Sequences, as_sequences
from ..data.vocabulary import Vocabulary
from ..emissions.base import Emission
from .columns import Columns, build_probability_columns, get_sequence_keys, rename_collisions

_MAX_SYMBOL_COUNT = 64  # With more, a data frame omits their probabilities.
_MAX_QUANTILE_BITS = np.float64(1e150).view(np.int64)


def compute_mixture_cdf(
    emission: Emission, weights: Floats, data: Sequences, x: Floats, is_upper: bool = False
) -> Floats:
    """Average `emission.compute_cdf` over states with (T, N) `weights`, to shape (T, D)."""
    return np.asarray(np.einsum("tn,tnd->td", weights, emission.compute_cdf(data, x, is_upper)))


def exclude_states(weights: Floats, excluded: Array | None) -> Floats:
    """Rows of state probabilities given that no `excluded` state occurs; 0 if one is certain."""
    if excluded is None:
        return weights
    weights = weights * ~excluded
    return divide_or_zero(weights, weights.sum(axis=1, keepdims=True))


def set_rows_missing(values: Array, is_missing: Array) -> Array:
    """`values`, with missing values in the rows `is_missing`."""
    if not is_missing.any():
        return values
    is_numeric = values.dtype.kind in "biuf"
    values = values.astype(np.float64 if is_numeric else object)
    values[is_missing] = np.nan if is_numeric else None
    return values


def get_symbol_mask(emission: Emission) -> list[bool]:
    """For each column, whether it holds symbols."""
    return list(map(bool, emission.vocabularies))


class ForecastOrigin(NamedTuple):
    """What labels a forecast: the names of the states and the columns, and the past `data`."""

    states: Vocabulary
    columns: tuple[Hashable, ...] | None
    data: Sequences
    interval: float | None = None  #: The time between steps, in continuous time.
    is_observable: bool = False  #: Whether the observations are the states.


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """The predictive distribution of the next H steps, as a model's `forecast` returns it.

    For S sequences, every array has an additional leading axis of length S. If observations
    depend on earlier ones, values are estimated from 20,000 simulations, and so are `states` if
    the transitions do. All other results are exact.

    Attributes:
        states: Shape (H, N): the probability of each state.
    """

    states: Floats
    _emission: Emission  # Bound to the covariates of the S * H steps.
    _simulate: Callable[[], Array] | None
    _origin: ForecastOrigin
    _unobservable_states: Array | None = None

    def _reshape_result(self, rows: Array) -> Array:
        """Convert shape (S * H, D) to the shape of a result, which omits the last axis if D = 1."""
        column_shape = rows.shape[1:] if rows.shape[1] > 1 else ()
        rows = set_rows_missing(rows, ~self._weights.any(axis=1))
        return rows.reshape(self.states.shape[:-1] + column_shape)

    @cached_property
    def _weights(self) -> Floats:
        weights = self.states.reshape(-1, self.states.shape[-1])
        return exclude_states(weights, self._unobservable_states)

    @cached_property
    def _simulations(self) -> Array:
        """Shape (K, S * H, D), for K simulations."""
        assert self._simulate is not None
        return self._simulate()

    @property
    def expected(self) -> Array:
        """Shape (H,) or (H, D): the mean; the mean direction of angles; the mode of symbols."""
        emission = self._emission
        if self._simulate:
            kinds = zip(
                self._simulations.T, emission.vocabularies, emission.circular_mask, strict=True
            )
            columns = [_average_draws(*kind) for kind in kinds]
            return self._reshape_result(
                np.array(columns, object if any(emission.vocabularies) else float).T
            )
        missing = np.full((len(self._weights), emission.n_columns), np.nan)
        return self._reshape_result(emission.impute_values(self._weights, missing))

    @property
    def variance(self) -> Floats:
        """Shape (H,) or (H, D): each column's variance; NaN for symbols and angles."""
        emission, weights = self._emission, self._weights
        if self._simulate:
            is_linear = ~np.logical_or(get_symbol_mask(emission), emission.circular_mask)
            draws = np.where(is_linear, self._simulations, np.nan).astype(np.float64)
            return self._reshape_result(draws.var(axis=0))
        is_possible = weights[:, :, None] > 0  # Another state may have infinite moments.
        means, variances = np.where(is_possible, emission.compute_moments(len(weights)), 0.0)
        with np.errstate(invalid="ignore"):
            deviations = np.where(is_possible, means - np.vecmat(weights, means)[:, None], 0.0)
        return self._reshape_result(np.vecmat(weights, variances + deviations**2))

    @cached_property
    def _future_labels(self) -> Any:
        from ..data.calendar import extend_labels
        from ..data.frame_writer import read_step_labels

        data, interval = self._origin.data, self._origin.interval
        labels = read_step_labels(data)
        return (
            None if labels is None else extend_labels(labels, data, self.states.shape[-2], interval)
        )

    @property
    def times(self) -> Array | None:
        """Shape (H,): the dates or times that continue the data's; None if it has none.

        They follow the data's most frequent spacing, which may be calendar months or weekdays.
        """
        from ..data.calendar import convert_labels

        labels, (_, _, data, interval, _) = self._future_labels, self._origin
        if labels is not None:
            return convert_labels(labels).reshape(self.states.shape[:-1])
        if data.times is None or interval is None:
            return None
        times = data.times[data.last_indices, None] + interval * self._steps
        return np.reshape(times, self.states.shape[:-1])

    @property
    def _steps(self) -> Integers:
        return np.arange(1, self.states.shape[-2] + 1)

    def build_columns(self, level: float) -> Columns:
        """The columns of `to_frame`, for intervals at `level`."""
        compute_critical_value(level)  # Validates `level`.
        (states, names, data, _, is_observable), emission = self._origin, self._emission
        names = names or data.columns or data.source.get_series_names()
        names = names or tuple(get_default_names(emission.n_columns))
        probabilities = self.states.reshape(-1, states.size)
        columns: Columns = {"ahead": np.tile(self._steps, len(data))}
        columns |= build_probability_columns(states, probabilities)
        estimates = {"expected": self.expected}
        if not all(emission.vocabularies):
            estimates["lower"], estimates["upper"] = self.interval(level)
            estimates["variance"] = self.variance
        for index, name in enumerate(names):
            for suffix in ["expected"] if emission.vocabularies[index] else estimates:
                values = estimates[suffix].reshape(len(probabilities), -1)[:, index]
                is_text = bool(emission.vocabularies[index])
                columns[f"{name}_{suffix}"] = (
                    values if is_text or values.dtype != object else values.astype(np.float64)
                )
        symbols = emission.vocabularies[0] or ()
        if (
            0 < len(symbols) <= _MAX_SYMBOL_COUNT
            and len(names) == 1
            and not (is_observable or self._simulate)
        ):
            densities = np.exp(self.log_density(np.array(symbols, object))).reshape(
                -1, len(symbols)
            )
            columns |= {
                f"{names[0]}_p_{each}": p for each, p in zip(symbols, densities.T, strict=True)
            }
        keys: Columns = {}
        if data.is_batch:
            keys[data.schema.sequence or "sequence"] = get_sequence_keys(data).repeat(
                len(self._steps)
            )
        if self._future_labels is not None:
            keys[self._future_labels.name] = self._future_labels
        elif self.times is not None:
            keys["time"] = self.times.ravel()
        return keys | rename_collisions(columns, keys)

    def to_frame(self, level: float = 0.95) -> Any:
        """Return a data frame with a row for each future step, in the library of the data.

        Args:
            level: The coverage of the prediction intervals.

        Returns:
            Any sequence column and `times`; `ahead`; `p_NAME` for each state; and for each column
            of observations, `COLUMN_expected`, `_lower`, `_upper` and `_variance`. A single column
            of up to 64 symbols has `COLUMN_p_SYMBOL` in place of the last three.
        """
        from ..data.frame_writer import build_frame

        return build_frame(self.build_columns(level), self._origin.data.source)

    def log_density(self, values: ArrayLike) -> Floats:
        """Compute the predictive log density, or log probability, of candidate observations.

        Args:
            values: K observations, of shape (K,) or (K, D), or a scalar.

        Returns:
            Shape (H, K).

        Raises:
            ValueError: If the forecast is simulated.
        """
        if self._simulate:
            raise ValueError("an autoregression's forecast is simulated, so it has no log_density")
        candidates, weights = as_steps([values] if np.isscalar(values) else values), self._weights
        if self._emission.designs:  # Each step has its own density.
            repeated = (each.repeat(len(weights), axis=0) for each in candidates[:, None])
            columns = [logsumexp(log(weights) + self._emission.log_density(x)) for x in repeated]
            return np.stack(columns, axis=1).reshape(*self.states.shape[:-1], -1)
        scores = self._emission.log_density(candidates)
        shifts = np.nan_to_num(scores.max(axis=1), neginf=0.0)
        weights = weights.reshape(self.states.shape)
        return np.asarray(log(weights @ np.exp(scores.T - shifts)) + shifts)

    def quantile(self, level: float) -> Floats:
        """Compute each column's least value whose cumulative probability is at least `level`.

        Args:
            level: A probability strictly between 0 and 1.

        Returns:
            Shape (H,) or (H, D). Angles lie within pi of `expected`, and symbols give NaN.
        """
        compute_critical_value(level)  # Validates `level`.
        emission, weights = self._emission, self._weights
        shape, is_circular = (len(weights), emission.n_columns), np.array(emission.circular_mask)
        missing = as_sequences(np.full(shape, np.nan))
        branch_cut = baseline = np.zeros(shape)
        if is_circular.any():  # The branch cut is opposite the mean direction.
            directions = np.where(is_circular, self.expected.reshape(shape), np.pi)
            branch_cut = directions.astype(np.float64) - np.pi
        if self._simulate:
            is_numeric = np.logical_not(get_symbol_mask(emission))
            draws = np.full(self._simulations.shape, np.nan)
            draws[..., is_numeric] = self._simulations[..., is_numeric]
            draws = np.where(is_circular, (draws - branch_cut) % math.tau + branch_cut, draws)
            return self._reshape_result(np.quantile(draws, level, axis=0))
        if is_circular.any():
            cdf = compute_mixture_cdf(emission, weights, missing, branch_cut)
            baseline = np.where(is_circular, cdf, 0.0)
        # Floats are ordered like their bit patterns, so 64 bisections are exact, even for counts.
        low, high = np.full(shape, -_MAX_QUANTILE_BITS), np.full(shape, _MAX_QUANTILE_BITS)
        for _ in range(64):
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            x = _decode_float_bits(middle)
            clipped = np.where(is_circular, x.clip(branch_cut, branch_cut + 2 * np.pi), x)
            cdf = compute_mixture_cdf(emission, weights, missing, clipped) - baseline
            is_above = np.where(np.isnan(cdf), x > 0, cdf >= level)
            low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
        quantiles = np.where(get_symbol_mask(emission), np.nan, _decode_float_bits(high))
        return self._reshape_result(quantiles)

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Compute each column's equal-tailed prediction interval.

        Args:
            level: The coverage probability, strictly between 0 and 1.

        Returns:
            The lower and upper bounds, each of shape (H,) or (H, D).
        """
        compute_critical_value(level)  # Validates `level`.
        return self.quantile(0.5 - level / 2), self.quantile(0.5 + level / 2)

    def __repr__(self) -> str:
        return format_repr(self, {"states": self.states})


def _decode_float_bits(bits: Array) -> Floats:
    """The floats with the sign of `bits` and the bit pattern of its magnitude."""
    return np.asarray(np.sign(bits) * np.abs(bits).view(np.float64))


def _average_draws(draws: Array, symbols: object, is_circular: bool) -> Array:
    """The mode, mean direction or mean of each row."""
    if symbols:
        return np.array([Counter(row).most_common(1)[0][0] for row in draws.tolist()], object)
    draws = draws.astype(np.float64)
    return np.asarray(
        np.angle(np.exp(1j * draws).mean(axis=1)) if is_circular else draws.mean(axis=1)
    )
