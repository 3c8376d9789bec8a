"""Gaussian log densities and their mixtures, on tiles.

The mean is subtracted first, so a large offset in the data loses no precision.
"""

import math

from ....core.arrays import Floats
from ....core.special import HALF_LOG_TAU
from ...simd.arithmetic import fma, maximum, where
from ...simd.compiler import compile_inline, compile_kernel, compile_short_kernel
from ...simd.elementary import LN2, exp, log
from ...simd.lanes import any_lane, sum_registers
from ...simd.memory import load, load_scalar, load_splat, store, store_scalar
from ...simd.vectors import HALF_PANEL_SIZE, LANES, PANEL_SIZE, Vector, splat, splat_panel


@compile_inline
def _sum_squares(x: Floats, t: int, panels: Floats, panel: int, has_missing: bool) -> Vector:
    """For one panel of states. If `has_missing`, it adds the observed columns' constants too."""
    column_count, total = x.shape[1], splat_panel(HALF_PANEL_SIZE, 0.0)
    for d in range(column_count):
        value = load(x, (t * column_count + d) * LANES)
        offset = (panel * column_count + d) * 3 * HALF_PANEL_SIZE
        residual = value - load_splat(panels, offset, total)
        z = residual * load_splat(panels, offset + HALF_PANEL_SIZE, total)
        if has_missing:
            constant = load_splat(panels, offset + 2 * HALF_PANEL_SIZE, total)
            total += where(value == value, fma(z, z, constant), 0.0)
        else:
            total = fma(z, z, total)
    return total


@compile_short_kernel
def pack_diagonal(parameters: Floats, panels: Floats, constants: Floats) -> None:
    """Fill the arrays of `compute_diagonal_scores`, from N x D means and then as many variances."""
    size, column_count = len(parameters) // 2, panels.shape[1]
    for index in range(size):
        j, d = index // column_count, index % column_count
        offset = (
            j // HALF_PANEL_SIZE * column_count + d
        ) * 3 * HALF_PANEL_SIZE + j % HALF_PANEL_SIZE
        variance = load_scalar(parameters, size + index)
        constant = 0.5 * math.log(variance) + HALF_LOG_TAU
        store_scalar(panels, offset, load_scalar(parameters, index))
        store_scalar(panels, offset + HALF_PANEL_SIZE, 1 / math.sqrt(2 * variance))
        store_scalar(panels, offset + 2 * HALF_PANEL_SIZE, constant)
        store_scalar(constants, j, load_scalar(constants, j) + constant if d else constant)


@compile_kernel
def compute_diagonal_scores(
    x: Floats, out: Floats, _: Floats, panels: Floats, constants: Floats
) -> bool:
    """Sum -((x - mean) * scale)**2 - constant over the columns that are not NaN.

    `panels` has shape (panel count, D, 3, HALF_PANEL_SIZE), with the mean, scale and constant on
    axis 2. `constants` holds each state's sum over all columns.
    """
    state_count = out.shape[1]
    # A last, partial panel writes into the next tile's first states, so those are written later.
    for panel in range(len(panels) - 1, -1, -1):
        for t in range(len(x)):
            total = _sum_squares(x, t, panels, panel, False)
            total += load_splat(constants, panel * HALF_PANEL_SIZE, total)
            if any_lane(total != total):
                total = _sum_squares(x, t, panels, panel, True)
            store(out, (t * state_count + panel * HALF_PANEL_SIZE) * LANES, 0.0 - total)
    return True


@compile_kernel
def compute_whitened_scores(
    x: Floats,
    out: Floats,
    residuals: Floats,
    means: Floats,
    panels: Floats,
    first_row: int,
    constants: Floats,
) -> bool:
    """-|W (x - mean)|**2 - constant, for the rows of a lower triangular W from `first_row` on.

    `panels` holds those rows, with shape (N, panel count, D, PANEL_SIZE). `residuals` is scratch.
    A missing value gives NaN, and the result False.
    """
    column_count, state_count, panel_count = x.shape[1], out.shape[1], panels.shape[1]
    checksum = splat(0.0)
    for j in range(state_count):
        for t in range(len(x)):
            for d in range(column_count):
                mean = load_splat(means, j * column_count + d)
                store(residuals, d * LANES, load(x, (t * column_count + d) * LANES) - mean)
            total = splat_panel(PANEL_SIZE, 0.0)
            for panel in range(panel_count):
                z = splat_panel(PANEL_SIZE, 0.0)
                offset = (j * panel_count + panel) * column_count * PANEL_SIZE
                for d in range(min(first_row + (panel + 1) * PANEL_SIZE, column_count)):
                    weights = load_splat(panels, offset + d * PANEL_SIZE, z)
                    z = fma(weights, load(residuals, d * LANES), z)
                total = fma(z, z, total)
            distance = sum_registers(total)
            store(out, (t * state_count + j) * LANES, -load_scalar(constants, j) - distance)
            checksum += distance
    return not any_lane(checksum != checksum)


@compile_kernel
def mix_components(scores: Floats, log_weights: Floats, totals: Floats, is_e_step: bool) -> None:
    """Write to `totals` each state's log-sum-exp of its weighted component `scores`.

    If `is_e_step`, `totals` is an input of state posteriors, and `scores` receives the component
    posteriors.
    """
    state_count, component_count = log_weights.shape
    for t in range(len(totals)):
        for j in range(state_count):
            offset, max_score, total = (t * state_count + j) * LANES, splat(-math.inf), splat(0.0)
            start, stop = offset * component_count, (offset + LANES) * component_count
            for k in range(component_count):
                value = load(scores, start + k * LANES)
                value += load_scalar(log_weights, j * component_count + k)
                store(scores, start + k * LANES, value)
                max_score = maximum(value, max_score)
            for k in range(start, stop, LANES):
                value = exp(load(scores, k) - max_score)
                store(scores, k, value)
                total += value
            if not is_e_step:
                store(totals, offset, max_score + log(total))
                continue
            factor = load(totals, offset) / maximum(total, 1.0)
            for k in range(start, stop, LANES):
                store(scores, k, load(scores, k) * factor)


@compile_kernel
def apply_log1p(tiles: Floats) -> None:
    """Replace each value above -1 by log(1 + value). NumPy's is not vectorized on AVX2."""
    for offset in range(0, tiles.size, LANES):
        value = load(tiles, offset)
        rounded = value + 1.0
        is_large = rounded > 1e300
        result = log(where(is_large, rounded * 2.0**-64, rounded))
        result += where(is_large, 64 * LN2, (value - (rounded - 1.0)) / rounded)
        store(tiles, offset, where(value < math.inf, result, value))
