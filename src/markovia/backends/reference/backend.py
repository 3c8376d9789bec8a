"""The textbook recursions: one sequence and one step at a time, on a dense matrix."""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from ...core.arrays import Floats, Integers, log, sum_weighted_logs
from ...data.sequences import Sequences
from ..interface import (
    FilterResult,
    Gradients,
    LikelihoodSource,
    LogMessages,
    Recursion,
    WeightedPath,
    create_impossible_error,
)
from ..routines.backpointers import TIE_TOLERANCE
from ..statistics import Statistics, SufficientStatistics, TransitionCounts
from ..table import TransitionTable
from .densities import evaluate_density, read_values


def _subtract_maximum(message: Floats) -> tuple[Floats, float]:
    maximum = float(message.max())
    shift = maximum if maximum > -np.inf else 0.0
    return message - shift, shift


def _find_best_state(scores: Floats) -> int:
    return int(np.argmax(scores + TIE_TOLERANCE >= scores.max()))


def _project_rows(rows: Floats, projection: Floats | None) -> Floats:
    return rows if projection is None else rows @ projection


def _list_steps(sequences: Sequences) -> list[Integers]:
    """The rows of each sequence."""
    return list(map(np.arange, sequences.offsets, sequences.last_indices + 1, strict=True))


class ReferenceRecursion:
    """Implements `IncrementalRecursion`. The backend's passes run through it too."""

    def __init__(self, table: TransitionTable, recursion: Recursion) -> None:
        self.table = table
        self.reduce = (np.maximum if recursion is Recursion.VITERBI else np.logaddexp).reduce

    def propagate_messages(self, messages: Floats, log_matrix: Floats | None = None) -> Floats:
        log_matrix = self.table.log_matrix if log_matrix is None else log_matrix
        return np.asarray(self.reduce(messages[..., None] + log_matrix, axis=-2))

    def score_step(self, source: LikelihoodSource, index: int) -> Floats:
        return ReferenceBackend().compute_scores(source)[index, None]

    def run_steps(
        self, message: Floats, is_prediction: bool, scores: Floats, weights: Floats | None = None
    ) -> tuple[Floats, Floats, float]:
        rows, shifts = np.empty(scores.shape), np.empty(len(scores))
        for t, step_scores in enumerate(scores):
            if t or not is_prediction:
                matrix = None if weights is None else self.table.expand_pattern(weights[t], -np.inf)
                message = self.propagate_messages(message, matrix)
            step_scores, score_shift = _subtract_maximum(step_scores)
            message, message_shift = _subtract_maximum(message + step_scores)
            rows[t], shifts[t] = message, score_shift + message_shift
        return rows, shifts, float(shifts.sum() + self.reduce(message))


