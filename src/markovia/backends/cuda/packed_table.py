"""A transition table on the device, in the layouts that the kernels read."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...core.arrays import Integers
from .. import tuning
from ..numerics import LOG_SEMIRING, SCALED_SEMIRING
from ..table import TransitionTable
from .device import choose_tile_size, count_tiles, get_shared_memory_size, upload_array

_MATRIX_ALIGNMENT = 8  # Of the sizes of a product in cuBLAS. It divides every tile size.
_BYTES_PER_RESIDENT_WEIGHT = 10  # Of shared memory, with an allowance for the pipeline.


class Tiling(NamedTuple):
    """The shape of the work of one program that multiplies messages by the matrix."""

    rows: int  #: Chunks.
    states: int  #: Target states at a time.
    slots: int  #: Incoming edges of each at a time.
    warps: int
    #: With more than 1, the messages and the whole matrix stay on the chip, and a pipeline of this
    #: depth loads the scores.
    stages: int = 1
    is_stepwise: bool = False  #: Whether each step of a recursion is a launch of its own.


class PackedMatrix(NamedTuple):
    """The format of `kernels.transitions`."""

    weights: Tensor
    slot_offsets: Tensor | None
    slot_sources: Tensor | None
    slot_edges: Tensor | None
    tiling: Tiling
    depth: int


def choose_tiling(state_count: int, semiring: int, is_dense: bool, device: torch.device) -> Tiling:
    if not is_dense:
        states = choose_tile_size(state_count, 128)
        return Tiling(max(128 // states, 2), states, 2, 4)
    tilings = tuning.GPU_SCALED_TILINGS if semiring == SCALED_SEMIRING else tuning.GPU_LOG_TILINGS
    size = min((size for size in tilings if size >= state_count), default=None)
    if size is not None and _BYTES_PER_RESIDENT_WEIGHT * size**2 <= get_shared_memory_size(device):
        tiling = Tiling(*tilings[size])
    else:
        tiling = Tiling(*tuning.GPU_PRODUCT_TILING, is_stepwise=True)
    # Each slot has an exp in log space, so few are unrolled.
    return tiling._replace(slots=2, stages=1) if semiring == LOG_SEMIRING else tiling


def get_packed_table(table: TransitionTable, device: torch.device) -> PackedTable:
    """The form of `table` on `device`, which is created once."""
    if (packed := table.cache.get(device)) is None:
        packed = table.cache[device] = PackedTable(table, device)
    return packed


class PackedTable:
    """It keeps no reference to the table, whose cache holds it, so both are freed promptly.

    Attributes:
        log_weights: One for each edge in `pattern`, or K rows of them if the transitions vary.
            Without a pattern, all N * N.
    """

    def __init__(self, table: TransitionTable, device: torch.device) -> None:
        self.state_count = table.state_count
        self.device, self.pattern = device, table.pattern
        endpoint_weights = upload_array(np.array([table.log_initial, table.log_final]), device)
        self.log_initial, self.log_final = endpoint_weights[0], endpoint_weights[1]
        self.log_weights: Tensor = upload_array(table.log_weights, device)
        self.is_varying = table.matrix_indices is not None
        self.is_dense = table.is_dense
        if self.pattern is None and not self.is_dense:
            self.pattern = table.endpoints
            self.log_weights = self.log_weights[*self.edges]
        self._matrices: dict[tuple[int, int], PackedMatrix] = {}

    @cached_property
    def edges(self) -> Tensor:
        """Shape (2, E): the source and target of each edge."""
        pattern = self.pattern or np.indices((self.state_count,) * 2)
        return upload_array(np.array(pattern, np.int32).reshape(2, -1), self.device)

    @cached_property
    def log_matrix(self) -> Tensor:
        if self.pattern is None:
            return self.log_weights
        matrix = self.log_weights.new_full((self.state_count,) * 2, -np.inf)
        return matrix.index_put_(tuple(self.edges), self.log_weights)

    def get_matrix(self, semiring: int, direction: int) -> PackedMatrix:
        """The weights for a recursion. For `direction` -1, they are transposed."""
        if (key := (semiring, direction)) not in self._matrices:
            tiling = choose_tiling(self.state_count, semiring, self.is_dense, self.device)
            if self.is_dense:
                matrix = self.log_matrix if direction > 0 else self.log_matrix.T
                self._matrices[key] = self._pack_dense(matrix, semiring, tiling)
            else:
                assert self.pattern is not None
                sources, targets = self.pattern[::direction]
                self._matrices[key] = self._pack_sparse(sources, targets, tiling)
        return self._matrices[key]

    def _pack_dense(self, log_matrix: Tensor, semiring: int, tiling: Tiling) -> PackedMatrix:
        count, tile_count = self.state_count, count_tiles(self.state_count, tiling.states)
        if tiling.is_stepwise and semiring == SCALED_SEMIRING:
            padding = -count % _MATRIX_ALIGNMENT
            weights = torch.nn.functional.pad(log_matrix.exp(), (0, padding) * 2).contiguous()
            return PackedMatrix(weights, None, None, None, tiling, 0)
        depth = count_tiles(count, tiling.slots) * tiling.slots
        margins = 0, tile_count * tiling.states - count, 0, depth - count
        padded = torch.nn.functional.pad(log_matrix, margins, value=-np.inf)
        weights = padded.reshape(depth, tile_count, -1).transpose(0, 1).contiguous()
        offsets = torch.arange(0, depth * tile_count + 1, depth, device=self.device)
        weights = weights.exp() if semiring == SCALED_SEMIRING else weights
        return PackedMatrix(weights, offsets, None, None, tiling, depth)

    def _pack_sparse(self, sources: Integers, targets: Integers, tiling: Tiling) -> PackedMatrix:
        order = np.argsort(sources, kind="stable")  # Viterbi's ties go to the lowest source.
        pattern, ones = (sources[order], targets[order]), np.ones(self.state_count)
        structure = TransitionTable(ones, np.ones(len(order)), None, pattern)
        (_, offsets, slot_sources), indices = structure.group_edges(tiling.states)
        slots = np.full((2, len(slot_sources) + 1), -1, np.int32)  # An empty tensor has no address.
        slots[0, :-1], slots[1, indices] = slot_sources, order
        sources_tensor, edges = upload_array(slots, self.device)
        return PackedMatrix(
            self.log_weights, upload_array(offsets, self.device), sources_tensor, edges, tiling, 0
        )
