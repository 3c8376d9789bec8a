"""Estimation of a continuous-time chain whose jumps are all observed."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from ...backends.symbols import SymbolObservations
from ...core.arrays import Array, Floats, Integers
from ...core.errors import format_parameter
from ...data.sequences import Observations, Sequences, as_sequences
from ...models.continuous import ContinuousChain, compute_holding_times
from ..priors import smooth_start_counts
from .counting import MAX_DENSE_STATE_COUNT, build_matrix, build_vocabulary, count_keys
from .result import ChainFit

_MAX_LOST_EXPOSURE = 0.01  # As a fraction of a state's exposure.


def fit_jumps(
    times: Observations,
    states: Observations,
    *,
    until: ArrayLike | None = None,
    names: Iterable[Hashable] | None = None,
    allow_repeats: bool = False,
) -> ChainFit[ContinuousChain]:
    """Estimate a `ContinuousChain` from complete histories: each rate is jumps over exposure time.

    For states that were seen only at visits, use `fit_panel`.

    Args:
        times: Shape (T,): the time of each record, non-decreasing within a sequence.
        states: The state name of each record, which holds until the next record: one sequence, or
            S `Sequences`.
        until: The end of observation, as a number or with shape (S,). It is required if several
            histories end at a jump and the rates depend on the time after it. Otherwise, the
            default is each last record's time. A last record may repeat the state to mark it.
        names: The state names, in order. The default is the values of `states`, sorted or in the
            order of an ordered categorical.
        allow_repeats: Confirms that every jump is recorded, although records repeat a state as
            visits would.

    Returns:
        The fit, with the jump `counts` and each state's `exposure`. Start counts that include a
        zero are smoothed.

    Raises:
        ValueError: If a state is missing, times decrease, a state has jumps but no exposure, or
            `until` or `allow_repeats` is required.
    """
    sequences = as_sequences(states)
    vocabulary = build_vocabulary(sequences, names)
    codes = SymbolObservations(sequences, vocabulary, "state").compute_complete_codes()
    path, size = codes.astype(np.int64), vocabulary.size
    holding_times = compute_holding_times(sequences, times, until)
    exposure = np.bincount(path, holding_times, size).astype(np.float64)
    is_repeat = (path == np.roll(path, 1)) & ~sequences.first_step_mask
    is_jump = ~(is_repeat | sequences.first_step_mask)[1:]
    is_inside = np.roll(~sequences.first_step_mask, -1) | (holding_times > 0)
    for step in np.flatnonzero(is_repeat & is_inside & (not allow_repeats))[:1].tolist():
        raise ValueError(
            f"the record at {sequences.format_step(step)} repeats a state, as a visit would: "
            "use fit_panel or, if every jump is recorded, allow_repeats=True"
        )
    jumps = count_keys((path[:-1] * size + path[1:])[is_jump])
    sources, sparse = jumps.keys // size, size > MAX_DENSE_STATE_COUNT
    for state in sources[exposure[sources] == 0][:1]:
        raise ValueError(f"state {vocabulary.symbols[state]!r} has a jump, but its total time is 0")
    counts = build_matrix(jumps.counts, jumps.keys, (size, size), sparse)
    rates = build_matrix(jumps.counts / exposure[sources], jumps.keys, (size, size), sparse)
    starts = np.bincount(path[sequences.offsets], minlength=size).astype(np.float64)
    start = smooth_start_counts(starts)
    model = ContinuousChain(rates, start=start / start.sum(), states=vocabulary.symbols)
    if until is None:
        _validate_ends(
            sequences,
            sequences.align_steps(times, "times").values,
            is_repeat,
            model,
            exposure,
            path,
        )
    never_left = tuple(vocabulary.decode_codes(np.flatnonzero(model.exit_rates == 0)).tolist())
    observation_count = float(is_jump.sum() + len(sequences))
    return ChainFit(
        model, counts, starts, size * size - 1, observation_count, never_left, exposure
    ).with_labels(sequences)


def _validate_ends(
    data: Sequences,
    times: Floats,
    is_repeat: Array,
    model: ContinuousChain,
    exposure: Floats,
    path: Integers,
) -> None:
    """Refuse histories that end at a jump, if the time after it could change a rate.

    That time is taken as the longer of a mean stay, and the time to the latest record. One history
    alone loses at most one stay, which is within the sampling error.
    """
    steps = data.last_indices[~is_repeat[data.last_indices]]
    steps = steps[model.exit_rates[path[steps]] > 0]
    remainders = np.maximum(times.max() - times[steps], model.expected_stays()[path[steps]])
    lost_exposure = np.bincount(path[steps], remainders, len(exposure))
    is_affected = lost_exposure > _MAX_LOST_EXPOSURE * exposure
    for state in np.flatnonzero(is_affected & (len(data) > 1))[:1]:
        count, name = np.count_nonzero(path[steps] == state), model.states[state]
        raise ValueError(
            f"{count:,} sequence(s) end on entering state {name!r}, so its rates depend on "
            "how long they were observed after that: "
            f"give the end of observation as {format_parameter('until')}"
        )
