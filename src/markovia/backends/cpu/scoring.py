"""Scoring blocks of a likelihood source, and the passes that need no recursion."""

from collections.abc import Callable

import numpy as np

from ...core.arrays import Floats, Integers
from ...core.threads import reduce_tasks
from .. import tuning
from ..interface import LikelihoodSource, StateMask
from ..simd.prefetch import build_tile_indices
from ..simd.vectors import LANES
from .evaluators.base import get_evaluator
from .kernels.tiles import read_rows
from .kernels.workspace import Workspace
from .readers import read_block


def apply_mask(
    mask: StateMask, step_indices: Integers, scores: Floats, is_log: bool, workspace: Workspace
) -> None:
    """Give the states that `mask` excludes probability 0, in tiles of `scores`."""
    steps = np.maximum(step_indices, ~step_indices)
    tiles, states = workspace.get_array("mask", scores.shape), mask.states[steps]
    read_rows(mask.log_table if is_log else mask.table, mask.rows[steps], tiles)
    rows = np.flatnonzero(states >= 0)
    tiles[rows // LANES, states[rows], rows % LANES] = 0.0 if is_log else 1.0
    (np.add if is_log else np.multiply)(scores, tiles, out=scores)


def compute_score_tiles(
    source: LikelihoodSource, step_indices: Integers, workspace: Workspace
) -> Floats:
    """Read the steps at `step_indices`, and return their log scores."""
    x = read_block(source.observations, step_indices, workspace)
    scores = workspace.get_tiles("scores", len(step_indices) // LANES, source.density.state_count)
    get_evaluator(source.density).fill_log_scores(x, scores, workspace)
    if source.mask:
        apply_mask(source.mask, step_indices, scores, True, workspace)
    return scores


def reduce_step_blocks[R](
    source: LikelihoodSource, callback: Callable[[Integers, Workspace, R | None], R]
) -> list[R]:
    """Call `callback(step_indices, workspace, previous_result)` on blocks of consecutive steps.

    Returns:
        The last result of each task, in an order that does not depend on the thread count.
    """
    step_count = len(source.sequences.values)
    width = max(source.density.state_count, get_evaluator(source.density).scratch_width)
    block_size = max(tuning.BUFFER_SIZE // width // LANES, 8) * LANES

    def process_block(result: R | None, offset: int) -> R:
        step_indices = build_tile_indices(offset, min(block_size, step_count - offset))
        with Workspace.acquire_idle() as workspace:
            return callback(step_indices, workspace, result)

    offsets = range(0, step_count, block_size)
    task_count = min(tuning.MAX_SCORING_TASK_COUNT, -(-len(offsets) // 8))
    return reduce_tasks(process_block, [offsets[i::task_count] for i in range(task_count)])
