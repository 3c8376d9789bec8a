"""Expectations under the posterior, beyond the probability of each state."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..backends import tuning
from ..backends.interface import LikelihoodSource, Recursion
from ..backends.selection import get_backend
from ..backends.table import TransitionTable
from ..core.arrays import Floats, Integers, log, sum_weighted_logs


def _iterate_pairs(
    table: TransitionTable, source: LikelihoodSource, gammas: Floats, blocks: Iterable[Integers]
) -> Iterator[Floats]:
    """For each block of steps, P(state i at the step before and j at the step)."""
    alphas = get_backend().compute_log_messages(table, source, Recursion.FORWARD).rows
    for steps in blocks:
        # P(i at t - 1 given j at t) depends only on the past. Gamma at t accounts for the future.
        pairs = alphas[steps - 1, :, None] + table.compute_step_log_matrices(steps)
        pairs -= np.nan_to_num(pairs.max(axis=1, keepdims=True), neginf=0.0)
        np.exp(pairs, out=pairs)
        pairs *= gammas[steps, None, :] / np.maximum(pairs.sum(axis=1, keepdims=True), 1)
        yield pairs


def compute_pair_posteriors(table: TransitionTable, source: LikelihoodSource) -> Floats:
    """Xi: P(state i at t and j at t + 1), of shape (N, N), for each step but a sequence's last."""
    gammas = get_backend(source.sequences).run_forward_backward(table, source)[0]
    steps = np.flatnonzero(~source.sequences.first_step_mask)
    return next(_iterate_pairs(table, source, gammas, [steps]))


def _sum_expected_steps(
    table: TransitionTable,
    source: LikelihoodSource,
    candidate_table: TransitionTable,
    candidate_source: LikelihoodSource,
) -> float:
    """`compute_expected_log_joint`, where total counts do not suffice because weights vary."""
    data, gammas = source.sequences, get_backend().run_forward_backward(table, source)[0]
    total = sum_weighted_logs(gammas, get_backend().compute_scores(candidate_source))
    log_starts = candidate_table.compute_log_starts(np.arange(len(data)))
    total += sum_weighted_logs(gammas[data.offsets], log_starts)
    total += sum_weighted_logs(gammas[data.last_indices], candidate_table.log_final)
    steps = np.flatnonzero(~data.first_step_mask)
    blocks = np.array_split(steps, len(steps) * table.state_count**2 // tuning.BUFFER_SIZE + 1)
    for block, pairs in zip(blocks, _iterate_pairs(table, source, gammas, blocks), strict=True):
        total += sum_weighted_logs(pairs, candidate_table.compute_step_log_matrices(block))
    return total


def compute_expected_log_joint(
    table: TransitionTable,
    source: LikelihoodSource,
    candidate_table: TransitionTable,
    candidate_source: LikelihoodSource,
) -> float:
    """The mean of the candidate's log P(O, Q), under the posterior of `table` and `source`."""
    if any(t.is_varying or t.start_logits for t in (table, candidate_table)):
        return _sum_expected_steps(table, source, candidate_table, candidate_source)
    total, counts = get_backend(source.sequences).compute_expected_score(
        table, source, candidate_source
    )
    sources, targets, _ = table.edges
    edge_counts = counts.edges.ravel()[table.find_edges(sources, targets)]
    total += sum_weighted_logs(counts.starts, log(candidate_table.initial))
    total += sum_weighted_logs(edge_counts, log(candidate_table.get_weights(sources, targets)))
    return total + sum_weighted_logs(counts.ends, candidate_table.log_final)
