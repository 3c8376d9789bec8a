"""Subsamples of large data, on which the search runs.

A subsample is a set of windows: ranges of consecutive steps, each used as a sequence. Most are a
stratified sample of the observed steps. The rest hold what it would miss: labels, and the
steps that a fitted model explains worst. Those are over-represented, so a model from a subsample
is only a proposal, which the search compares on all the data.
"""

from dataclasses import dataclass

import numpy as np

from ..backends.selection import get_backend
from ..backends.statistics import StatisticsTuple
from ..core.arrays import Floats, Integers, compute_group_ranks, compute_moving_sums
from ..core.threads import reduce_tasks
from ..data.sequences import Sequences, concatenate_sequences
from ..models.covariates import count_covariate_lags
from ..models.hmm import HMM
from .dataset import Dataset, InMemoryDataset

_WINDOW_COUNT = 32
_LANE_WINDOW_COUNT = 16
_MIN_SPLIT_STEP_COUNT = 1000
_SHORT_WINDOW_LENGTH = 128  # For labels and poorly explained steps.
_WINDOW_STAY_COUNT = 25
_MAX_MISSING_FACTOR = 16  # The maximum growth of a subsample, to compensate for missing steps.
_MOVING_SUM_RADIUS = 12
_BLOCK_STEP_COUNT = 1 << 18


@dataclass
class RankedWindows:
    """The windows of highest priority, up to about `step_budget` steps. Instances merge by `+`."""

    windows: Sequences
    priorities: Floats
    step_budget: int

    @classmethod
    def select_highest(
        cls, data: Sequences, offsets: Integers, lengths: Integers, priorities: Floats, budget: int
    ) -> RankedWindows:
        order = np.argsort(-priorities, kind="stable")
        order = order[: np.searchsorted(np.cumsum(lengths[order]), budget) + 1]
        return cls(data.select_ranges(offsets[order], lengths[order]), priorities[order], budget)

    def __add__(self, other: RankedWindows) -> RankedWindows:
        windows = concatenate_sequences([self.windows, other.windows])
        priorities = np.append(self.priorities, other.priorities)
        offsets, lengths = windows.offsets, windows.lengths
        return self.select_highest(windows, offsets, lengths, priorities, self.step_budget)


