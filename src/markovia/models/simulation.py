"""Simulating a model with covariates, which may include its own earlier observations."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..backends.table import TransitionTable
from ..core.arrays import (
    Array,
    Floats,
    Integers,
    as_matrix,
    concatenate_ranges,
)
from ..data.covariates import CovariateData
from ..data.sequences import Sequences
from ..emissions.base import Emission
from ..transitions.validation import validate_lengths
from .covariates import (
    count_covariate_lags,
    find_feedback_columns,
    read_covariates,
    wrap_covariates,
)
from .interface import HiddenModel


class Simulation(NamedTuple):
    """The results for R simulated steps."""

    states: Integers
    values: Array
    probabilities: Floats  #: Shape (R, N): their mean over simulations is each state's probability.


def bind_rows(
    model: HiddenModel, data: Sequences, rows: Integers, is_continued: bool
) -> tuple[TransitionTable, Emission]:
    """The transitions into the steps `rows` of `data`, and their emission.

    Unless `is_continued`, a sequence of `data` is a whole one, whose first steps may lack lags.
    """
    emission, features = bind_emission_rows(model, data, rows, is_continued), {}
    required = np.bincount(rows, minlength=data.shape[0]) > 0
    if effects := model.transition_model.effects.get("transitions"):
        required = required if is_continued else required & ~data.first_step_mask
        features["transitions"] = effects.design.build_matrix(data, required)[rows]
    return model.transition_model.bind_features(features), emission


def bind_emission_rows(
    model: HiddenModel, data: Sequences, rows: Integers, is_continued: bool
) -> Emission:
    """The emission of `bind_rows`, after checking that those rows have its covariates."""
    required = np.bincount(rows, minlength=data.shape[0]) > 0
    for design in model.emission.designs:
        design.build_matrix(
            data, required if is_continued else required & ~design.find_lagged_gaps(data)
        )
    return model.emission.bind_covariates(data, rows)


def sample_with_covariates(
    model: HiddenModel,
    length: int | Iterable[int] | None,
    covariates: CovariateData | Sequences | None,
    rng: np.random.Generator,
    add_times: Callable[[Sequences], Sequences] | None = None,
) -> tuple[Integers, Sequences]:
    """The state indices, in step order, and the observations of `HMM.sample`."""
    feedback = find_feedback_columns(model)
    names = [name for name in model.covariate_names if name not in feedback]
    if covariates is None and (names or length is None):
        raise ValueError(f"sample requires {f'covariates, with {names}' if names else 'length'}")
    lengths = None if length is None else validate_lengths(length)
    step_count = 1 if lengths is None else int(lengths.sum())
    data = read_covariates(model, {} if covariates is None else covariates, step_count)
    if lengths is not None:
        if step_count != data.shape[0] or not (
            len(data) == 1 or np.array_equal(lengths, data.lengths)
        ):
            raise ValueError(f"length is {length}, but the covariates have lengths {data.lengths}")
        keys = data.keys if len(data) == len(lengths) else None
        data = data._replace_fields(
            lengths=lengths, keys=keys, is_batch=isinstance(length, Iterable)
        )
    data = data.select_covariates(names).with_values(np.zeros(data.shape[0], np.int8))
    data = add_times(data) if add_times else data
    if feedback:
        validate_feedback(model)
        start = model.transition_model.effects.get("start")
        features = (
            {"start": start.design.build_matrix(data, data.first_step_mask)[data.offsets]}
            if start
            else {}
        )
        log_starts = model.transition_model.bind_features(features).compute_log_starts(
            np.arange(len(data))
        )
        states, values, _ = simulate_feedback(model, data, data.lengths, np.exp(log_starts), rng)
    else:
        paths = model.transition_model.sample_steps(data, rng)
        emission = bind_emission_rows(model, data, np.arange(data.shape[0]), False)
        states, values = paths.values, emission.sample_sequences(paths, rng)
    return states, data.with_values(values, model.schema.columns)


def simulate_feedback(
    model: HiddenModel, data: Sequences, counts: Integers, initial: Floats, rng: np.random.Generator
) -> Simulation:
    """Simulate the last `counts` steps of each sequence, one step of all of them at a time.

    Args:
        data: Has the covariates. The observations among them are read only before those steps.
        initial: Shape (S, N): the distribution of each first simulated state.
    """
    feedback, lag_count = find_feedback_columns(model), count_covariate_lags(model)
    effects = model.transition_model.effects.get("transitions")
    is_coupled = effects is not None and not feedback.keys().isdisjoint(effects.design.variables)
    columns = {name: data.covariates[name] for name in data.covariates}
    for name, index in feedback.items():
        dtype = object if model.emission.vocabularies[index] else np.float64
        columns[name] = np.array(columns.get(name, np.full(data.shape[0], np.nan)), dtype)
    first_rows, offsets = data.last_indices + 1 - counts, np.cumsum(counts) - counts
    probabilities = np.empty((counts.sum(), initial.shape[1]))
    states, blocks = np.empty(len(probabilities), np.int32), []
    for step in range(counts.max()):
        active = np.flatnonzero(counts > step)
        rows, targets = first_rows[active] + step, offsets[active] + step
        lengths = np.minimum(rows - data.offsets[active], max(lag_count, 1)) + 1
        sources = concatenate_ranges(rows + 1 - lengths, lengths)
        window = wrap_covariates({name: each[sources] for name, each in columns.items()}, lengths)
        window = window._replace_fields(locate=partial(_format_source, data, sources))
        table, emission = bind_rows(model, window, window.last_indices, False)
        weights = probabilities[targets] = initial[active]
        if step:
            indices = np.arange(len(active))
            matrices = np.exp(table.compute_step_log_matrices(indices))
            weights = matrices[indices, states[targets - 1]]
            # Transitions that read no observation are the same in each simulation, and exact.
            probabilities[targets] = (
                weights if is_coupled else np.vecmat(probabilities[targets - 1], matrices)
            )
        cumulative = np.cumsum(weights, axis=1)
        thresholds = rng.random((len(active), 1)) * cumulative[:, -1:]
        states[targets] = (cumulative <= thresholds).sum(axis=1)
        blocks.append((targets, emission.sample(states[targets], rng)))
        for name, index in feedback.items():
            columns[name][rows] = as_matrix(blocks[-1][1])[:, index]
    all_targets, values = map(np.concatenate, zip(*blocks, strict=True))
    return Simulation(states, values[np.argsort(all_targets)], probabilities)


def _format_source(data: Sequences, sources: Integers, row: int) -> str:
    return data.format_location(int(sources[row]))


def validate_feedback(model: HiddenModel) -> None:
    """Check that `simulate_feedback` applies to `model`."""
    if model.variant:
        raise ValueError(
            f"cannot simulate a model with {model.variant} whose observations are also covariates"
        )
    for name in find_feedback_columns(model):
        if any(name in design.unlagged_variables for design in model.designs):
            raise ValueError(
                f"cannot simulate {name!r}, because a formula reads it at the same step"
            )
    if model.emission.lag_count:
        raise ValueError(
            "cannot simulate an Autoregressive emission whose observations are also covariates: "
            "use Regression, with lag terms"
        )
    if model.transition_model.table.final is not None:
        raise ValueError("cannot simulate lagged observations with end probabilities")
