"""Sampling from discrete distributions, given uniform random numbers."""

import math

import numpy as np

from ...core.arrays import Array, Floats, Integers
from ..numerics import MIN_SCALED_SUM
from ..simd.compiler import compile_inline, compile_kernel
from ..simd.memory import load_scalar, store_scalar
from ..table import EdgeSlots
from ..tuning import MIN_SAMPLING_CHUNK_LENGTH, SAMPLING_CHUNK_COUNT

#: The common width of the rows (0 if they differ), the offset of each row, and for each slot its
#: threshold and its pair: the slot's outcome in the high 32 bits, and its alias in the low bits.
type AliasTable = tuple[int, Integers, Floats, Integers]
_LOW_BITS = 0xFFFFFFFF


@compile_inline
def _bisect_right(array: Array, start: int, size: int, target: float) -> int:
    """The first index of a sorted range whose value exceeds `target`, or else its last index."""
    while size > 1:
        half = size >> 1
        start += half * (load_scalar(array, start + half - 1) <= target)
        size -= half
    return start


@compile_inline
def _invert_cdf(cdf: Floats, start: int, size: int, uniform: float) -> int:
    """Sample an index from one row of cumulative weights. It is never one of weight 0."""
    return _bisect_right(cdf, start, size, uniform * load_scalar(cdf, start + size - 1))


@compile_kernel
def _assign_aliases(
    offsets: Integers, thresholds: Floats, pairs: Integers, queue: Integers
) -> None:
    """Vose's method: fill each slot whose weight is below the mean from one that is above it."""
    for row in range(len(offsets) - 1):
        start, size, total = offsets[row], offsets[row + 1] - offsets[row], 0.0
        for slot in range(start, start + size):
            total += thresholds[slot]
        small, large = 0, size  # Small slots are `queue[:small]`, and large slots `queue[large:]`.
        for slot in range(start, start + size):
            thresholds[slot] *= size / total
            queue[small], queue[large - 1] = slot, slot
            small, large = (small + 1, large) if thresholds[slot] < 1 else (small, large - 1)
        for index in range(size):
            if index >= large or large == size:
                break
            slot, alias = queue[index], queue[large]
            pairs[slot] = pairs[slot] & ~_LOW_BITS | (pairs[alias] >> 32) & _LOW_BITS
            thresholds[alias] = (thresholds[alias] + thresholds[slot]) - 1
            large += thresholds[alias] < 1


def build_alias_table(offsets: Integers, weights: Floats, outcomes: Integers) -> AliasTable:
    """A table for sampling in constant time. Row i is entries `offsets[i]` to `offsets[i + 1]`."""
    sizes, thresholds = np.diff(offsets), weights.flatten()
    pairs = outcomes << 32 | outcomes & _LOW_BITS
    _assign_aliases(offsets, thresholds, pairs, np.empty(sizes.max(), np.int64))
    return int(sizes[0]) if (sizes == sizes[0]).all() else 0, offsets, thresholds, pairs


@compile_inline
def _sample_row(table: AliasTable, row: int, uniform: float) -> int:
    """If the rows have one width, few of these instructions depend on `row`."""
    width, offsets, thresholds, pairs = table
    start = row * width if width else load_scalar(offsets, row)
    position = uniform * width if width else uniform * (load_scalar(offsets, row + 1) - start)
    slot = start + int(position)
    pair = load_scalar(pairs, slot)  # Both outcomes, so that the two cache misses overlap.
    return int(pair << 32 * (position - int(position) >= load_scalar(thresholds, slot))) >> 32


@compile_kernel
def _sample_rows(table: AliasTable, rows: Integers, uniforms: Floats, out: Integers) -> None:
    for t in range(len(out)):
        store_scalar(out, t, _sample_row(table, load_scalar(rows, t), load_scalar(uniforms, t)))


def sample_alias_rows(table: AliasTable, rows: Integers, rng: np.random.Generator) -> Integers:
    """Sample one outcome from each of `rows`, which must be valid row indices."""
    outcomes = np.empty(len(rows), np.int64)
    _sample_rows(table, rows, rng.random(len(rows)), outcomes)
    return outcomes


@compile_kernel
def sample_chain(
    table: AliasTable, initial_row: int, lengths: Integers, uniforms: Floats, path: Integers
) -> None:
    """Sample a path for each of `lengths`, whose first state comes from `initial_row`.

    Each step depends on the last, so the chunks of a path first run interleaved, all from
    `initial_row`. Paths with the same uniforms soon coalesce, so few steps then need correction.
    """
    start, chunk_count = 0, SAMPLING_CHUNK_COUNT
    for sequence in range(len(lengths)):
        length, stop = lengths[sequence], start + lengths[sequence]
        size = length // chunk_count if length >= MIN_SAMPLING_CHUNK_LENGTH * chunk_count else 0
        for step in range(size):
            for chunk in range(chunk_count):
                t = start + chunk * size + step
                row = load_scalar(path, t - 1) if step else initial_row
                store_scalar(path, t, _sample_row(table, row, load_scalar(uniforms, t)))
        t, row = start, initial_row
        while t < stop:
            row = _sample_row(table, row, load_scalar(uniforms, t))
            if t < start + size * chunk_count and row == load_scalar(path, t):
                t += size - (t - start) % size
                row = load_scalar(path, t - 1)
            else:
                store_scalar(path, t, row)
                t += 1
        start = stop


