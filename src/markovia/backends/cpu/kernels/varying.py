"""Transitions that vary by step. A kernel keeps the current matrix of each lane in edge slots.

Slots are copied only at a row where some lane's matrix changes. So a matrix for each sequence costs
little more than a shared one, and a block's memory does not grow with its rows times the edges.
"""

from ....core.arrays import Floats, Integers
from ...simd.compiler import compile_inline, compile_kernel
from ...simd.memory import allocate_indices, load_scalar, store_scalar

#: (values, matrix_indices, slot_indices), or None for a shared table, which compiles to nothing.
#: `values` has shape (K, E). The transition from a block's row r to the next uses the row
#: `matrix_indices[r, lane]` of it, whose edge e is at `slot_indices[e] * lane_count + lane`.
type StepMatrices = tuple[Floats, Integers, Integers] | None


@compile_inline
def _transfer_slots(
    is_load: bool, lane_count: int, matrices: StepMatrices, row: int, other_row: int, slots: Floats
) -> None:
    """Load or flush `slots`, unless `other_row` is not -1 and has the same matrices as `row`."""
    if matrices is None:
        return
    values, indices, slot_indices = matrices
    offsets, is_same = allocate_indices(), other_row >= 0
    for lane in range(lane_count):
        offsets[lane] = indices[row, lane] * len(slot_indices)
        is_same = is_same and indices[row, lane] == indices[other_row, lane]
    for edge in range(0 if is_same else len(slot_indices)):
        slot = load_scalar(slot_indices, edge) * lane_count
        for lane in range(lane_count):
            value = load_scalar(values, offsets[lane] + edge)
            if not is_load:
                store_scalar(values, offsets[lane] + edge, value + load_scalar(slots, slot + lane))
            store_scalar(slots, slot + lane, value if is_load else 0.0)


@compile_inline
def load_step_weights(
    lane_count: int, matrices: StepMatrices, row: int, loaded_row: int, slots: Floats
) -> None:
    """Set `slots` to the log weights out of `row`. They hold those of `loaded_row`, unless -1."""
    _transfer_slots(True, lane_count, matrices, row, loaded_row, slots)


@compile_inline
def flush_step_counts(
    lane_count: int, matrices: StepMatrices, row: int, next_row: int, slots: Floats
) -> None:
    """Move the counts in `slots` to the matrices of `row`, unless `next_row` adds to the same."""
    _transfer_slots(False, lane_count, matrices, row, next_row, slots)


@compile_kernel
def add_matrix_counts(counts: Floats, matrices: Integers, total: Floats) -> None:
    """total[matrices] += counts, without NumPy's temporary array."""
    for index, matrix in enumerate(matrices):
        for edge in range(counts.shape[1]):
            total[matrix, edge] += counts[index, edge]
