"""Running a pass over chunks so that the result is that of the whole sequences.

The message at each chunk boundary is estimated, and all chunks run in parallel. Each estimate is
then compared with the message that the preceding chunk computed. Chunks after a mismatch run
again in order, which in the worst case is the sequential recursion.
"""

import functools
import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array, Floats, Integers
from ...core.threads import reduce_tasks
from ...data.sequences import Sequences
from .. import tuning
from ..interface import LikelihoodSource, create_impossible_error
from ..numerics import LOG_SEMIRING, MAX_PLUS_SEMIRING, SCALED_SEMIRING
from ..table import TransitionTable
from .chunking import (
    Chunking,
    create_sequence_chunks,
    create_splitter,
    get_single_range,
    may_split,
    reverse_chunks,
)
from .evaluators.base import get_evaluator
from .kernels.chunks import (
    CHUNK_INDEX,
    FIRST_CHUNK,
    LEFT_BOUNDARY,
    RIGHT_BOUNDARY,
    SEQUENCE_INDEX,
    START_INDEX,
    STOP_CHUNK,
)
from .messages import BoundaryMessages
from .operations import PROPAGATE_MESSAGES, can_fuse
from .packed_table import PackedTable, get_packed_table
from .scheduler import BlockCallback, FusedCallback, RecursionPass


class PassResult(NamedTuple):
    """`chunk_results` is as in `RecursionPass`, and `task_results` come from the callback."""

    chunks: Integers
    chunk_results: Floats
    task_results: list[Any]
    sequences: Sequences

    def sum_by_sequence(self) -> Floats:
        """The log total of each sequence."""
        totals = self.chunk_results[:, 0]
        if len(totals) > len(self.sequences.lengths):
            return np.add.reduceat(totals, np.flatnonzero(self.chunks[:, LEFT_BOUNDARY] == 0))
        return totals.copy()

    def require_finite_totals(self) -> Floats:
        """`sum_by_sequence`, but raises for an impossible sequence."""
        totals = self.sum_by_sequence()
        if (totals.item() if len(totals) == 1 else totals.min()) > -np.inf:
            return totals
        index = self.chunk_results[:, 0].argmin()
        sequence_index, start = self.chunks[index, [SEQUENCE_INDEX, START_INDEX]].tolist()
        step_count = start - self.sequences.offsets[sequence_index] + self.chunk_results[index, 1]
        raise create_impossible_error(self.sequences, sequence_index, int(step_count))


def run_pass(
    table: TransitionTable,
    source: LikelihoodSource,
    callback: BlockCallback,
    semiring: int = SCALED_SEMIRING,
    *,
    is_bidirectional: bool = False,
    statistics_size: int = 0,
    direction: int = 1,
    log_initial: Floats | None = None,
) -> PassResult:
    """Call `callback` on all the data. Its last call for a chunk has the correct messages.

    Args:
        is_bidirectional: Whether `callback` also runs a backward or traceback kernel.
        statistics_size: The size of what `callback` accumulates in each task.
        direction: -1 runs the steps in reverse, on `table.reversed`.
        log_initial: Shape (1, N): replaces the log initial weights of `table`.
    """
    sequences = source.sequences
    packed = get_packed_table(table) if direction > 0 else get_packed_table(table).reversed
    recursion = create_pass(packed, source, semiring, direction, log_initial)
    _select_kernels(recursion, callback, has_boundaries=False)
    length = sequences.lengths.item(0)
    if length == len(sequences.values) and not (statistics_size or may_split(recursion)):
        span = get_single_range(length, direction)  # Planning would take as long as the pass.
        results = [recursion.process_range(callback, None, span)]
        return PassResult(span.chunks, recursion.chunk_results, results, sequences)

    # Training repeats a pass, so the plan for whole sequences is kept with the observations.
    plans, width = source.observations.cache, recursion.buffer_width
    key = direction, width, recursion.step_time_ns, statistics_size, recursion.is_fused
    if key in plans:
        chunks, tasks = plans[key]
    else:
        chunks = create_sequence_chunks(sequences, direction)
        if splitter := create_splitter(recursion, chunks):
            _select_kernels(recursion, callback, has_boundaries=True)
            probe, extend = splitter.probe, statistics_size > 0
            warmup = probe.estimate_mixing_time(functools.partial(probe.run_trial, recursion))
            chunking = splitter.split_sequences(recursion, warmup, extend_warmup=extend)
            if len(chunking.chunks) > len(chunks):
                if recursion.has_underflowed and not packed.is_dense:  # Most blocks would fail too.
                    recursion.semiring = LOG_SEMIRING
                results = _run_split_pass(
                    recursion, chunking, callback, is_bidirectional, statistics_size
                )
                return PassResult(chunking.chunks, recursion.chunk_results, results, sequences)
            _select_kernels(recursion, callback, has_boundaries=False)
        tasks = recursion.plan_tasks(chunks, statistics_size)
        if not splitter:  # Otherwise the plan depends on a probe of the model.
            plans[key] = chunks, tasks
    results = recursion.run_tasks(tasks, callback)
    return PassResult(chunks, recursion.chunk_results, results, sequences)