class ReferenceBackend:
    """Implements `Backend`, which documents the methods."""

    def compute_scores(self, source: LikelihoodSource) -> Floats:
        scores = evaluate_density(source.density, read_values(source.observations))[0]
        return scores + log(source.mask.to_dense()) if source.mask else scores

    def compute_path_scores(self, source: LikelihoodSource, path: Integers) -> Floats:
        return self.compute_scores(source)[np.arange(len(path)), path]

    def compute_statistics(
        self, source: LikelihoodSource, weights: Floats | WeightedPath
    ) -> Statistics:
        if isinstance(weights, WeightedPath):
            indicators = np.eye(source.density.state_count)[weights.states]
            weights = indicators * (1 if weights.weights is None else weights.weights[:, None])
        return evaluate_density(source.density, read_values(source.observations))[1](weights)

    def compute_log_messages(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        recursion: Recursion,
        *,
        allow_impossible: bool = False,
    ) -> LogMessages:
        sequences, is_backward = source.sequences, recursion is Recursion.BACKWARD
        table = table.reversed if is_backward else table
        runner, scores = ReferenceRecursion(table, recursion), self.compute_scores(source)
        if table.start_logits:
            scores[sequences.offsets] += table.compute_log_starts(np.arange(len(sequences)))
        result = LogMessages(
            np.zeros(scores.shape), np.zeros(len(scores)), np.empty(len(sequences))
        )
        for index, steps in enumerate(_list_steps(sequences)):
            steps = steps[::-1] if is_backward else steps
            later_steps = np.roll(steps, 1) if is_backward else steps
            weights = table.compute_step_log_weights(later_steps)
            rows, shifts, _ = runner.run_steps(table.log_initial, True, scores[steps], weights)
            shifts = np.cumsum(shifts)
            total = shifts[-1] + runner.reduce(rows[-1] + table.log_final)
            if total == -np.inf and not allow_impossible:
                raise create_impossible_error(sequences, index, int((rows > -np.inf).any(1).sum()))
            if is_backward:  # Beta is the reversed recursion's message before its step's scores.
                matrices = table.compute_step_log_matrices(later_steps[1:])
                predictions = runner.propagate_messages(rows[:-1], matrices)
                rows, shifts = (
                    np.vstack([table.log_initial, predictions]),
                    np.append(0, shifts[:-1]),
                )
            result.rows[steps], result.shifts[steps], result.totals[index] = rows, shifts, total
        return result

    def run_forward(self, table: TransitionTable, source: LikelihoodSource) -> Floats:
        alphas = self.compute_log_messages(table, source, Recursion.FORWARD, allow_impossible=True)
        return alphas.totals

    def run_filter(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        steps: Integers | None = None,
        projection: Floats | None = None,
    ) -> Floats:
        alphas = self.compute_log_messages(table.without_final, source, Recursion.FORWARD).rows
        filtered = softmax(alphas if steps is None else alphas[steps], axis=1)
        return _project_rows(filtered, projection)

    def resume_filter(
        self, table: TransitionTable, source: LikelihoodSource, log_prediction: Floats
    ) -> FilterResult:
        runner, scores = ReferenceRecursion(table, Recursion.FORWARD), self.compute_scores(source)
        steps = np.arange(len(scores))
        weights = table.compute_step_log_weights(steps)
        rows, shifts, total = runner.run_steps(log_prediction, True, scores, weights)
        if total == -np.inf:
            raise create_impossible_error(source.sequences, 0, int((rows > -np.inf).any(1).sum()))
        matrices = table.compute_step_log_matrices(steps[1:])
        predictions = np.vstack([log_prediction, runner.propagate_messages(rows[:-1], matrices)])
        log_densities = shifts + runner.reduce(rows, axis=1) - runner.reduce(predictions, axis=1)
        return FilterResult(softmax(rows, axis=1), log_densities, predictions[-1], total)

    def run_forward_backward(
        self, table: TransitionTable, source: LikelihoodSource, projection: Floats | None = None
    ) -> tuple[Floats, Floats]:
        alphas = self.compute_log_messages(table, source, Recursion.FORWARD)
        betas = self.compute_log_messages(table, source, Recursion.BACKWARD)
        return _project_rows(softmax(alphas.rows + betas.rows, axis=1), projection), alphas.totals

    def sum_segment_posteriors(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        bounds: Integers,
        states: Integers,
        projection: Floats | None = None,
    ) -> Floats:
        gammas = self.run_forward_backward(table, source, projection)[0]
        return np.add.reduceat(gammas, bounds[:-1])[np.arange(len(states)), states]

    def run_e_step(
        self,
        table: TransitionTable,
        source: LikelihoodSource,
        sequence_weights: Floats | None = None,
        emission_size: int | None = None,
    ) -> SufficientStatistics:
        sequences = source.sequences
        weights = np.ones(len(sequences)) if sequence_weights is None else sequence_weights
        gammas, edges, totals = self.compute_gradients(table, source, weights)
        first_gammas = gammas[sequences.offsets]
        counts = TransitionCounts(first_gammas.sum(0), gammas[sequences.last_indices].sum(0), edges)
        if table.edge_logits:
            pairs = dict(self._iterate_pairs(table, source, gammas))
            xi = np.reshape(list(pairs.values()), (-1, *table.log_matrix.shape))
            counts.edge_derivatives = table.edge_logits.compute_derivatives(
                np.fromiter(pairs, int), xi
            )
        if logits := table.start_logits:
            rows = np.arange(len(sequences))
            counts.start_derivatives = logits.compute_derivatives(rows, first_gammas[:, None])
        emission = None if emission_size is None else self.compute_statistics(source, gammas)
        log_likelihood = float(totals @ weights)
        return SufficientStatistics(log_likelihood, counts, emission)

    def prepare_e_step(self, *_: object) -> None:
        return None

    def compute_gradients(
        self, table: TransitionTable, source: LikelihoodSource, sequence_weights: Floats
    ) -> Gradients:
        alphas, _, totals = self.compute_log_messages(table, source, Recursion.FORWARD)
        betas = self.compute_log_messages(table, source, Recursion.BACKWARD).rows
        gammas, counts = np.zeros(alphas.shape), np.zeros(table.log_matrix.shape)
        for steps, weight in zip(_list_steps(source.sequences), sequence_weights, strict=True):
            gammas[steps] = weight * softmax(alphas[steps] + betas[steps], axis=1)
        for t, pairs in self._iterate_pairs(table, source, gammas):
            counts[... if table.matrix_indices is None else table.matrix_indices[t]] += pairs
        return Gradients(gammas, table.gather_matrix(counts), totals)

    def _iterate_pairs(
        self, table: TransitionTable, source: LikelihoodSource, gammas: Floats
    ) -> Iterator[tuple[int, Floats]]:
        """Each step but a first one, with the N x N expected counts of the transition into it."""
        alphas = self.compute_log_messages(table, source, Recursion.FORWARD).rows
        for steps in _list_steps(source.sequences):
            for t, log_matrix in zip(
                steps[1:], table.compute_step_log_matrices(steps[1:]), strict=True
            ):
                targets, pairs = np.flatnonzero(gammas[t]), np.zeros(log_matrix.shape)
                predecessors = softmax(alphas[t - 1, :, None] + log_matrix[:, targets], axis=0)
                pairs[:, targets] = predecessors * gammas[t, targets]
                yield t, pairs

    def compute_expected_score(
        self, table: TransitionTable, source: LikelihoodSource, candidate: LikelihoodSource
    ) -> tuple[float, TransitionCounts]:
        gammas = self.run_forward_backward(table, source)[0]
        score = sum_weighted_logs(gammas, self.compute_scores(candidate))
        return score, self.run_e_step(table, source).transitions

    def run_viterbi(
        self, table: TransitionTable, source: LikelihoodSource
    ) -> tuple[Integers, Floats]:
        deltas, _, totals = self.compute_log_messages(table, source, Recursion.VITERBI)
        path = np.full(len(deltas), -1, np.int32)
        for steps in _list_steps(source.sequences):
            following = table.log_final
            for t, log_matrix in zip(
                steps[::-1], table.compute_step_log_matrices(steps)[::-1], strict=True
            ):
                path[t] = _find_best_state(deltas[t] + following)
                following = log_matrix[:, path[t]]
        return path, totals

    def propagate_log_messages(self, table: TransitionTable, messages: Floats) -> Floats:
        return ReferenceRecursion(table, Recursion.FORWARD).propagate_messages(messages)

    def create_incremental_recursion(
        self, table: TransitionTable, recursion: Recursion
    ) -> ReferenceRecursion:
        return ReferenceRecursion(table, recursion)
