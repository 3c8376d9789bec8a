"""Smoothing and decoding of one sequence whose steps arrive in blocks."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..backends import tuning
from ..backends.interface import IncrementalRecursion, Recursion
from ..backends.numerics import MIN_SCALED_SUM
from ..backends.routines.backpointers import (
    TIE_TOLERANCE,
    find_coalescence_point,
    follow_backpointers,
)
from ..backends.selection import get_backend
from ..backends.table import TransitionTable
from ..core.arrays import Floats, Integers
from ..core.special import logsumexp
from .decoding import compute_backpointers
from .prediction import propagate_log_messages

# With more pending steps than this, the decoder searches for a coalescence point only after they
# have grown by 1 / _GROWTH_DIVISOR, which keeps the total cost linear.
_MAX_EAGER_STEP_COUNT = 256
_GROWTH_DIVISOR = 8
_RESCALING_INTERVAL = 4


def bind_features(table: TransitionTable, features: Floats) -> TransitionTable:
    """`table`, with the transition into its step t determined by row t of `features`.

    That is a design row or, for a table with `matrix_indices`, the weight of each edge.
    """
    if table.matrix_indices is not None:
        return TransitionTable(
            table.initial, features, None, table.pattern, np.arange(len(features))
        )
    if table.edge_logits is None:
        return table
    return replace(table, edge_logits=replace(table.edge_logits, features=features))


def run_steps(
    recursion: IncrementalRecursion,
    table: TransitionTable,
    message: Floats,
    is_prediction: bool,
    scores: Floats,
    features: Floats,
) -> tuple[Floats, Floats, float]:
    """`recursion.run_steps`, on one cache-sized range at a time, with its weights if they vary."""
    is_varying = table.is_varying
    stride = tuning.FUSED_BUFFER_SIZE // table.state_count ** (1 + is_varying) + 16
    if not is_varying and len(scores) <= stride:
        return recursion.run_steps(message, is_prediction, scores)
    table, total = bind_features(table, features), 0.0
    rows, shifts = np.empty(scores.shape), np.empty(len(scores))
    for start in range(0, len(scores), stride):
        span = slice(start, min(start + stride, len(scores)))
        weights = (
            table.compute_step_log_weights(np.arange(start, span.stop)) if is_varying else None
        )
        shift = float(np.nan_to_num(message.max(), neginf=0.0)) if start else 0.0
        rows[span], shifts[span], total = recursion.run_steps(
            message - shift, is_prediction, scores[span], weights
        )
        shifts[start] += shift
        message, is_prediction = rows[span.stop - 1], False
    return rows, shifts, total + float(shifts[:start].sum() + shift)


def count_features(table: TransitionTable) -> int:
    """The width of the `features` that the classes here take: 0 for constant transitions."""
    if table.matrix_indices is not None:
        return table.shape[1]
    return table.edge_logits.features.shape[1] if table.edge_logits else 0


class FixedLagSmoother:
    """The posterior of each step, given the observations up to `lag` steps after it.

    Attributes:
        window: Shape (2, K, N): the log filtered probabilities and the shifted log scores of the
            last K steps, which have fewer than `lag` successors.
        features: The design row of the transition into each of those steps.
    """

    def __init__(self, table: TransitionTable, lag: int) -> None:
        self.table, self.lag = table, lag
        self.window = np.empty((2, 0, table.state_count))
        self.features = np.empty((0, count_features(table)))

    def process_steps(self, log_filtered: Floats, scores: Floats, features: Floats) -> Floats:
        """Append rows of shape (T, N). Return the posteriors of steps that leave the window."""
        state_count, stop = self.table.state_count, 0
        posteriors = np.empty((max(self.window.shape[1] + len(scores) - self.lag, 0), state_count))
        size = state_count**2 if self.table.is_varying else state_count
        stride = max(tuning.FUSED_BUFFER_SIZE // size, self.lag)
        for offset in range(0, len(scores), stride):
            rows = slice(offset, offset + stride)
            shifted_scores = scores[rows] - _compute_row_maxima(scores[rows])[:, None]
            window = np.concatenate([self.window, [log_filtered[rows], shifted_scores]], axis=1)
            window_features = np.concatenate([self.features, features[rows]])
            if count := max(window.shape[1] - self.lag, 0):
                inputs = bind_features(self.table.without_final, window_features), window, self.lag
                block, stop = _smooth_scaled(*inputs), stop + count
                posteriors[stop - count : stop] = _smooth_logs(*inputs) if block is None else block
            self.window, self.features = window[:, count:].copy(), window_features[count:].copy()
        return posteriors

    def smooth_pending_steps(self) -> Floats:
        """The posteriors of the steps in `window`, given that the sequence ends with them."""
        log_filtered, scores = self.window
        betas = np.tile(self.table.log_final, (len(scores), 1))
        table = bind_features(self.table.without_final, self.features).reversed
        for step in np.arange(len(betas) - 1, 0, -1)[:, None]:
            betas[step - 1] = propagate_log_messages(table, betas[step] + scores[step], step)
        return _compute_softmax(log_filtered + betas)


def _smooth_logs(table: TransitionTable, window: Floats, lag: int) -> Floats:
    """The posteriors of the steps of `window` that have `lag` successors, all in one batch."""
    count, steps = window.shape[1] - lag, np.arange(window.shape[1])
    betas = np.zeros((count, table.state_count))
    for offset in range(lag, 0, -1):
        rows = slice(offset, offset + count)
        betas = propagate_log_messages(table.reversed, betas + window[1, rows], steps[rows])
    return _compute_softmax(window[0, :count] + betas)


@np.errstate(under="ignore")
def _smooth_scaled(table: TransitionTable, window: Floats, lag: int) -> Floats | None:
    """`_smooth_logs` in probabilities, or None if that is slower or fails the underflow guard."""
    count, state_count = window.shape[1] - lag, table.state_count
    if not table.is_dense or (table.is_varying and state_count**2 * lag > tuning.MAX_BUFFER_SIZE):
        return None
    filtered, scores = np.exp(window.mT, order="C")  # NumPy is faster along the long axis.
    matrices = None
    if table.is_varying:
        log_matrices = table.compute_step_log_matrices(np.arange(window.shape[1]))
        matrices = np.exp(log_matrices.transpose(1, 2, 0), order="C")
    betas = np.ones((state_count, count))
    for offset in range(lag, 0, -1):
        rows = slice(offset, offset + count)
        betas *= scores[:, rows]
        betas = (
            table.matrix @ betas
            if matrices is None
            else np.einsum("ijt,jt->it", matrices[..., rows], betas)
        )
        if not betas.min() >= MIN_SCALED_SUM:
            return None
        if offset % _RESCALING_INTERVAL == 0:
            betas /= betas.max(axis=0)
    betas *= filtered[:, :count]
    return np.asarray(betas / betas.sum(axis=0)).T


def _compute_row_maxima(rows: Floats) -> Floats:
    """NumPy reduces a short last axis slowly."""
    return np.asarray(np.ascontiguousarray(rows.T).max(axis=0))


def _compute_softmax(log_weights: Floats) -> Floats:
    return np.exp(log_weights - logsumexp(log_weights)[:, None])


class OnlineViterbiDecoder:
    """Emits the Viterbi path up to the last step at which all surviving paths coalesce.

    Attributes:
        blocks: Viterbi's log messages since that step, as arrays of shape (K, N).
        features: The design row of the transition into each of those steps, likewise.
        is_first_row_emitted: Whether the state of the first row of `blocks` has been emitted.
    """

    def __init__(self, table: TransitionTable) -> None:
        self.table, self.blocks = table, [np.empty((0, table.state_count))]
        self.features = [np.empty((0, count_features(table)))]
        self.is_first_row_emitted, self._unchecked_count = False, 0

    @cached_property
    def _recursion(self) -> IncrementalRecursion:
        table = self.table.without_final
        return get_backend().create_incremental_recursion(table, Recursion.VITERBI)

    def __copy__(self) -> OnlineViterbiDecoder:
        decoder = object.__new__(type(self))
        vars(decoder).update(vars(self), blocks=self.blocks.copy(), features=self.features.copy())
        return decoder

    def replace_table(self, table: TransitionTable, blocks: list[Floats]) -> None:
        """Continue on a table with more states, with `blocks` as the pending messages."""
        self.table, self.blocks = table, blocks
        vars(self).pop("_recursion", None)

    def process_steps(self, scores: Floats, features: Floats, log_start: Floats) -> Integers:
        """Append log scores of shape (T, N). Return the state indices that have become final.

        `log_start` is read only by the first call.
        """
        is_first = not len(self.blocks[-1])
        message = log_start if is_first else self.blocks[-1][-1]
        inputs = message - message.max(), is_first, scores, features
        deltas = run_steps(self._recursion, self.table, *inputs)[0]
        self.blocks.append(deltas if deltas.base is None else deltas.copy())
        self.features.append(features)
        self._unchecked_count += len(scores)
        checked_count = len(self.blocks[0])
        if checked_count > max(_MAX_EAGER_STEP_COUNT, self._unchecked_count * _GROWTH_DIVISOR):
            return np.empty(0, np.int32)
        deltas, features = np.concatenate(self.blocks), np.concatenate(self.features)
        pointers = compute_backpointers(bind_features(self.table, features), deltas)
        scratch = np.empty((2, self.table.state_count), np.int64)
        step, state = find_coalescence_point(pointers, deltas[-1], scratch)
        self.blocks, self._unchecked_count = [deltas[max(step, 0) :].copy()], 0
        self.features = [features[max(step, 0) :].copy()]
        if step < 0:
            return np.empty(0, np.int32)
        path, self.is_first_row_emitted = self._trace_path(pointers, step, state), True
        return path

    def decode_pending_steps(self) -> Integers:
        """The state indices not yet emitted, given that the sequence ends now."""
        deltas = np.concatenate(self.blocks)
        if not len(deltas):
            return np.empty(0, np.int32)
        final_scores = deltas[-1] + self.table.log_final
        state = int(np.argmax(final_scores + TIE_TOLERANCE >= final_scores.max()))
        table = bind_features(self.table, np.concatenate(self.features))
        return self._trace_path(compute_backpointers(table, deltas), len(deltas) - 1, state)

    def _trace_path(self, pointers: Integers, step: int, state: int) -> Integers:
        path = np.empty(step + 1, np.int32)
        follow_backpointers(pointers, step, state, path)
        return path[int(self.is_first_row_emitted) :]
