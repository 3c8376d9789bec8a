"""Operations on one row of messages, for either lane count (see `chunks`) and any semiring."""

import math

from ....core.arrays import Floats
from ...numerics import SCALED_SEMIRING
from ...simd.arithmetic import compute_binary_scale, fabs, maximum, minimum, where
from ...simd.compiler import compile_inline, compile_kernel, compile_short_kernel
from ...simd.elementary import LN2, exp, floor_log2, log
from ...simd.lanes import any_lane, get_lane, reduce_add, reduce_max
from ...simd.memory import gather, load, load_scalar, load_splat, store, store_scalar
from ...simd.vectors import ADDITIVE_IDENTITY, LANES, Vector, is_unlikely, splat

_MAX_LOG_MAGNITUDE = 512.0  # Beyond this, rounding starts to erase the differences between states.


@compile_inline
def get_row_size(rows: Floats) -> int:
    return int(rows.shape[1] * LANES)


@compile_inline
def get_row_stride(rows: Floats) -> int:
    """The offset between consecutive steps: 0 for a buffer whose one row every step reuses."""
    return get_row_size(rows) if len(rows) > 1 else 0


@compile_inline
def sum_states(lane_count: int, partial: Vector) -> Vector:
    """The sum over each chunk's states, from the sum of a row's vectors."""
    return reduce_add(partial) if lane_count == 1 else partial


@compile_inline
def maximize_states(lane_count: int, partial: Vector) -> Vector:
    """The maximum over each chunk's states, from the maximum of a row's vectors."""
    return reduce_max(partial) if lane_count == 1 else partial


@compile_inline
def _get_finite_shift(logs: Vector) -> Vector:
    """`logs` with 0 for -inf, which is safe to subtract from -inf."""
    return where(logs > -math.inf, logs, 0.0)


@compile_inline
def get_semiring_one(semiring: int) -> Vector:
    return splat(1.0 if semiring == SCALED_SEMIRING else 0.0)


