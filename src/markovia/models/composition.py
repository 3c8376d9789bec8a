"""Composition of HMMs. A result has sparse transitions, so its cost is linear in its edge count."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..chains.classes import get_nonzero_edges
from ..core.arrays import Floats, Integers, build_slices
from ..core.domains import PROBABILITY
from ..core.validation import (
    validate_non_negative,
    validate_non_negative_array,
    validate_shape,
    validate_sums,
)
from ..emissions.base import Emission
from ..emissions.stacked import Stacked
from ..emissions.tied import Tied
from ..transitions.validation import Matrix, validate_start
from .hmm import HMM

type Models = Mapping[Hashable, HMM] | Sequence[HMM]
type Edges = tuple[Integers, Integers, Floats]  #: Sources, targets and probabilities.


def _build_matrix(state_count: int, *edge_sets: Edges) -> Matrix:
    """A sparse matrix, in which the probabilities of parallel edges add."""
    from scipy.sparse import csr_array

    sources, targets, values = map(np.concatenate, zip(*edge_sets, strict=True))
    return csr_array((values, (sources, targets)), shape=(state_count, state_count))


def _connect_states(end: Floats, start: Floats, source_offset: int = 0) -> Edges:
    """An edge from each state with nonzero `end` to each state with nonzero `start`."""
    sources, targets = np.flatnonzero(end), np.flatnonzero(start)
    values = np.outer(end[sources], start[targets]).ravel()
    return sources.repeat(len(targets)) + source_offset, np.tile(targets, len(sources)), values


def _flatten_emission(emission: Emission) -> tuple[list[Emission], Integers]:
    """The emissions inside any `Tied` and `Stacked`, and each state's row when they are stacked."""
    if isinstance(emission, Tied):
        leaves, rows = _flatten_emission(emission.emission)
        return leaves, rows[emission.groups]
    leaves = list(emission.parts) if isinstance(emission, Stacked) else [emission]
    return leaves, np.arange(emission.n_states)


def _tie_emissions(emissions: Iterable[Emission]) -> Tied:
    """Concatenate the states of `emissions`. An object that occurs twice is stored once."""
    parts: list[Emission] = []
    rows_by_id: dict[int, Integers] = {}
    groups = []
    for leaves, local_rows in map(_flatten_emission, emissions):
        for leaf in leaves:
            if id(leaf) not in rows_by_id:
                offset = sum(part.n_states for part in parts)
                rows_by_id[id(leaf)] = offset + np.arange(leaf.n_states)
                parts.append(leaf)
        groups.append(np.concatenate([rows_by_id[id(leaf)] for leaf in leaves])[local_rows])
    return Tied(Stacked(parts), np.concatenate(groups))


def _validate_composable(model: HMM) -> None:
    model.require_markov("composition")
    if model.designs:
        raise ValueError(f"cannot compose a model that has a formula, {model.designs[0].formula!r}")


class _ModelUnion:
    """The disjoint union of the states of several models. Each has one of `slices`."""

    def __init__(self, models: Models) -> None:
        self.by_key = dict(models if isinstance(models, Mapping) else enumerate(models))
        self.models = list(self.by_key.values())
        if not self.models or not all(isinstance(model, HMM) for model in self.models):
            raise ValueError("models must be a non-empty list or dictionary of HMMs")
        for key, model in self.by_key.items():
            if model.columns != self.models[0].columns:
                raise ValueError(f"model {key!r} must have the first model's columns, in its order")
            _validate_composable(model)
        self.slices = build_slices([model.n_states for model in self.models])

    def concatenate_starts(self, weights: Floats) -> Floats:
        pairs = zip(self.models, weights, strict=True)
        return np.concatenate([model.start * weight for model, weight in pairs])

    def concatenate_ends(self) -> Floats:
        ends = []
        for key, model in self.by_key.items():
            if model.end is None:
                raise ValueError(f"model {key!r} has no end probabilities, which are required")
            ends.append(model.end)
        return np.concatenate(ends)

    def build_model(self, start: Floats, end: Floats | None, *connections: Edges) -> HMM:
        """An HMM with the edges of each model, and the `connections` between them."""
        edges = []
        for model, states in zip(self.models, self.slices, strict=True):
            sources, targets, values = get_nonzero_edges(model.table)
            edges.append((sources + states.start, targets + states.start, values))
        transitions = _build_matrix(len(start), *edges, *connections)
        emission = _tie_emissions(model.emission for model in self.models)
        names = [f"{key}.{state}" for key, model in self.by_key.items() for state in model.states]
        schema = self.models[0].schema._asdict()
        return HMM(start, transitions, emission, end=end, states=names, **schema)


