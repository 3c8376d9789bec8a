"""The probability and the transition counts of a known path."""

import numpy as np

from ..backends.statistics import TransitionCounts, merge_statistics
from ..backends.table import TransitionTable
from ..core.arrays import Floats, Integers, log
from ..data.sequences import Sequences


def gather_log_weights(
    table: TransitionTable, sources: Integers, targets: Integers, steps: Integers
) -> Floats:
    """The log weight of each transition from `sources` to `targets`, into `steps`."""
    if not table.is_varying and len(steps) < table.weights.size:
        return log(table.get_weights(sources, targets))
    if not table.is_varying:
        return np.append(table.log_weights, -np.inf).take(table.find_edges(sources, targets))
    log_weights = np.empty(len(steps))
    for rows in table.split_steps(len(steps)):
        distinct_steps, indices = np.unique(steps[rows], return_inverse=True)
        matrices = table.compute_step_log_matrices(distinct_steps)
        log_weights[rows] = matrices[indices, sources[rows], targets[rows]]
    return log_weights


def compute_path_log_probability(
    table: TransitionTable, path: Integers, sequences: Sequences
) -> Floats:
    """log P(Q) of each sequence."""
    offsets, terms, indices = sequences.offsets, np.empty(len(path)), np.arange(len(sequences))
    terms[1:] = gather_log_weights(table, path[:-1], path[1:], np.arange(1, len(path)))
    terms[offsets] = table.compute_log_starts(indices)[indices, path[offsets]]
    totals = np.add.reduceat(terms, offsets)
    return totals if table.final is None else totals + table.log_final[path[sequences.last_indices]]


def count_path_transitions(
    table: TransitionTable, path: Integers, sequences: Sequences, weights: Floats | None = None
) -> TransitionCounts:
    """The counts of a path whose edges are all in `table`, with a weight for each sequence."""
    indices, size = table.find_edges(path[:-1], path[1:]), table.weights.size
    indices[sequences.last_indices[:-1]] = size
    step_weights = None if weights is None else np.repeat(weights, sequences.lengths)[:-1]
    counts = np.bincount(indices, step_weights, size + 1)[:-1].astype(np.float64)
    starts = np.bincount(path[sequences.offsets], weights, table.state_count).astype(np.float64)
    ends = np.bincount(path[sequences.last_indices], weights, table.state_count).astype(np.float64)
    result = TransitionCounts(starts, ends, counts.reshape(table.weights.shape))
    if logits := table.start_logits:
        firsts = np.eye(table.state_count)[path[sequences.offsets], None]
        firsts *= 1.0 if weights is None else weights[:, None, None]
        result.start_derivatives = logits.compute_derivatives(np.arange(len(sequences)), firsts)
    if logits := table.edge_logits:
        for rows in table.split_steps(max(len(indices), 1)):
            steps = rows.start + np.flatnonzero(indices[rows] < size)
            pairs = np.zeros((len(steps), table.state_count, table.state_count))
            pair_weights = 1.0 if step_weights is None else step_weights[steps]
            pairs[np.arange(len(steps)), path[steps], path[steps + 1]] = pair_weights
            derivatives = logits.compute_derivatives(steps + 1, pairs)
            result.edge_derivatives = merge_statistics(result.edge_derivatives, derivatives)
    return result
