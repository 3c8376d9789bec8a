"""Initial models. Each is estimated from an assignment of steps to states, so any family works."""

import copy
import math
from functools import cached_property
from typing import Literal

import numpy as np

from ..backends.routines.clustering import assign_clusters, run_k_means
from ..backends.selection import get_backend
from ..backends.statistics import SufficientStatistics, TransitionCounts
from ..core.arrays import Array, Floats, Integers, compute_group_ranks, compute_moving_sums
from ..core.domains import Simplex
from ..data.sequences import as_sequences
from ..models.hmm import HMM
from .objective import Objective

type FeatureKind = Literal["values", "smoothed", "neighbors", "dispersion"]
type TransitionKind = Literal["counted", "sticky", "alternating", "random"]

_MAX_FEATURE_COUNT = 16
_MAX_CLUSTERED_POINTS = 4000  # Enough to locate the centers.
_EMISSION_ITERATIONS = 6


class Initializer:
    """Varied initial models for one objective. Assignments cover the observed steps only."""

    seed: int  #: Of a spawned copy, which may never need its generator.

    def __init__(self, objective: Objective, rng: np.random.Generator) -> None:
        data, constraints = objective.data.load_into_memory(), objective.constraints
        self.objective, self.data, self.rng = objective, data, rng
        self.template, self.state_count = constraints.template, constraints.template.n_states
        is_observed, lengths = ~data.find_missing(self.template), data.sequences.lengths
        self.observed_steps = np.flatnonzero(is_observed)
        self.last_observed = np.maximum(np.cumsum(is_observed) - 1, 0)
        # Lowers the switching probability, so that the chain does not mix between observations.
        self.switch_scale = 1 / np.median(np.diff(self.observed_steps, prepend=-1))
        relative_times = (compute_group_ranks(lengths) + 0.5) / np.repeat(lengths, lengths)
        self.times = relative_times[is_observed]
        self.label_mask = None if data.state_mask is None else data.state_mask.to_dense()
        self.is_discrete = any(
            (domain.is_closed or name in self.template.emission.smoothed_parameters)
            and not constraints.fixed.get(name, np.False_).all()
            for name, domain in self.template.emission.domains.items()
        )
        self.is_left_to_right = not np.tril(self.template.table.matrix, -1).any()

    def spawn_child(self) -> Initializer:
        """A copy with its own random numbers, whose models do not depend on when it runs."""
        child = copy.copy(self)
        child.seed = int(self.rng.integers(1 << 63))
        del child.rng
        return child

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def create_initial_model(self, index: int) -> HMM:
        """The initial model of restart `index`. Low indices succeed most often."""
        rng, state_count, variant = self.rng, self.state_count, index % 6
        if self.is_left_to_right and variant in (0, 3):
            boundaries = np.arange(1, state_count) / state_count
            boundaries = np.sort(rng.random(state_count - 1)) if index else boundaries
            return self.estimate_model(np.searchsorted(boundaries, self.times), "counted", index)
        variants: list[tuple[FeatureKind, TransitionKind]] = [
            ("values", "counted"),
            ("smoothed", "sticky"),
            ("values", "sticky"),
            ("neighbors", "counted"),
            ("dispersion", "sticky"),
            ("values", "random" if index // 6 % 2 else "alternating"),
        ]
        feature_kind, transition_kind = variants[variant]
        features = self.compute_features(feature_kind, index)
        if variant == 2:
            clusters = self._split_by_quantiles(features)
        else:
            clusters = self.cluster_features(features, state_count, refine=variant != 5)
        return self.estimate_model(self._match_states(clusters), transition_kind, index)

    def convert_model(self, model: HMM) -> HMM:
        """The initial model from the Viterbi path of `model`, which may have another emission."""
        data = as_sequences(self.data.sequences)
        path = model.changed(start=self.template.start).viterbi(data).indices
        return self.estimate_model(
            data.align_steps(path, "the path").values[self.observed_steps], "counted"
        )

    def add_durations(self, model: HMM) -> HMM:
        """The initial model from the stays of a posterior path of the geometric `model`."""
        data, constraints = as_sequences(self.data.sequences), self.objective.constraints
        (sample,) = model.changed(start=self.template.start).sample_paths(data, seed=self.rng)
        path = data.align_steps(sample.indices, "the path").values
        counts = self.data.count_path(self.template, path).transitions
        base = self.estimate_model(path[self.observed_steps], "counted")
        values = self.objective.run_transition_m_step(base, counts).parameters
        for name, uniform in self.template.transition_model.parameters.items():
            if isinstance(constraints.domains[name], Simplex):  # EM could not leave a zero.
                values[name] = values[name] + 0.1 * uniform
        emission = model.emission.parameters
        if all(
            name in emission and emission[name].shape == values[name].shape
            for name in base.emission.parameters
        ):
            values |= {name: emission[name] for name in base.emission.parameters}
        return constraints.apply_values(base, values)

    def compute_features(self, kind: FeatureKind, index: int = 1) -> Floats:
        """Standardized features of each observed step, for restart `index`."""
        rng, emission = self.rng, self.template.emission
        features = emission.compute_clustering_features(self.data.sequences, rng)
        if len(self.observed_steps) < len(features):
            features = features.take(self.observed_steps, axis=0)
        features = _center_columns(features)
        if kind == "dispersion":
            magnitudes = np.abs(features)
            features = np.column_stack([features, np.sqrt(magnitudes)]) if index % 4 else magnitudes
            features = _center_columns(features)
        if kind in ("smoothed", "dispersion"):
            max_radius = max(len(features) / self.state_count / 8, 2)
            features = compute_moving_sums(features, int(max_radius ** rng.random()))
        features /= np.sqrt(np.einsum("td,td->d", features, features) / len(features)) + 1e-300
        if kind == "neighbors":
            neighbors = rng.uniform(0.3, 1.5) * np.roll(features, rng.choice([-1, 1]), 0)
            features = np.column_stack([features, neighbors])
        if features.shape[1] > _MAX_FEATURE_COUNT and index:
            features = features @ rng.normal(size=(features.shape[1], _MAX_FEATURE_COUNT))
        return np.ascontiguousarray(features)

    def cluster_features(self, features: Floats, count: int, refine: bool = True) -> Integers:
        """Each row's nearest of `count` centers: those of k-means, or else random rows."""
        rng, rows = self.rng, features
        if len(rows) > (max_row_count := max(_MAX_CLUSTERED_POINTS, 20 * count)):
            rows = rows.take(rng.integers(len(rows), size=max_row_count), axis=0)
        centers = rows[rng.integers(len(rows), size=count)]
        if refine:
            run_k_means(rows, rng.random((count, 3 + int(math.log(count)))), centers)
        return assign_clusters(features, centers)

    def _split_by_quantiles(self, features: Floats) -> Integers:
        """Groups of about equal size, along a random direction."""
        projections = features @ self.rng.normal(size=features.shape[1])
        levels = np.cumsum(self.rng.dirichlet(np.full(self.state_count, 6.0)))[:-1]
        return np.searchsorted(
            np.sort(projections)[(levels * (len(features) - 1)).astype(int)], projections
        )

    def _match_states(self, clusters: Integers) -> Integers:
        """Map clusters to the states that best agree with any labels or topology."""
        support = self.template.transition_model.step_support
        mask = self.template.table.expand_pattern(support, 0.0) > 0
        if self.label_mask is None and not self.is_left_to_right and mask.all():
            return clusters
        indicators = np.eye(self.state_count)[clusters]
        states: Integers
        if self.label_mask is not None:
            from scipy.optimize import linear_sum_assignment

            agreement = indicators[self.last_observed].T @ self.label_mask
            states = linear_sum_assignment(agreement, maximize=True)[1]
        elif self.is_left_to_right:
            mean_times = self.times @ indicators / (indicators.sum(axis=0) + 1e-9)
            states = np.argsort(np.argsort(mean_times))
        else:
            states = _match_topology(indicators[:-1].T @ indicators[1:], mask, self.rng)
        return np.asarray(states[clusters])

    def estimate_model(self, assignment: Integers, kind: TransitionKind, index: int = 0) -> HMM:
        """The model of an assignment of each observed step to a state, for restart `index`."""
        rng, objective = self.rng, self.objective
        path = assignment.take(self.last_observed)
        # Smoothing follows each state's fraction of the steps, so that a rare state stays rare.
        fractions = (np.bincount(path, minlength=self.state_count) + 1) / len(path)
        counts = self._create_transition_counts(kind, path, fractions)
        # Probabilities must start well above 0, but variances need very little smoothing.
        smoothing = 10 ** rng.uniform(-6, -1 if index else -6)
        smoothing = rng.uniform(0.05, 0.5) if self.is_discrete else smoothing
        weights = (np.eye(self.state_count) + smoothing * fractions).take(path, axis=0)
        if self.label_mask is not None:
            weights = weights * self.label_mask + 1e-9
            weights /= weights.sum(axis=1, keepdims=True)
            weights[self.label_mask.all(axis=1)] *= 1.0 if index % 2 else 1e-3
        source = self.data.bind_observations(self.template)
        statistics = get_backend().compute_statistics(source, weights)
        model = objective.run_m_step(self.template, SufficientStatistics(0.0, counts, statistics))
        if model.emission.has_iterative_update:
            emission = model.emission.perturb_parameters(self.data.sequences, rng)
            model = objective.constraints.apply_values(model, emission.parameters)
            for _ in range(_EMISSION_ITERATIONS):
                model = self.update_emission(model, weights)
        return model

    def _create_transition_counts(
        self, kind: TransitionKind, path: Integers, fractions: Floats
    ) -> TransitionCounts:
        rng, state_count, table = self.rng, self.state_count, self.template.table
        if kind == "counted":
            pairs = path[:-1] * state_count + path[1:]
            counts = np.bincount(pairs, minlength=state_count**2).reshape(state_count, -1) + 0.1
            matrix = counts / counts.sum(axis=1, keepdims=True)
            matrix += 0.05 * self.switch_scale * fractions
        elif kind == "random":
            matrix = rng.dirichlet(np.full(state_count, 0.5), state_count) + 0.01 / state_count
        else:
            rate = self.switch_scale * 10 ** rng.uniform(-2, -0.5) if kind == "sticky" else 0.98
            matrix = np.where(np.eye(state_count), 1 - rate, rate / state_count)
        ends = np.full(state_count, len(self.data.sequences) / len(path))
        edges = table.gather_matrix(matrix) * self.template.transition_model.step_support
        return TransitionCounts(table.initial, 1e3 * ends, 1e3 * edges)  # They outweigh the prior.

    def update_emission(self, model: HMM, weights: Floats) -> HMM:
        """Run one M-step of the emission of `model`, from weights of shape (T, N)."""
        statistics = get_backend().compute_statistics(self.data.bind_observations(model), weights)
        return self.objective.run_emission_m_step(model, statistics)


def _center_columns(features: Floats) -> Floats:
    """Subtract each column's mean, and replace NaN by 0. `einsum` is quickest on narrow rows."""
    sums = np.einsum("td->d", features)
    if not np.isnan(sums).any():
        return np.asarray(features - sums / len(features))
    is_observed = ~np.isnan(features)
    means = np.nansum(features, axis=0) / np.maximum(is_observed.sum(axis=0), 1)
    return np.where(is_observed, features - means, 0.0)


def _match_topology(counts: Floats, mask: Array, rng: np.random.Generator) -> Integers:
    """A state for each cluster that puts many of the transition `counts` on `mask`, by swaps."""
    states = rng.permutation(len(mask))
    best_score = (counts * mask[states][:, states]).sum()
    for pair in rng.integers(len(mask), size=(min(4 * mask.size, 400), 2)):
        states[pair] = states[pair[::-1]]
        if (score := (counts * mask[states][:, states]).sum()) >= best_score:
            best_score = score
        else:
            states[pair] = states[pair[::-1]]
    return states