def in_sequence(models: Models, *, skips: ArrayLike | None = None) -> HMM:
    """Concatenate models, so that each starts when the previous one ends.

    Args:
        models: M HMMs with end probabilities and one emission family, as a list or by name. An
            emission object that occurs twice is scored and trained once.
        skips: Shape (M,): the probability that each model is skipped. The result is conditioned
            on not skipping all of them.

    Returns:
        An HMM in which state s of model m is named "m.s".
    """
    union = _ModelUnion(models)
    count = len(union.models)
    skips = np.zeros(count) if skips is None else PROBABILITY.validate_values(skips, "skips", 1)
    validate_shape(skips.shape, (count,), "skips", "the models")
    if skips.min() == 1:
        raise ValueError("skips is 1 for every model, but at least one entry must be less")
    starts, ends = union.concatenate_starts(1 - skips), union.concatenate_ends()
    # For the suffix of models visited so far: the probability of entering it at each state, and
    # that of skipping all of it.
    suffix_start, suffix_skip, connections = np.zeros(len(starts)), 1.0, []
    for states, skip in zip(union.slices[::-1], skips[::-1], strict=True):
        connections.append(_connect_states(ends[states], suffix_start, states.start))
        ends[states] *= suffix_skip
        suffix_start, suffix_skip = suffix_start * skip, suffix_skip * skip
        suffix_start[states] = starts[states]
    return union.build_model(suffix_start / suffix_start.sum(), ends, *connections)


def in_parallel(models: Models, *, priors: ArrayLike | None = None) -> HMM:
    """Build a mixture of models, in which one of them generates the whole sequence.

    Args:
        models: M HMMs with one emission family, as a list or by name. Either all or none have end
            probabilities. An emission object that occurs twice is scored and trained once.
        priors: Shape (M,): the probability of each model. The default is uniform.

    Returns:
        An HMM in which state s of model m is named "m.s".
    """
    union = _ModelUnion(models)
    weights = validate_start(priors, len(union.models), "the models", "priors")
    end = None if all(model.end is None for model in union.models) else union.concatenate_ends()
    return union.build_model(union.concatenate_starts(weights), end)


def in_loop(model: HMM, *, again: float = 0.5) -> HMM:
    """Repeat a model a geometrically distributed number of times.

    Args:
        model: An HMM with end probabilities.
        again: The probability of restarting whenever `model` ends, below 1.

    Returns:
        An HMM with the same states.
    """
    if validate_non_negative(again, "again") >= 1:
        raise ValueError(f"again must be less than 1, not {again!r}")
    _validate_composable(model)
    if model.end is None:
        raise ValueError("model has no end probabilities, which are required")
    restarts = _connect_states(model.end * again, model.start)
    transitions = _build_matrix(model.n_states, get_nonzero_edges(model.table), restarts)
    return model.changed(transitions=transitions, end=model.end * (1 - again))


def second_order(model: HMM, transitions: ArrayLike) -> HMM:
    """Expand a second-order HMM to a first-order HMM over the reachable pairs of states.

    Args:
        model: Supplies N states, their emission, and the start, end and first transition.
        transitions: Shape (N, N, N), used from the third step on. Entry (h, i, j) is
            P(j given h then i).

    Returns:
        An HMM whose states are pairs, named "h>i", and initial states, named ">i". Its
        `emission.groups` holds the index i of each.
    """
    _validate_composable(model)
    count, tensor = model.n_states, validate_non_negative_array(transitions, "transitions", 3)
    validate_shape(tensor.shape, (count,) * 3, "transitions", "the model")
    tensor = np.concatenate([tensor, model.table.matrix[None]])  # h = N precedes the first step.
    reachable, frontier = np.zeros((2, count + 1, count), bool)
    frontier[count] = model.start > 0
    while frontier.any():  # Breadth-first search over pairs.
        reachable |= frontier
        previous, current = np.nonzero(frontier)
        pairs, successors = np.nonzero(tensor[previous, current])
        frontier[current[pairs], successors] = True
        frontier &= ~reachable
    previous, current = np.nonzero(reachable)
    rows, end = tensor[previous, current], None if model.end is None else model.end[current]
    sums = np.ones(reachable.shape)
    sums[reachable] = rows.sum(axis=1) + (0 if end is None else end)
    validate_sums(sums, tensor, "transitions" if end is None else "transitions plus end")
    pair_indices = np.cumsum(reachable).reshape(reachable.shape) - 1
    pairs, successors = np.nonzero(rows)
    targets = pair_indices[current[pairs], successors]
    matrix = _build_matrix(len(rows), (pairs, targets, rows[pairs, successors]))
    names = [*model.states, ""]
    states = [f"{names[h]}>{names[i]}" for h, i in zip(previous, current, strict=True)]
    start = np.where(previous == count, model.start[current], 0.0)
    emission = Tied(model.emission, current)
    return HMM(start, matrix, emission, end=end, states=states, **model.schema._asdict())
