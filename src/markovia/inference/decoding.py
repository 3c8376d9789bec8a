"""Viterbi's trellis of scores and back pointers."""

import numpy as np

from ..backends.interface import LikelihoodSource, Recursion
from ..backends.routines.backpointers import fill_backpointers
from ..backends.selection import get_backend
from ..backends.table import TransitionTable
from ..core.arrays import Floats, Integers


def compute_backpointers(table: TransitionTable, deltas: Floats) -> Integers:
    """Each state's best predecessor, for every row of Viterbi's log messages but the first."""
    pointers = np.empty(deltas.shape, np.int32)
    for rows in table.split_steps(len(deltas) - 1):
        steps = slice(rows.start + 1, rows.stop + 1)
        fill_backpointers(table.get_incoming_edges(steps), deltas[rows], pointers[steps])
    return pointers


def compute_trellis(table: TransitionTable, source: LikelihoodSource) -> tuple[Floats, Integers]:
    """Viterbi's log scores and back pointers, of shape (T, N), with -1 for no predecessor."""
    backend = get_backend()
    deltas = backend.compute_log_messages(table, source, Recursion.VITERBI, allow_impossible=True)
    pointers = compute_backpointers(table, deltas.rows)
    pointers[source.sequences.offsets] = -1
    pointers[deltas.rows == -np.inf] = -1
    return deltas.add_shifts(), pointers
