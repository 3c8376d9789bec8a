"""Second-order decoding where each step has only a few candidate states.

Pairs of N states have N**3 edges, but a step costs only the product of three candidate counts.
"""

from dataclasses import dataclass

import numpy as np

from ..backends.routines.lattice import run_lattice_pass
from ..core.arrays import Floats, Integers, concatenate_ranges


@dataclass(frozen=True, eq=False)
class Lattice:
    """K candidates with finite log scores. Candidate 0 is the boundary of a sequence.

    In each method, step t has the `counts[t]` consecutive candidates from `starts[t]` on, and
    `lengths` holds the step count of each sequence.

    Attributes:
        states: Shape (K,): each candidate's state. The boundary has a separate state.
        scores: Shape (K,): each candidate's score, without context.
        rows: Shape (K,): its row in the next two tables.
        scores_by_previous: Shape (R, N): an additional score, given the previous state.
        scores_by_next: Shape (R, N): another, given the next state.
        log_transitions: Shape (N, N, N): entry [b, c, a] is log P(c given a and then b).
    """

    states: Integers
    scores: Floats
    rows: Integers
    scores_by_previous: Floats
    scores_by_next: Floats
    log_transitions: Floats

    def decode_candidates(self, starts: Integers, counts: Integers, lengths: Integers) -> Integers:
        """The candidate on the best path at each step."""
        indices = np.flatnonzero(self._run_pass(starts, counts, lengths, is_viterbi=True))
        return starts + indices - (np.cumsum(counts) - counts)

    def compute_posteriors(self, starts: Integers, counts: Integers, lengths: Integers) -> Floats:
        """The posterior probabilities of each step's candidates, concatenated."""
        return self._run_pass(starts, counts, lengths, is_viterbi=False)

    def _run_pass(
        self, starts: Integers, counts: Integers, lengths: Integers, is_viterbi: bool
    ) -> Floats:
        """Pad the sequences with boundary steps, whose results go to a spare last entry."""
        steps = concatenate_ranges(np.cumsum(lengths + 2) - lengths, lengths)
        step_count, out = len(steps) + 2 * len(lengths) + 2, np.zeros(counts.sum() + 1)
        padded_starts, padded_counts = np.zeros(step_count, np.int64), np.ones(step_count, np.int64)
        padded_starts[steps], padded_counts[steps] = starts, counts
        offsets = np.full(step_count, len(out) - 1)
        offsets[steps] = np.cumsum(counts) - counts
        cells, posteriors = np.zeros((2, int(padded_counts[1:] @ padded_counts[:-1])))
        terms = np.empty(padded_counts.max())
        lattice = padded_starts, padded_counts, self.states, self.log_transitions
        scores = self.scores, self.rows, self.scores_by_previous, self.scores_by_next
        run_lattice_pass(lattice, scores, is_viterbi, cells, posteriors, terms, offsets, out)
        return out[:-1]
