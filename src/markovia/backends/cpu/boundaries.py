"""Estimating the message at every chunk boundary, so that all chunks can run in parallel.

An estimate affects only speed, because `passes` verifies it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats, Integers
from .. import tuning
from ..numerics import (
    LOG_SEMIRING,
    MAX_PLUS_SEMIRING,
    MIXING_TOLERANCE,
    SCALED_SEMIRING,
    TRANSFER_TOLERANCE,
)
from ..simd.vectors import LANES
from .kernels.boundaries import propagate_boundary_messages, trace_boundary_states
from .kernels.chunks import CHUNK_INDEX, LEFT_BOUNDARY, LENGTH, RIGHT_BOUNDARY, START_INDEX
from .messages import BoundaryMessages, compute_message_distances
from .operations import PROPAGATE_MESSAGES
from .scheduler import Block, BlockCallback, RecursionPass, count_steps

type BoundaryEstimator = WarmupEstimator | TransferMatrixEstimator


@dataclass
class WarmupEstimator:
    """For a filter that mixes: run from a uniform message `warmup_length` steps earlier."""

    warmup_length: int

    def list_rounds(self, recursion: RecursionPass, chunks: Integers) -> list[Integers]:
        """The chunks of each round, which runs from the messages that the previous one computed."""
        predecessors = chunks[chunks[:, RIGHT_BOUNDARY] > 0]
        chunk_length = int(predecessors[:, LENGTH].max()) - 1
        whole_round_count, remainder = divmod(self.warmup_length - 1, chunk_length)
        windows = predecessors.copy()
        skipped = np.maximum(windows[:, LENGTH] - remainder - 2, 0)
        windows[:, START_INDEX] += recursion.direction * skipped
        windows[:, LENGTH] -= skipped
        windows[:, LEFT_BOUNDARY] = windows[:, RIGHT_BOUNDARY]
        return [windows] + [predecessors] * whole_round_count

    def estimate_messages(self, recursion: RecursionPass, chunks: Integers) -> None:
        """Set the assumed forward messages."""
        for round_chunks in self.list_rounds(recursion, chunks):
            recursion.run_chunks(round_chunks, PROPAGATE_MESSAGES)
            recursion.forward_messages.assume_computed()

    def estimate_path_states(
        self, recursion: RecursionPass, chunks: Integers, callback: BlockCallback
    ) -> None:
        """Set the assumed forward messages, and the best path's state at each boundary."""
        self.estimate_messages(recursion, chunks)
        windows = chunks[chunks[:, LEFT_BOUNDARY] > 0]
        windows[:, LENGTH] = np.minimum(windows[:, LENGTH], self.warmup_length)
        windows[:, RIGHT_BOUNDARY] = windows[:, LEFT_BOUNDARY]
        recursion.run_chunks(windows, callback)
        recursion.backward_messages.assume_computed()


