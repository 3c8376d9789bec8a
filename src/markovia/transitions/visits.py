"""The intervals between observations in continuous time, and the exact entries that end some."""

from dataclasses import dataclass

import numpy as np

from ..backends.interface import LikelihoodSource, StateMask
from ..backends.selection import get_backend
from ..core.arrays import Array, Floats, Integers
from ..data.formulas import Design
from ..data.sequences import Sequences
from .expansion import validate_varying_size


@dataclass(eq=False)
class Visits:
    """The K distinct intervals of T steps. A first step has an interval of 0.

    Attributes:
        indices: Shape (T,): the interval into each step.
        intervals: Shape (K,): their lengths.
        features: Shape (K, P): the whitened design row at the start of each.
        is_entry: Shape (K,): whether the interval ends at the moment of a jump.
        mask: The states that are allowed at each step.
    """

    indices: Integers
    intervals: Floats
    features: Floats
    is_entry: Array
    mask: StateMask | None = None

    @classmethod
    def from_sequences(
        cls, data: Sequences, state_count: int, design: Design | None, is_exact: Array | None = None
    ) -> Visits:
        """`is_exact` marks the steps that are known to be in an exact state."""
        keys = np.zeros((2 + (len(design.names) if design else 1), data.shape[0]))
        keys[0, 1:], keys[2] = np.diff(get_times(data)), 1.0
        if is_exact is not None:
            keys[1, 1:] = is_exact[1:] & ~is_exact[:-1]
        if design:
            keys[2:, 1:] = design.build_matrix(data, get_interval_starts(data))[:-1].T
        keys[:, data.offsets] = 0.0
        order = np.arange(data.shape[0])
        if keys.any():
            order = np.lexsort(keys[np.ptp(keys, axis=1) > 0][::-1])
        keys = keys.take(order, axis=1)
        is_new = np.append(True, (keys[:, 1:] != keys[:, :-1]).any(axis=0))
        indices = np.empty(data.shape[0], np.int64)
        indices[order], keys = np.cumsum(is_new) - 1, keys.compress(is_new, axis=1)
        validate_varying_size(keys.shape[1], state_count**2)
        return cls(indices, keys[0], keys[2:].T.copy(), keys[1] > 0)


def get_times(data: Sequences) -> Floats:
    if data.times is None:
        raise ValueError(
            "a model in continuous time requires data with times: "
            "use Sequences(values, lengths, times=...) or Sequences.from_frame(..., time=...)"
        )
    return data.times


def get_interval_starts(data: Sequences) -> Array:
    """The mask of the steps whose covariates apply until a next step."""
    return ~np.roll(data.first_step_mask, -1)


def get_visits(source: LikelihoodSource, design: Design | None, exact_states: Array) -> Visits:
    """The visits of `source`, cached with its observations. `exact_states` is a mask of shape (N,).

    An exact state is not hidden. A step is in one if its label or its observation excludes all the
    other states. Any other observed step is not, unless its label names one.
    """
    cache, key = source.observations.cache, (Visits, id(design), exact_states.tobytes())
    if key not in cache:
        is_exact, mask = None, source.mask
        if exact_states.any():
            scores = get_backend().compute_scores(source)
            is_exact = (scores.compress(~exact_states, axis=1) == -np.inf).all(axis=1)
            is_hidden = ~is_exact & ~source.observations.find_missing()
            mask = _exclude_states(source, exact_states, is_hidden)
        visits = Visits.from_sequences(source.sequences, len(exact_states), design, is_exact)
        visits.mask, cache[key] = mask, (visits, design)  # The reference keeps the id unique.
    result: Visits = cache[key][0]
    return result


def _exclude_states(source: LikelihoodSource, states: Array, is_selected: Array) -> StateMask:
    """The mask of `source`, without `states` at the selected steps that have no label."""
    if (mask := source.mask) is None:
        table = np.array([np.ones(len(states)), ~states])
        return StateMask(table, is_selected.astype(np.int64), np.broadcast_to(-1, len(is_selected)))
    if np.asarray(source.sequences.labels).ndim == 2:  # Each row lists its allowed states.
        return mask
    rows = np.where(is_selected & mask.table.all(axis=1)[mask.rows], len(mask.table), mask.rows)
    return StateMask(np.vstack([mask.table, ~states]), rows, mask.states)
