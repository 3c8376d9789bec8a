"""A transition table in the layouts that the kernels read."""

import functools
import math
from functools import cached_property

import numpy as np

from ...core.arrays import Floats, Integers
from .. import tuning
from ..numerics import LOG_SEMIRING, SCALED_SEMIRING
from ..simd.elementary import MIN_SCALED_PROBABILITY
from ..simd.vectors import LANES, PANEL_SIZE
from ..table import EdgeSlots, TransitionTable
from .kernels.products import PackedMatrix, pack_dense
from .kernels.rows import fill_logs
from .kernels.workspace import allocate_aligned

NO_OFFSETS, NO_SOURCES = np.empty(0, np.int64), np.empty(0)
_TRANSPOSED = -1  # In place of a semiring, in the key of a packed matrix.
_BASELINE_FIELDS = "initial_message", "final_message", "is_dense", "is_full"


def get_packed_table(table: TransitionTable) -> PackedTable:
    """The packed form of `table`, which shares its arrays and is created once."""
    if (packed := table.cache.get(PackedTable)) is None:
        # The copy avoids a reference cycle.
        packed = table.cache[PackedTable] = PackedTable(table.copy_uncached())
    return packed


@functools.lru_cache(maxsize=64)
def _get_uniform_message(state_count: int) -> Floats:
    """The result is shared, so it must not be modified."""
    return np.where(np.arange(-(-state_count // LANES) * LANES) < state_count, 0.0, -np.inf)[None]


class PackedTable:
    """Rows of log weights are padded with -inf to `padded_state_count` columns."""

    def __init__(self, unpacked: TransitionTable, is_reversed: bool = False) -> None:
        self.unpacked, self.state_count = unpacked, unpacked.state_count
        self.padded_state_count = -(-self.state_count // LANES) * LANES
        self.is_varying, self.is_reversed = unpacked.is_varying, is_reversed
        self._matrices: dict[tuple[int, int], PackedMatrix] = {}
        self._edge_slots: dict[int, tuple[EdgeSlots, Integers]] = {}
        if unpacked.baseline is not None:
            shared = vars(get_packed_table(unpacked.baseline))
            vars(self).update({name: shared[name] for name in _BASELINE_FIELDS})
            return
        self.is_dense = unpacked.is_dense
        self.is_full = unpacked.edge_count == self.state_count**2
        self.final_message = _get_uniform_message(self.state_count)
        self.initial_message = self.final_message.copy()
        self.initial_message[0, : self.state_count] = unpacked.log_initial
        if unpacked.final is not None:
            self.final_message = self.pad_log_rows(unpacked.log_final[None])

    @cached_property
    def reaches_all_states(self) -> bool:
        """Whether every state is possible at step 1. Otherwise the underflow guard must fail."""
        table = self.unpacked
        return self.is_full or bool(table.matrix[table.initial > 0].any(axis=0).all())

    @cached_property
    def reversed(self) -> PackedTable:
        return PackedTable(self.unpacked.reversed, not self.is_reversed)

    @cached_property
    def can_scale(self) -> bool:
        """Whether a shadow or a sparse product can run: neither flushes a weight."""
        if self.is_varying:
            return False
        logs = self.unpacked.log_weights
        return not ((logs > -np.inf) & (logs < math.log(MIN_SCALED_PROBABILITY))).any()

    @cached_property
    def needs_shadow(self) -> bool:
        """Whether the zeros of a table that is not full are likely to fail the plain guard."""
        is_plain = self.is_dense and self.reaches_all_states and self.may_be_primitive
        return not is_plain and self.can_scale

    @cached_property
    def edge_pairs(self) -> Integers:
        """The source and target of each edge, with shape (E, 2)."""
        return np.stack(self.unpacked.endpoints, axis=1).astype(np.int64)

    @cached_property
    def may_be_primitive(self) -> bool:
        """False if the chain is reducible or periodic. A large one must only not be one-way."""
        table, count = self.unpacked, self.state_count
        is_large = count > tuning.MAX_PRIMITIVITY_TEST_STATE_COUNT
        if table.matrix_indices is not None or self.is_full:
            return True
        if is_large:
            sources, targets = table.endpoints
            return bool((sources < targets).any() and (sources > targets).any())
        reachable = np.sign(table.matrix)
        for _ in range(2 * count.bit_length()):  # Wielandt's bound: the power N**2 suffices.
            reachable = np.sign(reachable @ reachable)
        return bool(reachable.all())

    @cached_property
    def log_incoming(self) -> Floats:
        """Row j holds the log weights of the transitions into state j."""
        return self.pad_log_rows(self.unpacked.log_matrix.T)

    @cached_property
    def log_outgoing(self) -> Floats:
        """Row i holds the log weights of the transitions out of state i."""
        return self.pad_log_rows(self.unpacked.log_matrix)

    def pad_log_rows(self, rows: Floats) -> Floats:
        padded = np.full((len(rows), self.padded_state_count), -np.inf)
        padded[:, : self.state_count] = rows
        return padded

    def get_packed_matrix(self, semiring: int, lane_count: int) -> PackedMatrix:
        """The weights in the format of `kernels.products`."""
        if (matrix := self._matrices.get((semiring, lane_count))) is None:
            if semiring != LOG_SEMIRING and self.is_dense:
                matrix = self._pack_panels(semiring, lane_count)
            else:
                matrix = self.get_edge_slots(lane_count)[0]
                matrix = (np.exp(matrix[0]), *matrix[1:]) if semiring == SCALED_SEMIRING else matrix
            self._matrices[semiring, lane_count] = matrix
        return matrix

    def get_edge_slots(self, lane_count: int) -> tuple[EdgeSlots, Integers]:
        """`group_edges`, with as many targets in a group as a vector holds states."""
        if (slots := self._edge_slots.get(lane_count)) is None:
            slots = self._edge_slots[lane_count] = self.unpacked.group_edges(LANES // lane_count)
        return slots

    def get_transposed_matrix(self, lane_count: int) -> PackedMatrix:
        """The scaled matrix of `reversed`, without the cost of building that table."""
        if not self.is_dense:
            return self.reversed.get_packed_matrix(SCALED_SEMIRING, lane_count)
        if (matrix := self._matrices.get((_TRANSPOSED, lane_count))) is None:
            matrix = self._matrices[_TRANSPOSED, lane_count] = self._pack_panels(
                SCALED_SEMIRING, lane_count, True
            )
        return matrix

    def overwrite_weights(
        self, initial: Floats, weights: Floats, final: Floats | None = None
    ) -> None:
        """Overwrite the weights of a dense `unpacked`, the messages and the scaled matrices."""
        matrix = self.unpacked.weights
        matrix[:] = weights
        fill_logs(initial.copy(), self.initial_message)
        if final is not None:
            fill_logs(final.copy(), self.final_message)
        for (kind, lane_count), (packed, _, _) in self._matrices.items():
            pack_dense(matrix, kind == _TRANSPOSED, PANEL_SIZE * LANES // lane_count, True, packed)

    def share_transposed_matrices(self) -> None:
        """Let `reversed` use this table's arrays, so that `overwrite_weights` covers it."""
        for lane_count in 1, LANES:
            matrix = self.get_transposed_matrix(lane_count)
            self.reversed._matrices[SCALED_SEMIRING, lane_count] = matrix

    def _pack_panels(
        self, semiring: int, lane_count: int, is_transposed: bool = False
    ) -> PackedMatrix:
        span, is_scaled = PANEL_SIZE * LANES // lane_count, semiring == SCALED_SEMIRING
        size = self.state_count * -(-self.state_count // span) * span
        packed = allocate_aligned(size) if self.state_count > LANES else np.empty(size)
        matrix = self.unpacked.matrix if is_scaled else self.unpacked.log_matrix
        pack_dense(matrix.copy(), is_transposed, span, is_scaled, packed)
        return packed, NO_OFFSETS, NO_SOURCES
