"""Sampling paths of states, from the chain alone or from the posterior."""

import functools

import numpy as np

from ..backends.densities import TableDensity
from ..backends.interface import LikelihoodSource, Recursion, StateMask
from ..backends.routines.sampling import (
    AliasTable,
    build_alias_table,
    sample_backward,
    sample_chain,
    sample_chain_until_end,
)
from ..backends.selection import get_backend
from ..backends.symbols import SymbolObservations
from ..backends.table import EdgeSlots, TransitionTable
from ..core.arrays import Floats, Integers, make_read_only
from ..core.errors import ImpossibleSequenceError, format_parameter
from ..data.sequences import Sequences
from ..data.vocabulary import Vocabulary

MAX_SAMPLE_LENGTH = 1_000_000_000
MAX_UNTERMINATED_LENGTH = 100_000_000
_INTERLEAVED_PATH_COUNT = 8


def create_uniform_source(
    sequences: Sequences, state_count: int, mask: StateMask | None = None
) -> LikelihoodSource:
    """A source that scores 0 in each state that `mask` allows, for every step of `sequences`."""
    zeros = sequences.with_values(make_read_only(np.zeros(len(sequences.values), np.int32)))
    observations = SymbolObservations(zeros, Vocabulary((0,)))
    return LikelihoodSource(TableDensity(np.ones((state_count, 1))), observations, mask)


def get_alias_table(table: TransitionTable) -> AliasTable:
    """A row of successors for each state, with -1 for the end, and then a row of initial states."""
    if "aliases" not in table.cache:
        count, states = table.state_count, np.arange(table.state_count)
        if table.pattern is None:
            weights = np.vstack([table.weights, table.initial])
            if table.final is not None:
                weights = np.column_stack([weights, np.append(table.final, 0.0)])
            offsets = np.arange(count + 2) * weights.shape[1]
            targets = np.tile(np.append(states, -1)[: weights.shape[1]], count + 1)
        else:
            parts = [table.edges, (np.full(count, count), states, table.initial)]
            if table.final is not None:
                parts.append((states, np.full(count, -1), table.final))
            sources, targets, weights = map(np.concatenate, zip(*parts, strict=True))
            order = np.argsort(sources, kind="stable")
            offsets = np.searchsorted(sources[order], np.arange(count + 2))
            targets, weights = targets[order], weights[order]
        table.cache["aliases"] = build_alias_table(offsets, weights, targets)
    aliases: AliasTable = table.cache["aliases"]
    return aliases


def sample_paths(table: TransitionTable, lengths: Integers, rng: np.random.Generator) -> Sequences:
    """A path for each of `lengths`. With final weights, it is conditioned on ending there."""
    path = np.empty(lengths.sum(), np.int32)
    paths = Sequences(path, lengths)
    if table.final is None and not (table.is_varying or table.start_logits):
        aliases = get_alias_table(table)
        sample_chain(aliases, table.state_count, lengths.copy(), rng.random(len(path)), path)
        return paths
    try:
        source = create_uniform_source(paths, table.state_count)
        return paths.with_values(sample_posterior_paths(table, source, 1, rng)[0])
    except ImpossibleSequenceError as error:
        name, length = format_parameter("length"), lengths[error.sequence]
        raise ValueError(f"{name} is {length}, but this model cannot end at that step") from None


def sample_terminated_path(table: TransitionTable, rng: np.random.Generator) -> Integers:
    """One path, which continues until the final weights end it."""
    aliases, parts, state, size = get_alias_table(table), [], table.state_count, 64
    while size < MAX_UNTERMINATED_LENGTH:
        path = np.empty(size, np.int32)
        length = sample_chain_until_end(aliases, state, rng.random(size), path)
        parts.append(path[:length])
        if length < size:
            return np.concatenate(parts)
        state, size = int(path[-1]), 2 * size
    raise ValueError(
        f"the chain had not ended after {MAX_UNTERMINATED_LENGTH:,} steps: "
        f"specify {format_parameter('length')}"
    )


def sample_posterior_paths(
    table: TransitionTable, source: LikelihoodSource, count: int, rng: np.random.Generator
) -> Integers:
    """Paths of shape (count, T) from P(Q given O), by forward filtering and backward sampling."""
    backend, step_count = get_backend(), len(source.sequences.values)
    is_last = np.zeros(step_count, bool)
    is_last[source.sequences.last_indices] = True
    paths, scratch = np.empty((count, step_count), np.int32), np.empty(table.state_count)

    @functools.cache
    def compute_alphas(is_log: bool) -> Floats:
        if is_log:
            return backend.compute_log_messages(table, source, Recursion.FORWARD).rows
        return backend.run_filter(table, source)

    def sample_range(
        rows: slice, edges: EdgeSlots, uniforms: Floats, batch: Integers, is_log: bool
    ) -> bool:
        log_weights, offsets, sources = edges
        weights, final = (
            np.array(x) if is_log else np.exp(x) for x in (log_weights, table.log_final)
        )
        inputs = (weights, offsets, sources), final, compute_alphas(is_log)[rows], is_log
        return sample_backward(*inputs, is_last[rows], uniforms, scratch, batch, rows.start)

    needs_logs = table.final is not None  # The filter would not report a sequence that cannot end.
    for rows in reversed(table.split_steps(step_count)):
        edges = table.get_incoming_edges(slice(rows.start + 1, min(rows.stop + 1, step_count)))
        for start in range(0, count, _INTERLEAVED_PATH_COUNT):
            batch = paths[start : start + _INTERLEAVED_PATH_COUNT]
            uniforms = rng.random((len(batch), rows.stop - rows.start))
            if needs_logs or not sample_range(rows, edges, uniforms, batch, False):
                needs_logs = True
                sample_range(rows, edges, uniforms, batch, True)
    return paths