class MixingProbe(NamedTuple):
    """Compares pairs of a short and a long warmup that end at the same step of `chunk`.

    Attributes:
        spans: The lengths of the short warmup, which are tried in order.
    """

    chunk: Integers
    spans: list[int]

    @classmethod
    def from_limit(cls, recursion: RecursionPass, chunk: Integers, max_span: int) -> MixingProbe:
        span = tuning.MIN_PROBE_LENGTH
        if not recursion.table.may_be_primitive:  # It mixes only if observations exclude states.
            is_long = chunk[LENGTH] * recursion.step_time_ns >= tuning.MIN_PROBE_NS
            max_span = min(max_span // 4, tuning.MAX_PROBE_LENGTH)
            return cls(chunk, [max_span] if is_long and max_span >= span else [])
        spans = [span] if span <= max_span else []
        while spans and spans[-1] < max_span:
            spans.append(min(4 * spans[-1], max_span))
        return cls(chunk, spans)

    def create_trial(self, recursion: RecursionPass, span: int) -> tuple[RecursionPass, Integers]:
        """A pass with its own messages, and the chunks that it runs for `span`."""
        table, (start, length, *_), rows = recursion.table, self.chunk.tolist(), []
        for lane in range(LANES):
            end, steps = (length - 1) * (lane // 2 + 1) // (LANES // 2), span + lane % 2 * span // 2
            first_step = start + recursion.direction * (end - steps)
            rows.append((first_step, steps + 1, lane + 1, lane + 1, lane, 0))
        messages = BoundaryMessages.create_uniform(table.initial_message, LANES, table.state_count)
        results = np.empty((LANES, 2))
        trial = replace(
            recursion, forward_messages=messages, backward_messages=messages, chunk_results=results
        )
        return trial, np.array(rows)

    def run_trial(self, recursion: RecursionPass, span: int) -> Floats:
        """The messages that the trial for `span` computes."""
        trial, chunks = self.create_trial(recursion, span)
        trial.run_chunks(chunks, PROPAGATE_MESSAGES)
        recursion.has_underflowed |= trial.has_underflowed
        return trial.forward_messages.computed

    def estimate_mixing_time(self, run_trial: Callable[[int], Floats]) -> int | None:
        """The steps after which the filter does not depend on its initial message, if any."""
        for span in self.spans:
            messages = run_trial(span)
            distance = max(compute_message_distances(messages[1::2], messages[2::2]).tolist())
            if distance < 1e-2:  # It decays geometrically. The factor 1.5 allows for slow regions.
                rate = math.log(max(distance, MIXING_TOLERANCE)) / math.log(MIXING_TOLERANCE)
                return _round_up(int(1.5 * span / rate))
        return None


def _round_up(length: int) -> int:
    """Keep three significant bits, so that similar models can share a plan."""
    unit = 1 << max(length.bit_length() - 3, 0)
    return -(-length // unit) * unit


class TransferMatrixEstimator:
    """For a few states that need not mix: run each chunk from each state, and chain the results."""

    @staticmethod
    def is_cost_effective(recursion: RecursionPass) -> bool:
        """Whether this is faster than running the chunks sequentially in one lane."""
        state_count = recursion.table.state_count
        step_count = count_steps(recursion.source.sequences)
        max_state_count = tuning.MAX_TRANSFER_STATE_COUNT
        if recursion.semiring == MAX_PLUS_SEMIRING:
            max_state_count = tuning.MAX_VITERBI_TRANSFER_STATE_COUNT
        return state_count <= min(max_state_count, step_count / tuning.MIN_TRANSFER_STEPS_PER_STATE)

    def estimate_messages(self, recursion: RecursionPass, chunks: Integers) -> Floats:
        """Set the assumed forward messages, and return the log transfer matrix of each chunk."""
        messages, trials = recursion.forward_messages, []
        for state in range(recursion.table.state_count):
            one_hot = np.full(messages.assumed.shape, -np.inf)
            one_hot[:, state] = 0.0
            trial_messages = BoundaryMessages(one_hot, np.zeros(one_hot.shape))
            results = np.empty_like(recursion.chunk_results)
            trial = replace(recursion, forward_messages=trial_messages, chunk_results=results)
            trials.append(trial)

        def run_trials(block: Block, _: None) -> None:
            """Trials share the scores. Scaling shifts those, so the first trial then runs again."""
            block.run_forward()
            if block.semiring == SCALED_SEMIRING:
                if all(block.run_forward_kernel(trial) for trial in trials):
                    return
                block.semiring = LOG_SEMIRING
                block.run_forward()
            for trial in trials[1:]:
                block.run_forward_kernel(trial)

        trials[0].run_chunks(chunks, run_trials)
        indices, boundaries = chunks[:, CHUNK_INDEX], chunks[:, RIGHT_BOUNDARY]
        totals = np.stack([trial.chunk_results[indices, :1] for trial in trials], axis=1)
        totals -= np.nan_to_num(totals.max(axis=1, keepdims=True), neginf=0.0)
        matrices = np.stack([t.forward_messages.computed[boundaries] for t in trials], axis=1)
        matrices += totals
        is_viterbi = recursion.semiring == MAX_PLUS_SEMIRING
        propagate_boundary_messages(chunks, matrices, is_viterbi, messages.assumed)
        messages.tolerance = TRANSFER_TOLERANCE
        return matrices

    def estimate_path_states(
        self, recursion: RecursionPass, chunks: Integers, _: BlockCallback
    ) -> None:
        """Set the assumed forward messages, and the best path's state at each boundary."""
        matrices = self.estimate_messages(recursion, chunks)
        deltas = recursion.forward_messages.assumed
        trace_boundary_states(chunks, matrices, deltas, recursion.backward_messages.assumed)