@dataclass(frozen=True)
class Subsampler:
    """Draws subsamples of about `step_count` steps, for models shaped like `template`."""

    template: HMM
    step_count: int

    def draw_subsample(self, data: Dataset) -> InMemoryDataset:
        """A stratified sample of the observed steps, and windows with each distinct label.

        Data in memory that is not much larger than `step_count` is returned itself.
        """
        if data.step_count <= 1.5 * self.step_count:
            return data.load_into_memory()
        observed_count = data.map_reduce(InMemoryDataset.count_observed, self.template)
        parts = data.map_reduce(self._draw_observed_windows, self.step_count / observed_count)
        if data.get_representative_sample().labels is not None:
            parts.append(InMemoryDataset(data.map_reduce(self._select_labelled_windows).windows))
        return _concatenate_parts(parts)

    def split_long_sequences(self, data: InMemoryDataset) -> InMemoryDataset:
        """All the steps as windows, which fill the lanes with no warmup; `data` if it is short."""
        sequences, length = data.sequences, -(-data.step_count // _LANE_WINDOW_COUNT)
        if data.step_count < _MIN_SPLIT_STEP_COUNT:
            return data
        length *= 2 if length < _MIN_SPLIT_STEP_COUNT else 1
        offsets, lengths, indices = self._split_windows(sequences, length)
        if len(lengths) > 2 * len(sequences):
            weights = None if data.weights is None else data.weights[indices]
            return InMemoryDataset(sequences.select_ranges(offsets, lengths), weights)
        return data

    def add_poorly_explained(
        self, subsample: InMemoryDataset, data: Dataset, model: HMM
    ) -> InMemoryDataset:
        """Extend `subsample` with the windows of `data` that are least typical of `model`."""
        rankings = data.map_reduce(self._select_poorly_explained_windows, model)
        parts = [InMemoryDataset(ranking.windows) for ranking in rankings]
        return _concatenate_parts([subsample, *parts]).with_device(subsample.device)

    def _split_windows(self, data: Sequences, length: int) -> tuple[Integers, Integers, Integers]:
        if (
            self.template.end is not None
            or not self.template.start.all()
            or self.template.start_effects
        ):
            length = len(data.values)  # The model describes whole sequences only.
        lag_count = max(self.template.emission.lag_count, count_covariate_lags(self.template))
        length = max(length, 16 * lag_count, count_min_window_steps(self.template))
        return split_windows(data, length)

    def _draw_observed_windows(self, part: InMemoryDataset, rate: float) -> list[InMemoryDataset]:
        data, is_observed = part.sequences, ~part.find_missing(self.template)
        offsets, lengths, indices = self._split_windows(data, self.step_count // _WINDOW_COUNT)
        counts = lengths
        if not is_observed.all():
            counts = np.add.reduceat(is_observed, offsets, dtype=np.int32)
        if not counts.any():
            return []
        fractions = counts / lengths
        density = max(np.average(fractions, weights=counts), 1 / _MAX_MISSING_FACTOR)
        expected = rate / density * fractions
        if part.weights is not None:
            expected *= part.weights[indices]
        drawn = draw_stratified(np.minimum(expected, 1.0))
        # A window is drawn at most once, so an expected count above 1 becomes its weight.
        weights = None if part.weights is None else np.maximum(expected[drawn], 1.0)
        return [InMemoryDataset(data.select_ranges(offsets[drawn], lengths[drawn]), weights)]

    def _select_labelled_windows(self, part: InMemoryDataset) -> RankedWindows:
        """A label's first window, in random order, ranks above any label's second."""
        data, mask = part.sequences, part.bind_observations(self.template).mask
        assert mask is not None
        offsets, lengths, _ = self._split_windows(data, _SHORT_WINDOW_LENGTH)
        steps = np.flatnonzero(~mask.table.all(axis=1)[mask.rows])
        labels = mask.rows[steps] * (self.template.n_states + 1) + mask.states[steps] + 1
        windows = np.searchsorted(offsets, steps, side="right") - 1
        shuffled = np.random.default_rng(0).permutation(len(offsets))
        keys = np.unique(labels * len(offsets) + shuffled[windows])
        labels, windows = np.divmod(keys, len(offsets))
        ranks = compute_group_ranks(np.unique(labels, return_counts=True)[1])
        priorities = np.full(len(offsets), -np.inf)
        np.maximum.at(priorities, windows, -ranks)
        priorities = priorities[shuffled]
        indices = np.flatnonzero(priorities > -np.inf) if len(steps) else np.array([0])
        return RankedWindows.select_highest(
            data, offsets[indices], lengths[indices], priorities[indices], self.step_count // 2
        )

    def _select_poorly_explained_windows(
        self, part: InMemoryDataset, model: HMM
    ) -> StatisticsTuple:
        """Three rankings: by the least likely step, and by the lowest and highest moving sums.

        A high sum of scores indicates a low-variance state within a high-variance one.
        """
        data = part.sequences
        offsets, lengths, _ = self._split_windows(data, _SHORT_WINDOW_LENGTH)
        priorities = np.empty((3, len(offsets)))

        def score_block(_: None, indices: Integers) -> None:
            block = InMemoryDataset(data.select_ranges(offsets[indices], lengths[indices]))
            path = block.find_viterbi_paths(model)[0]
            scores = compute_standardized_scores(block, model, path)
            sums = compute_moving_sums(scores, _MOVING_SUM_RADIUS)
            for row, values in zip(priorities, (-scores, -sums, sums), strict=True):
                row[indices] = np.maximum.reduceat(values, block.sequences.offsets)

        boundaries = np.flatnonzero(np.diff(offsets // _BLOCK_STEP_COUNT)) + 1
        blocks = np.split(np.arange(len(offsets)), boundaries)
        reduce_tasks(score_block, [[block] for block in blocks])
        budget = self.step_count // 8
        return StatisticsTuple(
            RankedWindows.select_highest(data, offsets, lengths, row, budget) for row in priorities
        )


def count_min_window_steps(template: HMM) -> int:
    """A window begins with a stay, so it must be long enough that its first stay matters little."""
    stays = template.expected_stays() if template.durations else np.zeros(1)
    return int(_WINDOW_STAY_COUNT * stays[stays < np.inf].max(initial=0.0))


def compute_standardized_scores(data: InMemoryDataset, model: HMM, path: Integers) -> Floats:
    """Each step's log density in its state on `path`, standardized within that state.

    Missing steps get 0.
    """
    is_observed = ~data.find_missing(model)
    scores = get_backend().compute_path_scores(data.bind_observations(model), path).clip(-1e100)
    counts = np.bincount(path, is_observed).clip(1)
    scores = (scores - (np.bincount(path, scores * is_observed) / counts)[path]) * is_observed
    return np.asarray(scores / np.sqrt(np.bincount(path, scores**2) / counts + 1e-12)[path])


def split_windows(data: Sequences, max_length: int) -> tuple[Integers, Integers, Integers]:
    """The offset, length and sequence index of windows that divide each sequence evenly."""
    counts = -(-data.lengths // max_length)
    indices, window_ranks = np.repeat(np.arange(len(data)), counts), compute_group_ranks(counts)
    starts, stops = (data.lengths[indices] * (window_ranks + k) // counts[indices] for k in (0, 1))
    return data.offsets[indices] + starts, stops - starts, indices


def draw_stratified(probabilities: Floats) -> Integers:
    """Indices with these inclusion probabilities, and at least one.

    One is drawn from each stratum of the cumulative sum. A fixed stride could alias with the data.
    """
    cumulative = np.cumsum(probabilities)
    count = max(int(cumulative[-1] + 1e-9), 1)
    draws = (np.arange(count) + np.random.default_rng(0).random(count)) * cumulative[-1] / count
    drawn = np.searchsorted(cumulative, draws, side="right")
    return np.union1d(drawn, np.flatnonzero(probabilities >= 1))


def _concatenate_parts(parts: list[InMemoryDataset]) -> InMemoryDataset:
    sequences = concatenate_sequences([part.sequences for part in parts])
    if all(part.weights is None for part in parts):
        return InMemoryDataset(sequences)
    weights = [np.ones(len(p.sequences)) if p.weights is None else p.weights for p in parts]
    return InMemoryDataset(sequences, np.concatenate(weights))
