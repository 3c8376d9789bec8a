"""One step through the transitions: rows of messages times the matrix, in three semirings.

Weights are in sliced ELLPACK format. Tile i of the target states has the slots from
`slot_offsets[i]` to `slot_offsets[i + 1]`, and a slot has one incoming edge for each of its states.
A dense matrix has a slot for every source state, and neither `slot_sources` nor `slot_edges`.
"""

import math
import sys

import triton
import triton.language as tl

from ... import numerics

SCALED = tl.constexpr(numerics.SCALED_SEMIRING)
LOG = tl.constexpr(numerics.LOG_SEMIRING)
MAX_PLUS = tl.constexpr(numerics.MAX_PLUS_SEMIRING)
NEGATIVE_INFINITY = tl.constexpr(-math.inf)
MIN_FLOAT = tl.constexpr(-sys.float_info.max)


@triton.jit
def get_finite_shift(logs: tl.tensor) -> tl.tensor:
    """`logs` with 0 for -inf, which is safe to subtract from -inf."""
    return tl.where(logs > NEGATIVE_INFINITY, logs, 0.0)


@triton.jit
def load_edges(
    weights: tl.tensor,
    slot_sources: tl.tensor,
    slot_edges: tl.tensor,
    indices: tl.tensor,
    mask: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """The source states and log weights at `indices` of a sparse matrix's slots."""
    edges = tl.load(slot_edges + indices, mask, -1)
    sources = tl.load(slot_sources + indices, mask, 0)
    return sources, tl.load(weights + edges, edges >= 0, NEGATIVE_INFINITY)


@triton.jit
def _add_term(
    total: tl.tensor,
    maximum: tl.tensor,
    values: tl.tensor,
    factors: tl.tensor,
    SEMIRING: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """`tl.maximum` is avoided, because its test for NaN doubles the instruction count."""
    if SEMIRING == MAX_PLUS:
        total = tl.where(values + factors > total, values + factors, total)
    else:
        term = values + factors
        ratio = tl.exp(-tl.abs(term - maximum))
        total = tl.where(term > maximum, total * ratio + 1.0, total + ratio)
        maximum = tl.where(term > maximum, term, maximum)
    return total, maximum


@triton.jit
def multiply_resident(messages: tl.tensor, matrix: tl.tensor, SEMIRING: tl.constexpr) -> tl.tensor:
    """The scaled or max-plus product of operands that are in registers."""
    if SEMIRING == SCALED:
        product = tl.dot(messages, matrix, out_dtype=tl.float64)
    else:
        product = tl.max(messages[:, :, None] + matrix[None, :, :], 1)
    return product


@triton.jit
def propagate_tile(
    messages: tl.tensor,
    tile: tl.tensor,
    weights: tl.tensor,
    matrix_offsets: tl.tensor,
    slot_offsets: tl.tensor,
    slot_sources: tl.tensor,
    slot_edges: tl.tensor,
    SEMIRING: tl.constexpr,
    ROWS: tl.constexpr,
    STATES: tl.constexpr,
    SLOTS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """Shape (ROWS, STATES): one tile of the product, in log space or max-plus.

    `messages` points to each row's message, and `matrix_offsets` locates each row's matrix. `DEPTH`
    is a dense matrix's slot count in each tile.
    """
    states = tl.arange(0, STATES)[None, :]
    if slot_sources is None:
        start, stop = tile * DEPTH, (tile + 1) * DEPTH
    else:
        start, stop = tl.load(slot_offsets + tile), tl.load(slot_offsets + tile + 1)
    matrices = weights if matrix_offsets is None else weights + matrix_offsets[:, None]
    total = tl.full((ROWS, STATES), NEGATIVE_INFINITY if SEMIRING == MAX_PLUS else 0.0, tl.float64)
    maximum = tl.full((ROWS, STATES), MIN_FLOAT, tl.float64)  # In log space, the scale of `total`.
    for slot in range(start, stop, SLOTS):
        for rank in tl.static_range(SLOTS):
            indices = (slot + rank) * STATES + states
            if slot_sources is None:
                sources, factors = slot - start + rank, tl.load(weights + indices)
            else:
                mask = indices < stop * STATES
                sources, factors = load_edges(matrices, slot_sources, slot_edges, indices, mask)
            values = tl.load(messages[:, None] + sources)
            total, maximum = _add_term(total, maximum, values, factors, SEMIRING)
    if SEMIRING == LOG:
        total = maximum + tl.log(total)
    return total


@triton.jit(do_not_specialize=["step_index"])
def propagate_messages(
    scratch: tl.tensor,
    weights: tl.tensor,
    propagated: tl.tensor,
    step_index: tl.tensor,
    SEMIRING: tl.constexpr,
    ROWS: tl.constexpr,
    STATES: tl.constexpr,
    SLOTS: tl.constexpr,
    DEPTH: tl.constexpr,
    TILE_COUNT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Multiply the messages of the step before `step_index` by a dense matrix."""
    rows = (tl.program_id(0) // TILE_COUNT).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    tile, messages = (
        tl.program_id(0) % TILE_COUNT,
        scratch + (2 * rows + (step_index + 1) % 2) * WIDTH,
    )
    total = propagate_tile(
        messages, tile, weights, None, None, None, None, SEMIRING, ROWS, STATES, SLOTS, DEPTH
    )
    tl.store(propagated + rows[:, None] * WIDTH + tile * STATES + tl.arange(0, STATES), total)