@compile_inline
def load_message(
    semiring: int, lane_count: int, messages: Floats, boundaries: Vector, offset: int
) -> Vector:
    """The vector at `offset` of a row that holds each chunk's log message in `messages`."""
    if lane_count == 1:
        logs = load(messages, int(get_lane(boundaries, 0)) * messages.shape[1] + offset)
    elif len(messages) == 1:
        logs = load_splat(messages, offset // LANES)
    else:
        logs = gather(messages, offset // LANES, boundaries * messages.shape[1])
    return exp(logs) if semiring == SCALED_SEMIRING else logs


@compile_inline
def store_message(
    semiring: int,
    lane_count: int,
    state_count: int,
    rows: Floats,
    offset: int,
    messages: Floats,
    boundary: int,
) -> float:
    """Set `messages[boundary]` to one chunk's row, as logs with maximum 0. Return the shift."""
    shift = -math.inf
    for j in range(state_count):
        value = load_scalar(rows, offset + j * lane_count)
        messages[boundary, j] = math.log(value) if semiring == SCALED_SEMIRING else value
        shift = max(shift, messages[boundary, j])
    if shift > -math.inf:
        for j in range(state_count):
            messages[boundary, j] -= shift
    return shift


@compile_short_kernel
def fill_logs(values: Floats, message: Floats) -> None:
    """Write the logs of `values` to the start of `message`. NumPy takes longer to allow log(0)."""
    for j in range(len(values)):
        store_scalar(message, j, math.log(load_scalar(values, j)))


@compile_inline
def _find_shift(tiles: Floats, offset: int) -> Vector:
    """The maximum log of each step in the tile at `offset`, with 0 for -inf."""
    shift = splat(-math.inf)
    for k in range(offset, offset + get_row_size(tiles), LANES):
        shift = maximum(load(tiles, k), shift)
    return _get_finite_shift(shift)


@compile_inline
def _exponentiate_tile(tiles: Floats, offset: int, shift: Vector) -> None:
    if tiles.shape[1] == 2:  # One of the two results is 1.
        first, second = load(tiles, offset) - shift, load(tiles, offset + LANES) - shift
        smaller = exp(first + second)
        store(tiles, offset, where(first == 0.0, 1.0, smaller))
        store(tiles, offset + LANES, where(second == 0.0, 1.0, smaller))
        return
    for k in range(offset, offset + get_row_size(tiles), LANES):
        store(tiles, k, exp(load(tiles, k) - shift))


@compile_kernel
def exponentiate_tiles(tiles: Floats, shifts: Floats) -> None:
    """Convert log scores to probabilities with maximum 1 at each step, and write their `shifts`."""
    size = get_row_size(tiles)
    store(shifts, 0, _find_shift(tiles, 0))
    for t in range(len(tiles)):
        if t + 1 < len(tiles):  # One tile ahead, so that the exponentials do not wait for it.
            store(shifts, (t + 1) * LANES, _find_shift(tiles, (t + 1) * size))
        _exponentiate_tile(tiles, t * size, load(shifts, t * LANES))


@compile_inline
def apply_scores(
    semiring: int,
    lane_count: int,
    messages: Floats,
    source: int,
    norm: Vector,
    scores: Floats,
    offset: int,
    out: Floats,
    target: int,
) -> tuple[Vector, Vector, Vector]:
    """out[target:] = messages[source:] * scores[offset:], divided by approximately `norm`.

    `norm` is that of the previous row, which keeps the reduction over states off the critical path.

    Returns:
        The new row's norm (its sum, or in log space its maximum), the log of the divisor, and the
        minimum entry of a scaled message.
    """
    size = get_row_size(scores)
    if semiring == SCALED_SEMIRING:
        factor, total, min_entry = (
            compute_binary_scale(norm),
            splat(ADDITIVE_IDENTITY),
            splat(math.inf),
        )
        for k in range(0, size, LANES):
            entry = load(messages, source + k)
            value = entry * load(scores, offset + k) * factor
            store(out, target + k, value)
            total, min_entry = total + value, minimum(entry, min_entry)
        return sum_states(lane_count, total), floor_log2(norm) * LN2, min_entry

    shift, row_max = _get_finite_shift(norm), splat(-math.inf)
    for k in range(0, size, LANES):
        value = load(messages, source + k) + load(scores, offset + k) - shift
        store(out, target + k, value)
        row_max = maximum(value, row_max)
    row_max = maximize_states(lane_count, row_max)
    if is_unlikely(any_lane((fabs(row_max) > _MAX_LOG_MAGNITUDE) & (row_max > -math.inf))):
        # Subtract the large term from the scores, where that is exact, before adding the message.
        excess, row_max = _get_finite_shift(row_max), splat(-math.inf)
        for k in range(0, size, LANES):
            value = (load(scores, offset + k) - excess) + (load(messages, source + k) - shift)
            store(out, target + k, value)
            row_max = maximum(value, row_max)
        shift, row_max = shift + excess, maximize_states(lane_count, row_max)
    return row_max, shift, splat(math.inf)


@compile_inline
def scale_row(rows: Floats, offset: int, factor: Vector) -> None:
    for k in range(offset, offset + get_row_size(rows), LANES):
        store(rows, k, load(rows, k) * factor)


@compile_kernel
def normalize_tiles(tiles: Floats, is_log: bool, totals: Floats) -> None:
    """Normalize each step to probabilities. Write its log total to `totals`, if that has rows."""
    size = get_row_size(tiles)
    for t in range(len(tiles)):
        shift, total = splat(0.0), splat(0.0)
        if is_log:
            shift = _find_shift(tiles, t * size)
            _exponentiate_tile(tiles, t * size, shift)
        for k in range(t * size, (t + 1) * size, LANES):
            total += load(tiles, k)
        scale_row(tiles, t * size, 1.0 / total)
        if len(totals):
            store(totals, t * LANES, shift + log(total))


@compile_inline
def copy_row(rows: Floats, source: int, out: Floats, target: int) -> None:
    for k in range(0, get_row_size(rows), LANES):
        store(out, target + k, load(rows, source + k))


@compile_kernel
def convert_scores(tiles: Floats, is_scaled: bool, rows: Floats) -> None:
    """Copy tiles of scores to the padded `rows` of one lane, as the forward kernel takes them."""
    state_count, size = tiles.shape[1], get_row_size(rows)
    for t in range(len(tiles)):
        for lane in range(LANES):
            store(rows, (t * LANES + lane + 1) * size - LANES, 0.0 if is_scaled else -math.inf)
        for j in range(state_count):
            for lane in range(LANES):
                value = load_scalar(tiles, (t * state_count + j) * LANES + lane)
                store_scalar(rows, (t * LANES + lane) * size + j, value)


@compile_kernel
def convert_rows(rows: Floats, first_row: int, row_count: int, tiles: Floats) -> None:
    """Copy the padded `rows` of one lane, from `first_row`, to tiles. Later steps are 0."""
    state_count, size = tiles.shape[1], get_row_size(rows)
    for offset in range(row_count * size, (first_row + len(tiles) * LANES) * size, LANES):
        store(rows, offset, 0.0)
    for t in range(len(tiles)):
        for j in range(state_count):
            for lane in range(LANES):
                value = load_scalar(rows, (first_row + t * LANES + lane) * size + j)
                store_scalar(tiles, (t * state_count + j) * LANES + lane, value)