@compile_kernel
def sample_chain_until_end(table: AliasTable, row: int, uniforms: Floats, path: Integers) -> int:
    """Sample a path from `row`, and return its length before the first negative outcome."""
    for t in range(len(path)):
        row = _sample_row(table, row, load_scalar(uniforms, t))
        if row < 0:
            return t
        store_scalar(path, t, row)
    return len(path)


@compile_inline
def _sample_predecessor(
    edges: EdgeSlots,
    final: Floats,
    alphas: Floats,
    is_log: bool,
    t: int,
    next_state: int,
    uniform: float,
    scratch: Floats,
) -> int:
    """The state at step `t`, given `next_state` or -1 for none. It is -1 after an underflow."""
    (weights, offsets, sources), state_count = edges, alphas.shape[1]
    has_next, row = next_state >= 0, min(t, len(weights) - 1) * weights.shape[1]
    start, size = 0, state_count
    if has_next:
        start = load_scalar(offsets, next_state)
        size = load_scalar(offsets, next_state + 1) - start
    max_term, total = -math.inf, 0.0
    for k in range(size):
        state = int(load_scalar(sources, start + k)) if has_next else k
        weight = load_scalar(weights, row + start + k) if has_next else load_scalar(final, k)
        alpha = load_scalar(alphas, t * state_count + state)
        if is_log:
            max_term = max(max_term, alpha + weight)
            store_scalar(scratch, k, alpha + weight)
        else:
            total += alpha * weight
            store_scalar(scratch, k, total)
    for k in range(size if is_log else 0):
        total += math.exp(load_scalar(scratch, k) - max_term)
        store_scalar(scratch, k, total)
    if not total >= MIN_SCALED_SUM:
        return -1
    threshold, k = total * uniform, 0
    for i in range(size - 1):  # Counting has no branch to mispredict.
        k += load_scalar(scratch, i) <= threshold
    return int(load_scalar(sources, start + k)) if has_next else k


@compile_kernel
def sample_backward(
    edges: EdgeSlots,
    final: Floats,
    alphas: Floats,
    is_log: bool,
    is_last: Array,
    uniforms: Floats,
    scratch: Floats,
    paths: Integers,
    offset: int,
) -> bool:
    """Sample a path for each row of `uniforms` from the posterior, last step first.

    Paths run interleaved, to hide each other's latency. If they are few, so do the chunks of each,
    which are then corrected as in `sample_chain`.

    Args:
        edges: From `get_incoming_edges`, for the steps that follow these.
        is_log: Whether `edges`, `final` and `alphas` hold logarithms. Otherwise the result is False
            if a step's weights are so small that underflow may have changed them.
        is_last: Whether each step ends its sequence. Otherwise `paths` has the next step's state.
        offset: The column of `paths` for the first step.
    """
    (path_count, step_count), stride = uniforms.shape, paths.shape[1]
    chunk_count = max(SAMPLING_CHUNK_COUNT // path_count, 1)
    if is_log or step_count < MIN_SAMPLING_CHUNK_LENGTH * chunk_count:
        chunk_count = 1
    size = -(-step_count // chunk_count)
    for step in range(size - 1, -1, -1):
        for t in range(step, step_count, size):
            has_next = not load_scalar(is_last, t) and (step + 1 < size or t + 1 == step_count)
            for index in range(path_count):
                target = index * stride + offset + t
                state = load_scalar(paths, target + 1) if has_next else -1
                uniform = load_scalar(uniforms, index * step_count + t)
                state = _sample_predecessor(
                    edges, final, alphas, is_log, t, state, uniform, scratch
                )
                if state < 0:
                    return False
                store_scalar(paths, target, state)
    for index in range(path_count):
        t = (step_count - 1) // size * size - 1
        while t >= 0:
            target, uniform = index * stride + offset + t, uniforms[index, t]
            state = -1 if load_scalar(is_last, t) else load_scalar(paths, target + 1)
            state = _sample_predecessor(edges, final, alphas, is_log, t, state, uniform, scratch)
            if state < 0:
                return False
            t -= 1 + t % size * (state == load_scalar(paths, target))
            store_scalar(paths, target, state)
    return True


@compile_kernel
def sample_context_chain(
    keys: Integers, cdfs: Floats, modulus: int, lengths: Integers, uniforms: Floats, path: Integers
) -> None:
    """Sample each state from the row of its context in `keys`, or else from the last row.

    A key holds each previous state plus 1 as a digit in base N + 1, modulo `modulus`.
    """
    state_count, start = cdfs.shape[1], 0
    for sequence in range(len(lengths)):
        key = 0
        for t in range(start, start + lengths[sequence]):
            row = _bisect_right(keys, 0, len(keys), key - 1)
            offset = (row if keys[row] == key else len(keys) - 1) * state_count
            path[t] = _invert_cdf(cdfs, offset, state_count, uniforms[t]) - offset
            key = (key * (state_count + 1) + path[t] + 1) % modulus
        start += lengths[sequence]
