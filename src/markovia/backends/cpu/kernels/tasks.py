"""Running many blocks in one call, without the GIL: each stage of a block is a kernel."""

import functools
from collections.abc import Callable
from typing import Any

from ....core.arrays import Floats, Integers
from ...numerics import SCALED_SEMIRING
from ...simd.compiler import compile_inline, compile_kernel, get_inline_version
from ...simd.memory import load_scalar, store_scalar, view_floats, view_integers
from ...simd.vectors import LANES
from .backward import get_backward_kernel
from .chunks import BLOCK_FIELD_COUNT, FIRST_CHUNK, ROW_COUNT, STOP_CHUNK, fill_step_indices
from .cross_product import PACKED_SIZE, accumulate_cross_product, accumulate_pair_products
from .forward import get_forward_kernel
from .products import PackedMatrix
from .rows import convert_rows, convert_scores, exponentiate_tiles
from .tiles import write_rows
from .traceback import get_traceback_kernel
from .workspace import PADDING

#: What follows the forward recursion. `get_task_kernel` lists the `outputs` of each.
FORWARD_ONLY, TRACEBACK, SMOOTHING, E_STEP = range(4)

# The buffers in a task's memory, which all have one size. Scratch memory follows them.
_BUFFER_COUNT = 9
_INDICES, _SHIFTS, _OBSERVATIONS, _SCORES, _ALPHAS, _GAMMAS, _TILES, _OTHER_TILES, _ROWS = range(
    _BUFFER_COUNT
)


