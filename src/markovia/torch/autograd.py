"""The log partition function as a node of the autograd graph."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backends.interface import Gradients
from ..backends.table import LogTransitionTable
from ..core.arrays import Array, Floats
from ..core.errors import ImpossibleSequenceError
from ..data.tensors import copy_to_host
from .inputs import Layout, as_backend_array, as_host_array
from .passes import build_table, run_forward, select_sequences


class LogPartition(torch.autograd.Function):
    """One pass gives the totals and the gradients of their sum, which `backward` usually scales.

    Edge counts are summed over the sequences, so unequal upstream gradients take a second pass.
    """

    @staticmethod
    def forward(context: Any, layout: Layout, is_grad_enabled: bool, *inputs: Any) -> Tensor:
        scores, (table, shifts) = inputs[0], build_table(layout, *inputs[1:])
        gradients, saved = None, []
        if is_grad_enabled and any(context.needs_input_grad):  # That ignores the caller's mode.
            with suppress(ImpossibleSequenceError):
                gradients = _compute_gradients(table, scores, layout, np.ones(len(scores)))
                saved = [torch.as_tensor(each) for each in gradients[:2]]
        totals = (
            as_host_array(gradients.totals) if gradients else run_forward(table, scores, layout)
        )
        context.save_for_backward(*inputs, *saved)
        context.layout, context.is_possible = layout, totals > -np.inf
        context.has_unused_gradients = bool(saved)
        return torch.as_tensor(totals + shifts, device=scores.device)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(context: Any, total_gradients: Tensor) -> tuple[Tensor | None, ...]:
        tensors, layout = context.saved_tensors, context.layout
        scores, *_ = inputs = tensors[:4]
        rows, counts = _weight_gradients(context, inputs, tensors[4:], total_gradients)
        getters: list[Callable[[], Floats]] = [
            lambda: rows.reshape(scores.shape),
            lambda: counts,
            lambda: rows[layout.offsets].sum(0),
            lambda: rows[layout.offsets + layout.lengths - 1].sum(0),
        ]
        gradients: list[Tensor | None] = [None, None]
        for get_gradient, is_needed in zip(getters, context.needs_input_grad[2:], strict=True):
            gradient = torch.as_tensor(get_gradient(), device=scores.device) if is_needed else None
            if is_needed and torch.is_grad_enabled():
                gradient = _RefuseGradient.apply(gradient, total_gradients, *inputs)
            gradients.append(gradient)
        return tuple(gradients)  # Autograd converts each to the dtype of its input.


class _RefuseGradient(torch.autograd.Function):
    """Raises if it is differentiated. `once_differentiable` can silently drop the term instead."""

    @staticmethod
    def forward(_: Any, value: Tensor, *dependencies: Tensor | None) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(*_: Any) -> Any:
        raise RuntimeError("compute_log_partition has no second derivative (double backward)")


def _compute_gradients(
    table: LogTransitionTable,
    scores: Tensor,
    layout: Layout,
    weights: Floats,
    selection: Array | slice = slice(None),
) -> Gradients:
    """Of the sequences at `selection`, each with its entry of `weights`."""
    if not len(weights := weights[selection]):
        return Gradients(np.zeros(scores.flatten(0, 1).shape), np.zeros(table.shape), weights)
    backend, source = select_sequences(scores, layout, selection)
    return backend.compute_gradients(table, source, weights)


def _weight_gradients(
    context: Any, inputs: tuple[Any, ...], saved: tuple[Tensor, ...], total_gradients: Tensor
) -> tuple[Floats, Floats]:
    """The gradients for the rows of scores and for the transitions, given those of the totals."""
    scores, layout, is_possible = inputs[0], context.layout, context.is_possible
    weights = copy_to_host(total_gradients)
    distinct_weights = set(weights.tolist())
    is_scalable = (
        (len(distinct_weights) == 1 or not inputs[1].requires_grad)
        and math.isfinite(sum(distinct_weights))
        and bool(saved)
    )
    if is_scalable and context.has_unused_gradients:
        # They are modified and returned. `data` hides that from autograd's version check.
        rows, counts = (as_backend_array(each.data) for each in saved)
        context.has_unused_gradients = False
    else:
        # With `retain_graph`, every backward pass must round in the same way.
        pass_weights = np.ones(len(weights)) if is_scalable else weights
        table = build_table(layout, *inputs[1:])[0]
        rows, counts, _ = _compute_gradients(table, scores, layout, pass_weights, is_possible)
    if is_scalable and distinct_weights - {1.0}:
        by_sequence = rows.reshape(len(weights), -1)
        by_sequence *= as_backend_array(total_gradients)[:, None]
        counts *= weights.item(0)
    return rows, counts