def create_pass(
    table: PackedTable,
    source: LikelihoodSource,
    semiring: int = SCALED_SEMIRING,
    direction: int = 1,
    log_initial: Floats | None = None,
) -> RecursionPass:
    """A pass over whole sequences."""
    initial = table.initial_message if log_initial is None else table.pad_log_rows(log_initial)
    final = table.final_message
    messages = BoundaryMessages(initial, initial), BoundaryMessages(final, final)
    evaluator, results = get_evaluator(source.density), np.empty((len(source.sequences.lengths), 2))
    return RecursionPass(table, source, evaluator, semiring, *messages, results, direction)


def add_boundaries(recursion: RecursionPass, chunks: Integers) -> None:
    """Give a pass over whole sequences uniform messages and results for `chunks`."""
    count = len(chunks) - len(recursion.source.sequences)
    recursion.forward_messages, recursion.backward_messages = (
        BoundaryMessages.create_uniform(each.assumed, count, recursion.table.state_count)
        for each in (recursion.forward_messages, recursion.backward_messages)
    )
    recursion.chunk_results = np.empty((len(chunks), 2))


def list_directions(
    recursion: RecursionPass, chunks: Integers
) -> list[tuple[RecursionPass, Integers]]:
    """The passes that compute only the forward or only the backward messages, with their chunks."""
    table, count = recursion.table, len(recursion.forward_messages.assumed) - 1
    final, initial = (
        BoundaryMessages.create_uniform(message, count, table.state_count).create_input_view()
        for message in (table.final_message, table.initial_message)
    )
    backward = replace(
        recursion,
        table=table.reversed,
        forward_messages=recursion.backward_messages,
        backward_messages=initial,
        chunk_results=np.empty_like(recursion.chunk_results),
        direction=-1,
    )
    forward = replace(recursion, backward_messages=final)
    return [(forward, chunks), (backward, reverse_chunks(chunks[::-1]))]


def _select_kernels(
    recursion: RecursionPass, callback: BlockCallback, *, has_boundaries: bool
) -> None:
    """A message that a shadow has bounded is not exact enough to pass to another chunk."""
    table = recursion.table
    allows_shadow = recursion.semiring == SCALED_SEMIRING and not (has_boundaries or table.is_full)
    recursion.has_shadow = allows_shadow and table.needs_shadow
    recursion.is_fused = isinstance(callback, FusedCallback) and can_fuse(recursion)


