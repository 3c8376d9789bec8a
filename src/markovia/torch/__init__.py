"""Differentiable inference on padded batches of PyTorch tensors, on the CPU or a GPU.

B is the batch size, T the padded length and N the state count.
"""

from collections.abc import Sequence

import numpy as np

from ..core.arrays import Array
from ..core.errors import ImpossibleSequenceError
from ..core.extras import require_extra

with require_extra("torch"):
    import torch
    from torch import Tensor

from .autograd import LogPartition
from .inputs import prepare_inputs
from .passes import build_table, run_forward, select_sequences

__all__ = ["compute_log_partition", "compute_viterbi_paths"]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def compute_log_partition(
    scores: Tensor,
    transitions: Tensor,
    *,
    start: Tensor | None = None,
    end: Tensor | None = None,
    lengths: Tensor | Sequence[int] | None = None,
) -> Tensor:
    """Compute the log of the total weight of all state paths, for each sequence of a batch.

    A path's log weight is the sum of its `start`, `scores`, `transitions` and `end` entries. They
    need not be normalized, and -inf excludes a path. The gradient of an entry is its expected count
    under the posterior. There is no second derivative.

    Args:
        scores: Shape (B, T, N): the log score of each state at each step.
        transitions: Log weights from the row's state to the column's. Shape (N, N), or
            broadcastable to (B, T - 1, N, N), where entry t leads from step t to step t + 1.
        start: Shape (N,) or (B, N): the log weights of the first state. By default, 0.
        end: Shape (N,) or (B, N): the log weights of the last state. By default, 0.
        lengths: B integers from 1 to T. By default, T. The later entries of `scores` and
            `transitions` are padding: they may have any value, and their gradient is 0.

    Returns:
        Shape (B,), in float64 if any input is, and otherwise in float32. A sequence with no
        possible path has -inf, and adds nothing to any gradient.

    Raises:
        ValueError: A shape, dtype, device or length is invalid, or an entry that is not padding is
            NaN or +inf.
    """
    layout, tensors = prepare_inputs(scores, transitions, start, end, lengths)
    dtypes = {each.dtype for each in (scores, transitions, start, end) if each is not None}
    dtype = torch.float64 if torch.float64 in dtypes else torch.float32
    totals: Tensor = LogPartition.apply(layout, torch.is_grad_enabled(), *tensors)
    return totals.to(dtype)


@torch.compiler.disable  # type: ignore[untyped-decorator]
@torch.no_grad()
def compute_viterbi_paths(
    scores: Tensor,
    transitions: Tensor,
    *,
    start: Tensor | None = None,
    end: Tensor | None = None,
    lengths: Tensor | Sequence[int] | None = None,
) -> Tensor:
    """Find the state path of maximum weight, for each sequence of a batch.

    Args:
        scores: As in `compute_log_partition`, with shape (B, T, N).
        transitions: As in `compute_log_partition`.
        start: As in `compute_log_partition`.
        end: As in `compute_log_partition`.
        lengths: As in `compute_log_partition`.

    Returns:
        State indices of shape (B, T), in int64. Ties go to lower states. Padding, and every step of
        a sequence with no possible path, has -1.

    Raises:
        ValueError: As in `compute_log_partition`.
    """
    layout, tensors = prepare_inputs(scores, transitions, start, end, lengths)
    scores, table = tensors[0], build_table(layout, *tensors[1:])[0]

    def run_viterbi(selection: Array | slice) -> Tensor:
        if not len(layout.lengths[selection]):
            return torch.full(scores.shape[:2], -1, device=scores.device)
        backend, source = select_sequences(scores, layout, selection)
        path = backend.run_viterbi(table, source)[0]
        return torch.as_tensor(path, dtype=torch.int64, device=scores.device).view(scores.shape[:2])

    try:
        return run_viterbi(slice(None))
    except ImpossibleSequenceError:
        return run_viterbi(run_forward(table, scores, layout) > -np.inf)
