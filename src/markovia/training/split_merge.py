"""Split-merge moves: merge two states, and assign other steps to the freed state."""

import itertools
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from ..backends.selection import get_backend
from ..core.arrays import Array, Floats, Integers, compute_moving_sums, group_indices
from ..models.hmm import HMM
from .initialization import Initializer
from .subsampling import compute_standardized_scores

_SPLIT_ITERATIONS = 3


class MoveProposer:
    """Proposes initial models near one fitted model."""

    def __init__(self, initializer: Initializer, model: HMM) -> None:
        self.initializer, self.model, self.rng = initializer, model, initializer.rng
        self.data, self.steps = initializer.data, initializer.observed_steps
        posteriors = self.data.compute_posteriors(model)
        self.path, self.posteriors = posteriors.argmax(axis=1), posteriors[self.steps]
        self.assignment = self.path[self.steps]
        self.rank_pairs = ((total - k, k) for total in itertools.count() for k in range(total + 1))
        self.round_count = 0

    def _propose_best_split(self) -> Integers:
        """Pair the lowest-cost merges with the highest-gain splits, in order of total rank."""
        split_rank, merge_rank = next(self.rank_pairs)
        state, steps = self._splits[split_rank % len(self._splits)]
        merges = self.merges[(self.merges != state).all(axis=1)]
        merges = merges if len(merges) else self.merges
        return self._apply_move(merges[merge_rank % len(merges)], steps)

    def _propose_outliers(self) -> Integers:
        """Assign to the freed state the least likely steps: at first all that are extreme."""
        scores, rng = self._standardized_scores, self.rng
        # A fraction of the worst score adapts to any number of outliers.
        fraction = rng.uniform(0.3, 0.8) if self.is_retry else 0.2
        steps = np.flatnonzero(scores <= fraction * scores.min())
        if self.is_retry and len(steps) > 1:  # They may be of several kinds.
            features = self.initializer.compute_features("values")[steps]
            clusters = self.initializer.cluster_features(features, 2)
            steps = steps[clusters == rng.choice(clusters)]
        return self._apply_move(self._draw_low_cost_merge(), steps)

    def _propose_atypical_window(self, sign: int) -> Integers:
        """Assign to the freed state the least likely window, or the most likely if `sign` is 1."""
        radius = int(self.rng.integers(6, 16))
        scores = sign * compute_moving_sums(self._standardized_scores, radius)
        threshold = scores.max() - 0.3 * abs(scores.max()) * self.is_retry
        center = int(self.rng.choice(np.flatnonzero(scores >= threshold)))
        steps = np.arange(max(center - radius, 0), min(center + radius + 1, len(scores)))
        return self._apply_move(self._draw_low_cost_merge(), steps)

    def list_proposals(self) -> list[Callable[[], HMM]]:
        """The moves of one round. Later rounds from the same model are randomized."""
        self.round_count += 1
        assignments = [self._propose_outliers()]
        assignments += [self._propose_atypical_window(sign) for sign in (-1, 1)]
        split_count = min(self.model.n_states, 5) if self.model.n_states > 2 else 0
        assignments += [self._propose_best_split() for _ in range(split_count)]
        spawn_child = self.initializer.spawn_child
        return [partial(spawn_child().estimate_model, each, "counted") for each in assignments]

    @property
    def is_retry(self) -> bool:
        return self.round_count > 1

    def _draw_low_cost_merge(self) -> Integers:
        rank = self.rng.geometric(0.6) - 1 if self.is_retry else 0
        return np.asarray(self.merges[rank % len(self.merges)])

    def _apply_move(self, merge: Integers, steps: Integers) -> Integers:
        """Merge state `merge[0]` into `merge[1]`, and then assign `steps` to it."""
        assignment = np.where(self.assignment == merge[0], merge[1], self.assignment)
        assignment[steps] = merge[0]
        return assignment

    @cached_property
    def _standardized_scores(self) -> Floats:
        return compute_standardized_scores(self.data, self.model, self.path)[self.steps]

    @cached_property
    def merges(self) -> Integers:
        """Pairs (i, j), in order of the log-likelihood lost if j emits the steps of i."""
        scores = get_backend().compute_scores(self.data.bind_observations(self.model))[self.steps]
        totals = self.posteriors.T @ (scores - scores.max(axis=1, keepdims=True)).clip(-1e3)
        costs = np.diag(totals)[:, None] - totals
        is_tie = (costs == costs.T) & np.tri(len(costs), k=-1, dtype=bool)
        pairs = np.argwhere((costs < costs.T) | is_tie)
        return pairs.take(np.argsort(costs[*pairs.T], kind="stable"), axis=0)

    @cached_property
    def _splits(self) -> list[tuple[int, Integers]]:
        """Each state with one half of its best split, in order of the estimated gain."""
        members = group_indices(self.assignment, self.model.n_states)
        values = self.initializer.compute_features("values")
        centers = np.array([values[steps].sum(axis=0) / max(len(steps), 1) for steps in members])
        deviations = np.abs(values - centers[self.assignment])
        segment_starts = np.flatnonzero(np.diff(self.assignment, prepend=-1))
        unsplit_scores = self._score_refitted_emission(np.ones(len(values)))
        gains, masks = zip(
            self._split_all_states(values, np.arange(len(values)), unsplit_scores),
            self._split_all_states(values, segment_starts, unsplit_scores),
            self._split_all_states(deviations, segment_starts, unsplit_scores),
            strict=True,
        )
        best_splits = np.argmax(gains, axis=0)
        return [
            (state, members[state][masks[best_splits[state]][members[state]]])
            for state in np.argsort(-np.max(gains, axis=0), kind="stable").tolist()
        ]

    def _split_all_states(
        self, features: Floats, starts: Integers, unsplit_scores: Floats
    ) -> tuple[Floats, Array]:
        """Fit a two-component mixture within every state at once, over segments at `starts`.

        Returns:
            Each state's gain in log-likelihood, and whether each step is in the second component.
        """
        state_count, states = self.model.n_states, self.assignment[starts]
        lengths, responsibilities = np.diff(starts, append=len(features)), np.zeros(len(states))
        means = np.add.reduceat(features, starts) / lengths[:, None]
        for rows in filter(len, group_indices(states, state_count)):
            # Scaled by their standard errors, so that short segments do not dominate the clusters.
            offsets = means[rows] - np.average(means[rows], 0, lengths[rows])
            offsets *= np.sqrt(lengths[rows, None])
            responsibilities[rows] = self.initializer.cluster_features(offsets, 2)
        counts = np.bincount(states, minlength=state_count)
        for _ in range(_SPLIT_ITERATIONS):
            scores = []
            for weights in 1 - responsibilities, responsibilities:
                step_gains = self._score_refitted_emission(weights.repeat(lengths)) - unsplit_scores
                fractions = (np.bincount(states, weights, state_count) + 0.5) / (counts + 1)
                scores.append(np.add.reduceat(step_gains, starts) + np.log(fractions)[states])
            totals = np.logaddexp(*scores)
            responsibilities = np.exp(scores[1] - totals)
        gains = np.where(counts > 1, np.bincount(states, totals, state_count), -np.inf)
        return gains, (responsibilities > 0.5).repeat(lengths)

    def _score_refitted_emission(self, step_weights: Floats) -> Floats:
        """Each step's log density in its state, with the emission refitted to weighted steps."""
        weights = np.zeros((len(self.path), self.model.n_states))
        weights[self.steps, self.assignment] = step_weights + 1e-3
        source = self.data.bind_observations(self.initializer.update_emission(self.model, weights))
        return get_backend().compute_path_scores(source, self.path)[self.steps].clip(-1e100)