def _run_split_pass(
    recursion: RecursionPass,
    chunking: Chunking,
    callback: BlockCallback,
    is_bidirectional: bool,
    statistics_size: int,
) -> list[Any]:
    """Run the chunks until their boundary messages match, and return the results of any tasks."""
    chunks, estimator, stride = chunking
    add_boundaries(recursion, chunks)
    results, is_pending = [], np.full(len(chunks), not estimator)
    if not is_bidirectional:
        if estimator:
            estimator.estimate_messages(recursion, chunks)
            recursion.run_chunks(chunks, callback)
        _rerun_mismatched_chunks(recursion, chunks, callback, is_pending, stride)
    elif recursion.semiring == MAX_PLUS_SEMIRING:
        # Viterbi's backward message is the state of the best path, which only `callback` finds.
        if estimator:
            estimator.estimate_path_states(recursion, chunks, callback)
            recursion.run_chunks(chunks, callback)
        is_stale = _rerun_mismatched_chunks(recursion, chunks, None, is_pending, stride)
        _rerun_mismatched_chunks(
            recursion, chunks[::-1], callback, is_stale[::-1], stride, backward=True
        )
    else:
        results = _run_smoothing_chunks(recursion, chunking, callback, statistics_size)
    return results


def _run_smoothing_chunks(
    recursion: RecursionPass,
    chunking: Chunking,
    callback: BlockCallback,
    statistics_size: int,
) -> list[Any]:
    """Correct the messages of both directions, and rerun each task that used a wrong one."""
    chunks, estimator, stride = chunking
    directions = list_directions(recursion, chunks)
    tasks = recursion.plan_tasks(chunks, statistics_size)
    results: list[Any] = [None] * len(tasks)
    if estimator:
        for arguments in directions:
            estimator.estimate_messages(*arguments)
        results = recursion.run_tasks(tasks, callback)
        messages = recursion.forward_messages, recursion.backward_messages
        if not any(each.has_mismatch() for each in messages):
            return results
    is_pending = np.full(len(chunks), not estimator)
    forward_reran, backward_reran = reduce_tasks(
        lambda _, arguments: _rerun_mismatched_chunks(*arguments, None, is_pending, stride),
        [[arguments] for arguments in directions],
    )
    is_stale = forward_reran | backward_reran[::-1]
    stale_tasks = {}
    for index, task in enumerate(tasks):
        start, stop = task[0].blocks[0, FIRST_CHUNK], task[-1].blocks[-1, STOP_CHUNK]
        if is_stale[task[0].chunks[start:stop, CHUNK_INDEX]].any():
            stale_tasks[index] = task
    new_results = recursion.run_tasks(list(stale_tasks.values()), callback)
    for index, result in zip(stale_tasks, new_results, strict=True):
        results[index] = result
    return results


def _rerun_mismatched_chunks(
    recursion: RecursionPass,
    chunks: Integers,
    callback: BlockCallback | None,
    is_pending: Array,
    speculation_stride: int,
    backward: bool = False,
) -> Array:
    """Run pending chunks, and those whose assumed message was wrong, until all messages match.

    Each chunk must follow the one that computes its message. Without `callback` only messages are
    computed, so the last chunk of a sequence is left to the caller.

    Returns:
        Whether each chunk was pending at any time.
    """
    messages = recursion.backward_messages if backward else recursion.forward_messages
    boundaries = chunks[:, RIGHT_BOUNDARY if backward else LEFT_BOUNDARY]
    has_predecessor = boundaries > 0
    is_pending = is_pending | messages.find_mismatches(slice(None))[boundaries]
    was_pending = is_pending.copy()
    for round_index in itertools.count():
        if not len(pending := np.flatnonzero(is_pending)):
            break
        if speculation_stride and round_index == tuning.MAX_SPECULATIVE_PASSES * speculation_stride:
            is_pending[pending[0] :] = True  # The filter does not mix, so one lane is quicker.
            pending = np.flatnonzero(is_pending)
        is_ready = ~(has_predecessor[pending] & is_pending[pending - 1])
        if speculation_stride and not round_index:
            is_ready[::speculation_stride] = True
        ready = pending[is_ready]
        messages.assumed[boundaries[ready]] = messages.computed[boundaries[ready]]
        selected = ready if callback else ready[chunks[ready, RIGHT_BOUNDARY] > 0]
        if len(selected):
            recursion.run_chunks(chunks[selected], callback or PROPAGATE_MESSAGES)
        is_pending[ready] = False
        successors = ready[ready + 1 < len(chunks)] + 1
        is_pending[successors] |= messages.find_mismatches(boundaries[successors])
        was_pending[successors] |= is_pending[successors]
    return was_pending
