"""The second-order recursion, over only the candidates that each step lists.

A cell is a pair of candidates at consecutive steps. In a step's cells, the later candidate varies
slowest. Sequences are concatenated, with two steps of the boundary state between them, which end
one sequence and start the next. Candidates a, b and c are at steps t - 2, t - 1 and t.
"""

import math

from ...core.arrays import Floats, Integers
from ..simd.compiler import compile_inline, compile_kernel
from ..simd.memory import load_scalar, prefetch, store_scalar
from ..simd.vectors import LANES

_PREFETCH_DISTANCE = 3  # Steps. A large vocabulary's scores exceed the cache.

#: Each step's first candidate and candidate count, each candidate's state, and the log transition
#: probabilities in the layout of `Lattice.log_transitions`.
type LatticeArrays = tuple[Integers, Integers, Integers, Floats]


@compile_inline
def _score_predecessors(
    lattice: LatticeArrays, cells: Floats, t: int, offset: int, b: int, c: int, terms: Floats
) -> float:
    """Write to `terms` the score of each a before cell (b, c), and return the maximum.

    The cells of step t - 1 start at `offset`.
    """
    starts, counts, states, log_transitions = lattice
    start, count, maximum = load_scalar(starts, t - 2), load_scalar(counts, t - 2), -math.inf
    state_b = load_scalar(states, load_scalar(starts, t - 1) + b)
    state_c = load_scalar(states, load_scalar(starts, t) + c)
    row_offset = (state_b * len(log_transitions) + state_c) * len(log_transitions)
    for a in range(count):
        transition = load_scalar(log_transitions, row_offset + load_scalar(states, start + a))
        term = load_scalar(cells, offset + b * count + a) + transition
        store_scalar(terms, a, term)
        maximum = max(maximum, term)
    return maximum


@compile_kernel
def run_lattice_pass(
    lattice: LatticeArrays,
    score_arrays: tuple[Floats, Integers, Floats, Floats],
    is_viterbi: bool,
    cells: Floats,
    cell_posteriors: Floats,
    terms: Floats,
    out_offsets: Integers,
    out: Floats,
) -> None:
    """Add to `out` each candidate's posterior or, if `is_viterbi`, 1 for those on the best path.

    `score_arrays` are the four of `Lattice`. The results of step t start at `out_offsets[t]`.
    `cells`, `cell_posteriors` and `terms` are scratch arrays. `cell_posteriors` must hold zeros.
    """
    starts, counts, states, _ = lattice
    scores, rows, by_previous, by_next = score_arrays
    offset, cells[0] = 0, 0.0
    for t in range(2, len(starts)):
        next_offset, maximum = offset + counts[t - 1] * counts[t - 2], -math.inf
        ahead = min(t + _PREFETCH_DISTANCE, len(starts) - 1)
        for j in range(starts[ahead], starts[ahead] + counts[ahead]):
            for column in range(0, by_next.shape[1], LANES):  # A vector fills a cache line.
                prefetch(by_previous, rows[j] * by_next.shape[1] + column)
                prefetch(by_next, rows[j] * by_next.shape[1] + column)
        for c in range(counts[t]):
            j = starts[t] + c
            row, state, own_score = rows[j] * by_next.shape[1], states[j], scores[j]
            for b in range(counts[t - 1]):
                score = _score_predecessors(lattice, cells, t, offset, b, c, terms)
                if not is_viterbi and counts[t - 2] > 1 and score > -math.inf:
                    total = 0.0
                    for a in range(counts[t - 2]):
                        total += math.exp(terms[a] - score)
                    score += math.log(total)
                i = starts[t - 1] + b
                score += own_score + load_scalar(by_previous, row + load_scalar(states, i))
                score += load_scalar(by_next, load_scalar(rows, i) * by_next.shape[1] + state)
                cells[next_offset + c * counts[t - 1] + b], maximum = score, max(maximum, score)
        offset = next_offset
        for k in range(offset, offset + counts[t] * counts[t - 1]):
            cells[k] -= maximum

    cell_posteriors[offset] = 1.0
    for t in range(len(starts) - 1, 1, -1):
        next_offset, offset = offset, offset - counts[t - 1] * counts[t - 2]
        for c in range(counts[t]):
            for b in range(counts[t - 1]):
                posterior = cell_posteriors[next_offset + c * counts[t - 1] + b]
                if posterior == 0:
                    continue
                out[out_offsets[t] + c] += posterior
                maximum, total = _score_predecessors(lattice, cells, t, offset, b, c, terms), 0.0
                for a in range(counts[t - 2]):
                    if is_viterbi:
                        terms[a] = 1.0 * (terms[a] == maximum and total == 0)
                    else:
                        terms[a] = math.exp(terms[a] - maximum)
                    total += terms[a]
                for a in range(counts[t - 2]):
                    cell_posteriors[offset + b * counts[t - 2] + a] += posterior * terms[a] / total
