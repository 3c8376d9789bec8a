"""Gaussian scores and moments. Each subtracts the mean first, so a large offset loses no digits."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["step_count"])
def compute_diagonal_scores(
    x: tl.tensor,
    parameters: tl.tensor,
    scores: tl.tensor,
    step_count: tl.tensor,
    state_count: tl.tensor,
    column_count: tl.tensor,
    STEPS: tl.constexpr,
    STATES: tl.constexpr,
) -> None:
    """Sum over the columns that are not NaN.

    `parameters` has shape (D, 3, N): means, (2 * variances) ** -0.5 and log normalizers.
    """
    steps = (tl.program_id(0).to(tl.int64) * STEPS + tl.arange(0, STEPS))[:, None]
    states = (tl.program_id(1) * STATES + tl.arange(0, STATES))[None, :]
    is_step, is_state = steps < step_count, states < state_count
    total = tl.zeros((STEPS, STATES), tl.float64)
    for column in range(column_count):
        value = tl.load(x + steps * column_count + column, is_step, 0.0)
        row = parameters + 3 * column * state_count + states
        residual = (value - tl.load(row, is_state)) * tl.load(row + state_count, is_state)
        term = residual * residual + tl.load(row + 2 * state_count, is_state)
        total = tl.where(value == value, total - term, total)
    tl.store(scores + steps * state_count + states, total, is_step & is_state)


@triton.jit(do_not_specialize=["step_count"])
def compute_whitened_distances(
    x: tl.tensor,
    means: tl.tensor,
    whitening: tl.tensor,
    distances: tl.tensor,
    step_count: tl.tensor,
    state_count: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    STEPS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The squared norms of `whitening @ (x - means)`, for the last rows of a lower triangle."""
    state, lanes = tl.program_id(0) % state_count, tl.arange(0, COLUMNS)
    steps = (tl.program_id(0) // state_count).to(tl.int64) * STEPS + tl.arange(0, STEPS)
    squares = tl.zeros((STEPS, COLUMNS), tl.float64)
    for row in range(0, row_count, COLUMNS):
        rows = (row + lanes)[None, :]
        residual = tl.zeros((STEPS, COLUMNS), tl.float64)
        for column in range(0, tl.minimum(row + COLUMNS - row_count, 0) + column_count, COLUMNS):
            columns = column + lanes
            is_column = columns < column_count
            mask = (steps < step_count)[:, None] & is_column[None, :]
            values = tl.load(x + steps[:, None] * column_count + columns[None, :], mask, 0.0)
            values -= tl.load(means + state * column_count + columns, is_column, 0.0)[None, :]
            indices = (state * row_count + rows) * column_count + columns[:, None]
            matrix = tl.load(whitening + indices, (rows < row_count) & is_column[:, None], 0.0)
            residual = tl.dot(values, matrix, residual, out_dtype=tl.float64)
        squares += residual * residual
    tl.store(distances + steps * state_count + state, tl.sum(squares, 1), steps < step_count)


@triton.jit(do_not_specialize=["step_count", "group_size"])
def sum_deviations(
    x: tl.tensor,
    weights: tl.tensor,
    centers: tl.tensor,
    sums: tl.tensor,
    step_count: tl.tensor,
    group_size: tl.tensor,
    state_count: tl.tensor,
    column_count: tl.tensor,
    STEPS: tl.constexpr,
    STATES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """For each group of steps, shape (3, N, D): weighted sums of (x - centers) ** (0, 1, 2)."""
    group = tl.program_id(2).to(tl.int64)
    columns = (tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    states = tl.program_id(1) * STATES + tl.arange(0, STATES)
    entries = states[:, None] * column_count + columns
    is_entry = (states < state_count)[:, None] & (columns < column_count)
    center = tl.load(centers + entries, is_entry, 0.0)[None, :, :]
    counts = tl.zeros((STEPS, STATES, COLUMNS), tl.float64)
    deviations, squares = counts, counts
    for offset in range(0, group_size, STEPS):
        steps = (group * group_size + offset + tl.arange(0, STEPS))[:, None]
        mask = (steps < step_count) & (columns < column_count)
        value = tl.load(x + steps * column_count + columns, mask, 0.0)[:, None, :]
        mask = (steps < step_count) & (states < state_count)[None, :]
        weight = tl.load(weights + steps * state_count + states[None, :], mask, 0.0)[:, :, None]
        weight = tl.where(value == value, weight, 0.0)
        deviation = tl.where(value == value, value - center, 0.0)
        counts += weight
        deviations += weight * deviation
        squares += weight * deviation * deviation
    size = state_count * column_count
    tl.store(sums + 3 * group * size + entries, tl.sum(counts, 0), is_entry)
    tl.store(sums + (3 * group + 1) * size + entries, tl.sum(deviations, 0), is_entry)
    tl.store(sums + (3 * group + 2) * size + entries, tl.sum(squares, 0), is_entry)


@triton.jit(do_not_specialize=["step_count", "group_size"])
def sum_deviation_products(
    x: tl.tensor,
    weights: tl.tensor,
    centers: tl.tensor,
    sums: tl.tensor,
    step_count: tl.tensor,
    group_size: tl.tensor,
    state_count: tl.tensor,
    column_count: tl.tensor,
    STEPS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """For each group of steps, shape (N, D, D): the lower triangles of the weighted scatter."""
    tile_count, group = tl.cdiv(column_count, COLUMNS), tl.program_id(1).to(tl.int64)
    state, tile = tl.program_id(0) % state_count, tl.program_id(0) // state_count
    row_tile, column_tile = tile // tile_count, tile % tile_count
    rows = (row_tile * COLUMNS + tl.arange(0, COLUMNS))[:, None]
    columns = (column_tile * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    is_row, is_column = rows < column_count, columns < column_count
    row_center = tl.load(centers + state * column_count + rows, is_row, 0.0)
    column_center = tl.load(centers + state * column_count + columns, is_column, 0.0)
    total = tl.zeros((COLUMNS, COLUMNS), tl.float64)
    for offset in range(0, tl.where(column_tile <= row_tile, group_size, 0), STEPS):
        steps = group * group_size + offset + tl.arange(0, STEPS)
        is_step = steps < step_count
        weight = tl.load(weights + steps * state_count + state, is_step, 0.0)[None, :]
        left = tl.load(x + steps[None, :] * column_count + rows, is_step[None, :] & is_row, 0.0)
        mask = is_step[:, None] & is_column
        right = tl.load(x + steps[:, None] * column_count + columns, mask, 0.0) - column_center
        total = tl.dot((left - row_center) * weight, right, total, out_dtype=tl.float64)
    indices = ((group * state_count + state) * column_count + rows) * column_count + columns
    tl.store(sums + indices, total, is_row & is_column)
