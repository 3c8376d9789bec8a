"""The running statistics of online EM: their first value, weighted sums, and saved form."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...backends.interface import WeightedPath
from ...backends.selection import get_backend
from ...backends.statistics import (
    Histogram,
    Statistics,
    StatisticsTuple,
    SufficientStatistics,
    TransitionCounts,
    merge_statistics,
    scale_statistics,
)
from ...core.arrays import Floats
from ...core.validation import validate_shape
from ...emissions.multinomial import Multinomial
from ...models.hmm import HMM

_SIMULATED_VALUE_COUNTS = 20_000, 1_000_000  # The range.
_SIMULATION_FACTOR = 10  # Over the weight, so that its noise is well below the model's own.
_RANDOM_STATE_FRACTION = 0.02  # So that every state occurs.


def simulate_statistics(model: HMM, weight: float) -> SufficientStatistics:
    """The statistics of `weight` steps for which `model` is the estimate, for any family."""
    rng, table, emission = np.random.default_rng(0), model.table, model.emission
    if isinstance(emission, Multinomial) and emission.trials is None:  # It could not be sampled.
        emission = emission.changed(trials=1)
    low, high = _SIMULATED_VALUE_COUNTS
    step_count = int(max(min(_SIMULATION_FACTOR * weight, high / emission.n_columns), low))
    paths = model.transition_model.sample_paths(step_count, rng)
    is_random = rng.random(step_count) < _RANDOM_STATE_FRACTION
    path = np.where(is_random, rng.integers(model.n_states, size=step_count), paths.values)
    data = paths.with_values(emission.sample_sequences(paths.with_values(path), rng))
    statistics = get_backend().compute_statistics(model.bind_observations(data), WeightedPath(path))
    occupancy = np.bincount(path, minlength=model.n_states) * (weight / step_count)
    sources = np.arange(model.n_states)[:, None] if table.pattern is None else table.pattern[0]
    ends = occupancy * (0.0 if table.final is None else table.final)
    counts = TransitionCounts(table.initial, ends, occupancy[sources] * table.weights)
    try:
        return SufficientStatistics(0.0, counts, scale_statistics(statistics, weight / step_count))
    except TypeError:
        family = type(emission).__name__
        raise ValueError(
            f"online EM needs statistics that support `* factor`, unlike those of {family}"
        ) from None


def blend_statistics(
    old: SufficientStatistics, new: SufficientStatistics, old_factor: float, new_factor: float
) -> SufficientStatistics:
    """The weighted sum. If `new` has no sequence start, the old start counts do not decay."""
    first, second = old.transitions, new.transitions
    starts = first.starts
    if second.starts.any():
        starts = old_factor * starts + new_factor * second.starts
    ends = old_factor * first.ends + new_factor * second.ends
    edges = old_factor * first.edges + new_factor * second.edges
    parts = scale_statistics(old.emission, old_factor), scale_statistics(new.emission, new_factor)
    return SufficientStatistics(
        0.0, TransitionCounts(starts, ends, edges), merge_statistics(*parts)
    )


def _map_arrays(statistics: Statistics, function: Callable[[Floats, bool], Floats]) -> Statistics:
    """Apply `function` to each array, and to whether its length depends on the data."""
    if statistics is None:
        return None
    if isinstance(statistics, StatisticsTuple):
        return StatisticsTuple([_map_arrays(each, function) for each in statistics])
    if isinstance(statistics, Histogram):
        return Histogram(function(statistics.counts, True), function(statistics.weights, True))
    if dataclasses.is_dataclass(statistics) and not isinstance(statistics, type):
        fields = {name: _map_arrays(each, function) for name, each in vars(statistics).items()}
        return dataclasses.replace(statistics, **fields)
    return function(np.asarray(statistics, np.float64), False)


def export_statistics(statistics: SufficientStatistics) -> list[Floats]:
    """The arrays of `statistics`, in a fixed order."""
    arrays: list[Floats] = []

    def collect_array(values: Floats, _: bool) -> Floats:
        arrays.append(values)
        return values

    _map_arrays(statistics, collect_array)
    return arrays


def restore_statistics(
    template: SufficientStatistics, arrays: Sequence[Any]
) -> SufficientStatistics:
    """The inverse of `export_statistics`, for statistics with the structure of `template`."""
    if len(arrays) != (count := len(export_statistics(template))):
        raise ValueError(f"there are {len(arrays)} arrays of statistics, not {count}")
    remaining = iter(arrays)

    def read_array(expected: Floats, has_free_length: bool) -> Floats:
        values = np.array(next(remaining), np.float64)
        shape = (len(values), *expected.shape[1:]) if has_free_length else expected.shape
        validate_shape(values.shape, shape, "an array of statistics", "the model")
        if not np.isfinite(values).all():
            raise ValueError("the statistics must be finite")
        return values

    restored: SufficientStatistics = _map_arrays(template, read_array)
    return restored
