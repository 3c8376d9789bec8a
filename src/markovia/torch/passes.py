"""The arguments of a backend's pass, from tensors that `prepare_inputs` has converted."""

import numpy as np
from torch import Tensor

from ..backends.densities import PrecomputedDensity
from ..backends.interface import Backend, LikelihoodSource
from ..backends.observations import NumericObservations
from ..backends.selection import get_backend
from ..backends.table import LogTransitionTable
from ..core.arrays import Array, Floats, Integers
from ..data.sequences import wrap_padded_rows
from ..data.tensors import copy_to_host
from .inputs import Layout, as_backend_array, as_host_array


def select_sequences(
    scores: Tensor, layout: Layout, selection: Array | slice
) -> tuple[Backend, LikelihoodSource]:
    """The backend of `scores`, and a source of the sequences at `selection`, which is not empty."""
    state_count = scores.shape[2]
    rows = as_backend_array(scores).reshape(-1, state_count)
    sequences = wrap_padded_rows(rows, layout.offsets[selection], layout.lengths[selection])
    observations = NumericObservations(sequences, state_count, None)
    source = LikelihoodSource(PrecomputedDensity(state_count), observations)
    return get_backend(sequences, allow_tensors=True), source


def run_forward(table: LogTransitionTable, scores: Tensor, layout: Layout) -> Floats:
    if not len(scores):
        return np.empty(0)
    backend, source = select_sequences(scores, layout, slice(None))
    return as_host_array(backend.run_forward(table, source))


def build_table(
    layout: Layout, transitions: Tensor, start: Tensor | None, end: Tensor | None
) -> tuple[LogTransitionTable, Floats]:
    """The table, and for each sequence the log weight that it omits from every path."""
    shifts = np.zeros(len(layout.lengths))

    def subtract_maximum(tensor: Tensor | None, count_per_path: Integers | int) -> Floats:
        if tensor is None:
            return np.zeros(layout.state_count)
        logs: Floats = copy_to_host(tensor).astype(np.float64)
        if (maximum := logs.max()) > -np.inf:
            logs -= maximum
            shifts[:] += maximum * count_per_path
        return logs

    if layout.pattern:
        log_weights = as_backend_array(transitions)
    else:
        log_weights = subtract_maximum(transitions, layout.lengths - 1)
    logs = subtract_maximum(start, 1), log_weights, subtract_maximum(end, 1)
    is_constant = not transitions.requires_grad
    return LogTransitionTable(*logs, layout.pattern, layout.matrix_indices, is_constant), shifts
