"""Validating the arguments, and converting them under autograd to what a backend reads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.arrays import Array, Integers
from ..core.validation import validate_shape
from ..data.tensors import copy_to_host


class Layout(NamedTuple):
    """The inputs that have no gradient. The last two are as in a `TransitionTable`."""

    state_count: int
    offsets: Integers
    lengths: Integers
    pattern: tuple[Integers, Integers] | None = None
    matrix_indices: Integers | None = None


def as_backend_array(tensor: Tensor) -> Any:
    """A GPU tensor, or a NumPy array. PyTorch's idle CPU threads would spin beside a backend's."""
    return tensor.detach() if tensor.is_cuda else copy_to_host(tensor)


def as_host_array(values: object) -> Array:
    return copy_to_host(values) if isinstance(values, Tensor) else np.asarray(values)


def prepare_inputs(
    scores: Tensor,
    transitions: Tensor,
    start: Tensor | None,
    end: Tensor | None,
    lengths: Tensor | Sequence[int] | None,
) -> tuple[Layout, tuple[Tensor, Tensor, Tensor | None, Tensor | None]]:
    """Validate the inputs, and convert them under autograd to what a source and a table hold."""
    _validate_tensor("scores", scores, scores)
    if scores.ndim != 3 or 0 in scores.shape[1:]:
        shape = tuple(scores.shape)
        raise ValueError(f"scores has shape {shape}, but must have (B, T, N), with T, N >= 1")
    batch_size, step_count, state_count = scores.shape
    offsets = np.arange(batch_size) * step_count
    layout = Layout(state_count, offsets, _validate_lengths(lengths, batch_size, step_count))
    scores = scores.contiguous() if scores.element_size() >= 4 else scores.float().contiguous()
    is_live = None if lengths is None else np.arange(step_count) < layout.lengths[:, None]
    _validate_values("scores", scores, is_live)

    _validate_tensor("transitions", transitions, scores)
    if transitions.shape == (state_count, state_count):
        _validate_values("transitions", transitions)
    else:
        layout, transitions = _gather_matrices(transitions, layout, step_count)

    endpoints, source_scores = [start, end], scores
    for index, (name, logs) in enumerate([("start", start), ("end", end)]):
        if logs is None:
            continue
        _validate_tensor(name, logs, scores)
        if logs.shape not in (shapes := [(state_count,), (batch_size, state_count)]):
            raise _create_shape_error(name, logs, "{} or {}".format(*shapes))
        _validate_values(name, logs)
        if logs.ndim == 2:  # A table has one start and one end, so these go into the scores.
            scores = scores.to(torch.float64, copy=scores is source_scores)
            steps = np.arange(batch_size), (layout.lengths - 1) * (name == "end")
            indices = tuple(torch.as_tensor(each, device=scores.device) for each in steps)
            scores.index_put_(indices, logs.double(), accumulate=True)
            endpoints[index] = None
    return layout, (scores, transitions, endpoints[0], endpoints[1])


def _validate_tensor(name: str, tensor: object, scores: Tensor) -> None:
    if not (isinstance(tensor, Tensor) and tensor.is_floating_point()):
        kind = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise ValueError(f"{name} must be a floating-point tensor, not {kind}")
    if tensor.layout != torch.strided:
        raise ValueError(f"{name} must be dense, with -inf for a weight of 0, not {tensor.layout}")
    if tensor.device != scores.device:
        raise ValueError(f"{name} is on {tensor.device}, but scores is on {scores.device}")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise ValueError(f"{name} is on {tensor.device}, but must be on the CPU or a CUDA device")


def _create_shape_error(name: str, tensor: Tensor, expected: str) -> ValueError:
    shape = tuple(tensor.shape)
    return ValueError(f"{name} has shape {shape}, but must have {expected} to match scores")


def _validate_lengths(lengths: object, batch_size: int, step_count: int) -> Integers:
    if lengths is None:
        return np.full(batch_size, step_count)
    values = as_host_array(lengths)
    if values.size and values.dtype.kind not in "iu":
        raise ValueError(f"lengths must be integers, not {values.dtype}")
    validate_shape(values.shape, (batch_size,), "lengths", "scores")
    for index in np.flatnonzero((values < 1) | (values > step_count))[:1]:
        raise ValueError(f"lengths[{index}] is {values[index]}, but must be from 1 to {step_count}")
    return values.astype(np.int64)


def _validate_values(name: str, tensor: Tensor, is_live: Array | None = None) -> None:
    """Refuse NaN and +inf, except where `is_live`, a mask over the leading axes, is False."""
    if not tensor.numel() or (values := as_backend_array(tensor)).max() < np.inf:
        return
    is_valid = values < np.inf
    if is_live is not None:
        is_valid[~is_live] = True
    if not is_valid.all():
        index = np.unravel_index(int((is_valid * 1).argmin()), tensor.shape)
        entry = f"{name}[{', '.join(map(str, index))}]"
        raise ValueError(f"{entry} is {tensor[index].item()}, but must be finite or -inf")


def _gather_matrices(transitions: Tensor, layout: Layout, step_count: int) -> tuple[Layout, Tensor]:
    """Validate transitions that vary, and convert them to a table's `log_weights` under autograd.

    Only the entries that are finite in some matrix are kept. No step refers to one that is padding.
    """
    batch_size, state_count = len(layout.lengths), layout.state_count
    full_shape = batch_size, step_count - 1, state_count, state_count
    sizes = zip(transitions.shape[::-1], full_shape[::-1], strict=False)
    if transitions.ndim not in (3, 4) or any(size not in (1, full) for size, full in sizes):
        expected = f"{full_shape[2:]}, or 3 or 4 axes that broadcast to {full_shape},"
        raise _create_shape_error("transitions", transitions, expected)
    if not (transitions.requires_grad and torch.is_grad_enabled()):  # Undo any `expand`.
        transitions = transitions[tuple(slice(None if n else 1) for n in transitions.stride())]

    is_live = np.zeros(transitions.shape[:-2], bool)
    indices = np.broadcast_to(np.arange(is_live.size).reshape(is_live.shape), full_shape[:2])
    is_live.ravel()[indices[np.arange(1, step_count) < layout.lengths[:, None]]] = True
    _validate_values("transitions", transitions, is_live)
    matrices = transitions.expand(*is_live.shape, *full_shape[2:]).reshape(-1, state_count**2)
    live_indices = np.flatnonzero(is_live)
    if len(live_indices) <= 1:
        return layout, matrices[live_indices].sum(0).view(state_count, state_count)

    values = as_backend_array(matrices)
    is_edge = as_host_array(values[live_indices[0]] > -np.inf)
    if not is_edge.all():
        is_edge = as_host_array((values > -np.inf)[live_indices].any(0))
        is_edge[0] |= not is_edge.any()  # A pattern is never empty.
        matrices = matrices if is_edge.all() else matrices[:, np.flatnonzero(is_edge)]
    matrix_indices = np.full((batch_size, step_count), live_indices[0])
    np.copyto(matrix_indices[:, 1:], indices, where=is_live.ravel()[indices])
    pattern = np.divmod(np.flatnonzero(is_edge), state_count)
    layout = layout._replace(pattern=pattern, matrix_indices=matrix_indices.ravel())
    return layout, matrices.double().contiguous()