def compute_memory_sizes(step_count: int, width: int, scratch_size: int) -> tuple[int, int]:
    """The size of one buffer and of all the memory, for blocks of `step_count` padded steps."""
    buffer_size = (step_count // LANES + 2) * LANES * width + PADDING
    return buffer_size, _BUFFER_COUNT * buffer_size + max(
        scratch_size, PACKED_SIZE, 2 * (LANES * width + PADDING)
    )


@compile_inline
def _add_endpoint_counts(lane_count: int, rows: Floats, counts: Floats) -> None:
    """Sum the backward kernel's `endpoint_counts` over the lanes, into `counts` of shape (2, N)."""
    state_count = counts.shape[1]
    for index in range(2 * state_count):
        offset = index // state_count * rows.shape[1] * LANES + index % state_count * lane_count
        total = load_scalar(counts, index)
        for lane in range(lane_count):
            total += load_scalar(rows, offset + lane)
        store_scalar(counts, index, total)


@functools.cache
def get_task_kernel(
    operation: int,
    semiring: int,
    lane_count: int,
    fixed_count: int,
    fixed_width: int,
    has_shadow: bool,
    is_log: bool,
    is_sparse: bool,
    read: Callable[..., bool],
    reads_codes: bool,
    score: Callable[..., bool],
    accumulate: Callable[..., None] | None,
) -> Callable[..., int]:
    """The kernel that reads, scores and recurses. `EmissionKernels` describes the last arguments.

    Its `outputs` for `TRACEBACK` are that kernel's matrix and edges and the path; for `SMOOTHING`,
    the transposed matrix and the posteriors; and for `E_STEP`, the transposed matrix, the sequence
    weights, the two arrays of a `CountAccumulator`, the sums for `accumulate`, and the edges.

    With a `fixed_count`, as for `get_forward_kernel`, the other stages are inlined. A positive
    `fixed_width` is then the column count. `is_log` says whether `score` writes logarithms.
    """
    forward = get_forward_kernel(semiring, lane_count, fixed_count, has_shadow)
    backward = get_backward_kernel(semiring, lane_count, fixed_count, has_shadow)
    traceback = get_traceback_kernel(lane_count, fixed_count)
    is_smoothed = operation in (SMOOTHING, E_STEP)
    exponentiate, write = exponentiate_tiles, write_rows
    if fixed_count:
        read, score, exponentiate, write = map(
            get_inline_version, (read, score, exponentiate, write)
        )
        accumulate = accumulate and get_inline_version(accumulate)

    @compile_kernel
    def run_blocks(
        parameters: tuple[Any, ...],
        memory: Floats,
        all_chunks: Integers,
        blocks: Integers,
        direction: int,
        state_count: int,
        column_count: int,
        observations: tuple[Any, ...],
        matrix: PackedMatrix,
        assumed: Floats,
        computed: Floats,
        final_assumed: Floats,
        final_computed: Floats,
        chunk_results: Floats,
        outputs: tuple[Any, ...],
        span: int,
    ) -> int:
        """Run `blocks` until a stage fails, and return how many ran. `span` is a buffer's size."""
        state_count, column_count = fixed_count or state_count, fixed_width or column_count
        width = (state_count * lane_count + LANES - 1) // LANES
        scratch, empty = view_floats(memory, _BUFFER_COUNT * span, 0), view_floats(memory, 0, 0)
        no_rows = view_floats(memory, 0, 0, 1, LANES)
        message = view_floats(memory, _ROWS * span, 1, width, LANES)
        other_message = view_floats(memory, _OTHER_TILES * span, 1, width, LANES)
        for index in range(len(blocks)):
            block = BLOCK_FIELD_COUNT * index
            first_chunk = load_scalar(blocks, block + FIRST_CHUNK)
            chunks = all_chunks[first_chunk : load_scalar(blocks, block + STOP_CHUNK)]
            row_count = load_scalar(blocks, block + ROW_COUNT)
            tile_count = (row_count * lane_count + LANES - 1) // LANES
            indices = view_integers(memory, _INDICES * span, tile_count * LANES)
            fill_step_indices(chunks, lane_count, direction, indices)
            if reads_codes:
                x = view_integers(memory, _OBSERVATIONS * span, tile_count * LANES)
            else:
                x = view_floats(memory, _OBSERVATIONS * span, tile_count, column_count, LANES)
            scores = tiles = view_floats(memory, _SCORES * span, row_count, width, LANES)
            if lane_count == 1:
                tiles = view_floats(memory, _TILES * span, tile_count, state_count, LANES)
            if not (read(indices, x, *observations) and score(x, tiles, scratch, *parameters)):
                return index
            shifts = empty
            if semiring == SCALED_SEMIRING and is_log:
                shifts = view_floats(memory, _SHIFTS * span, tile_count * LANES)
                exponentiate(tiles, shifts)
            if lane_count == 1:
                convert_scores(tiles, semiring == SCALED_SEMIRING, scores)
            kept_count = 1 if operation == FORWARD_ONLY else row_count
            alphas = view_floats(memory, _ALPHAS * span, kept_count, width, LANES)
            if not forward(
                chunks,
                state_count,
                matrix,
                None,
                assumed,
                final_assumed,
                computed,
                chunk_results,
                scores,
                shifts,
                message,
                alphas,
                no_rows,
                scratch,
            ):
                return index

            if operation == TRACEBACK:
                traceback(
                    chunks,
                    row_count,
                    outputs[0],
                    outputs[1],
                    None,
                    final_assumed,
                    final_computed,
                    alphas,
                    indices,
                    outputs[2],
                )
            if is_smoothed:
                weights, gammas, weighted_betas, endpoints = empty, alphas, other_message, no_rows
                if operation == E_STEP:
                    weights, weighted_betas = outputs[1], scores
                    gammas = view_floats(memory, _GAMMAS * span, row_count, width, LANES)
                    endpoints = view_floats(memory, _OTHER_TILES * span, 2, width, LANES)
                    for offset in range(endpoints.size):
                        store_scalar(endpoints, offset, 0.0)
                if not backward(
                    chunks,
                    row_count,
                    state_count,
                    outputs[0],
                    None,
                    final_assumed,
                    final_computed,
                    weights,
                    scores,
                    alphas,
                    message,
                    weighted_betas,
                    gammas,
                    endpoints,
                    empty,
                    None,
                ):
                    return index
                if operation == E_STEP:
                    _add_endpoint_counts(lane_count, endpoints, outputs[2])
                    sources = view_floats(alphas, 0, row_count - 1, width, LANES)
                    targets = view_floats(scores, width * LANES, row_count - 1, width, LANES)
                    if lane_count == 1:
                        sources = tiles
                        targets = view_floats(
                            memory, _OTHER_TILES * span, tile_count, state_count, LANES
                        )
                        convert_rows(alphas, 0, row_count, sources)
                        convert_rows(scores, 1, row_count, targets)
                    if is_sparse:
                        accumulate_pair_products(sources, targets, outputs[3], outputs[5])
                    else:
                        accumulate_cross_product(sources, targets, outputs[3], scratch, False)
                if lane_count == 1:
                    convert_rows(gammas, 0, row_count, tiles)
                    gammas = tiles
                if operation == SMOOTHING:
                    write(gammas, indices, outputs[1], False)
                if accumulate is not None:
                    accumulate(x, gammas, scratch, outputs[4])
        return len(blocks)

    return run_blocks
