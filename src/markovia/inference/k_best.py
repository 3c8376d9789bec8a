"""The k most probable paths."""

import heapq
import itertools

import numpy as np

from ..backends.interface import LikelihoodSource, Recursion
from ..backends.routines.backpointers import follow_backpointers
from ..backends.selection import get_backend
from ..backends.table import TransitionTable
from ..core.arrays import Floats, Integers, build_slices, compute_group_ranks
from .decoding import compute_backpointers
from .paths import gather_log_weights

type ScoredPath = tuple[Integers, float]


def compute_k_best_paths(
    table: TransitionTable, source: LikelihoodSource, count: int
) -> list[list[ScoredPath]]:
    """For each sequence, up to `count` paths with their log P(O, Q), best first."""
    deltas, _, totals = get_backend().compute_log_messages(table, source, Recursion.VITERBI)
    pointers = compute_backpointers(table, deltas)
    slices = build_slices(source.sequences.lengths.tolist())
    return [
        _enumerate_sidetracks(table, steps.start, deltas[steps], pointers[steps], total, count)
        for steps, total in zip(slices, totals.tolist(), strict=True)
    ]


def _enumerate_sidetracks(
    table: TransitionTable,
    first_step: int,
    deltas: Floats,
    pointers: Integers,
    best_total: float,
    count: int,
) -> list[ScoredPath]:
    """Traced backward, each path leaves a better one by a sidetrack edge, and is then optimal.

    Viterbi's messages give the exact loss of each sidetrack, so a heap yields the paths in order
    (Eppstein, 1998), with no trellis for each rank.
    """
    log_weights, offsets, sources = table.get_incoming_edges(slice(0, 0))
    final_scores, tie_breakers = deltas[-1] + table.log_final, itertools.count()
    losses, root = final_scores.max() - final_scores, np.empty(len(deltas), np.int32)
    heap = [
        (float(losses[state]), next(tie_breakers), len(deltas) - 1, state, root)
        for state in np.argsort(-final_scores, kind="stable")[:count].tolist()
        if losses[state] < np.inf
    ]
    paths: list[ScoredPath] = []
    while heap and len(paths) < count:
        loss, _, step, state, parent = heapq.heappop(heap)
        path = parent.copy()
        follow_backpointers(pointers, step, state, path)
        paths.append((path, best_total - loss))
        if step == 0 or len(paths) == count:
            continue
        degrees = np.diff(offsets)[path[1 : step + 1]]
        steps = np.repeat(np.arange(step), degrees)
        slots = offsets[path[steps + 1]] + compute_group_ranks(degrees)
        states = sources[slots].astype(np.int64)
        if table.is_varying:
            weights = gather_log_weights(table, states, path[steps + 1], first_step + steps + 1)
        else:
            weights = log_weights[0, slots]
        scores, is_on_path = deltas[steps, states] + weights, states == path[steps]
        losses = np.where(is_on_path, np.inf, scores[is_on_path][steps] - scores)
        remaining_count = min(count - len(paths), len(losses))
        for k in np.argpartition(losses, remaining_count - 1)[:remaining_count].tolist():
            if losses[k] < np.inf:
                key = loss + float(losses[k]), next(tie_breakers)
                heapq.heappush(heap, (*key, int(steps[k]), int(states[k]), path))
    return paths
