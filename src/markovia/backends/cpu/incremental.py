"""The forward kernel on a few steps at a time, with buffers that are reused between calls."""

import numpy as np

from ...core.arrays import Floats, make_read_only
from ..interface import LikelihoodSource
from ..simd.prefetch import build_tile_indices
from ..simd.vectors import LANES
from .kernels.chunks import FIELD_COUNT, LENGTH
from .kernels.forward import get_forward_kernel
from .kernels.workspace import Workspace
from .packed_table import PackedTable
from .scoring import compute_score_tiles

_FIRST_STEP = build_tile_indices(0, 1)
_EMPTY = np.empty(0)


class CpuIncrementalRecursion:
    """Implements `IncrementalRecursion`. Row 0 of each buffer repeats the previous step."""

    def __init__(self, table: PackedTable, semiring: int) -> None:
        self.table, self.kernel = table, get_forward_kernel(semiring, 1, 0, False)
        if table.is_varying:  # The kernel loads each step's weights into these slots.
            (log_weights, *slots), self.slot_indices = table.get_edge_slots(1)
            self.matrix = np.full((len(log_weights), 1), -np.inf), *slots
        else:
            self.matrix = table.get_packed_matrix(semiring, 1)
        self.workspace, self.scoring_workspace = Workspace(), Workspace()
        self.chunk, self.result = np.zeros((1, FIELD_COUNT), np.int64), np.empty((1, 2))
        self.message = np.full((1, table.padded_state_count), -np.inf)
        self.step_count = 0

    def score_step(self, source: LikelihoodSource, index: int) -> Floats:
        step_indices = build_tile_indices(index, 1) if index else _FIRST_STEP
        return compute_score_tiles(source, step_indices, self.scoring_workspace)[:, :, 0]

    def run_steps(
        self, message: Floats, is_prediction: bool, scores: Floats, weights: Floats | None = None
    ) -> tuple[Floats, Floats, float]:
        if len(scores) != self.step_count:
            self._resize_buffers(len(scores))
        table = self.table
        self.message[0, : table.state_count], self.scores[1:] = message, scores
        self.chunk[0, LENGTH] = len(scores) + (not is_prediction)
        messages = self.message, table.final_message, self.message, self.result
        buffers, step_weights = self.buffers[is_prediction], None
        if weights is not None:
            rows = np.arange(is_prediction, len(scores))[:, None]
            step_weights = make_read_only(weights), rows, self.slot_indices
        self.kernel(self.chunk, table.state_count, self.matrix, step_weights, *messages, *buffers)
        return self.alphas[1:], self.shifts, self.result.item(0)

    def _resize_buffers(self, step_count: int) -> None:
        width, row_count = self.table.padded_state_count // LANES, step_count + 1
        predictions = self.workspace.get_tiles("predictions", 1, width)
        scores = self.workspace.get_tiles("scores", row_count, width)
        alphas = self.workspace.get_tiles("alphas", row_count, width)
        scales = self.workspace.get_tiles("scales", row_count, 2)
        scores[:] = -np.inf
        self.scores = scores.reshape(row_count, -1)[:, : self.table.state_count]
        self.alphas = alphas.reshape(row_count, -1)[:, : self.table.state_count]
        self.scores[0] = 0.0
        self.step_count, self.shifts = step_count, scales[1:, 1, 0]
        self.buffers = [
            (scores[i:], _EMPTY, predictions, alphas[i:], scales[i:], _EMPTY) for i in (0, 1)
        ]
