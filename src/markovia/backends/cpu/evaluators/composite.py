"""Evaluators of densities that are composed of others."""

import math

from ....core.arrays import Floats, build_slices
from ...densities import OverriddenDensity, StackedDensity, SumDensity, TiedDensity, WeightedDensity
from ...gaussian_densities import GaussianDensity
from ...statistics import Statistics, StatisticsTuple
from ..kernels.tiles import sum_columns_by_group
from ..kernels.workspace import Workspace
from ..readers import ObservationBlock
from .base import Evaluator, get_evaluator
from .gaussian import GaussianEvaluator


class OverriddenEvaluator(Evaluator, density=OverriddenDensity):
    def __init__(self, density: OverriddenDensity) -> None:
        self.scores, self.statistics = map(get_evaluator, (density.scores, density.statistics))
        self.scratch_width = max(self.scores.scratch_width, self.statistics.scratch_width)

    def fill_log_scores(self, x: ObservationBlock, out: Floats, workspace: Workspace) -> None:
        self.scores.fill_log_scores(x, out, workspace)

    def accumulate_statistics(
        self, x: ObservationBlock, weights: Floats, total: Statistics, workspace: Workspace
    ) -> Statistics:
        return self.statistics.accumulate_statistics(x, weights, total, workspace)


class WeightedEvaluator(Evaluator):
    """For independent columns."""

    def __init__(self, density: WeightedDensity) -> None:
        self.numeric, self.log_weights = get_evaluator(density.numeric), density.log_weights
        self.scratch_width = self.numeric.scratch_width

    def fill_log_scores(self, x: Floats, out: Floats, workspace: Workspace) -> None:
        self.numeric.fill_log_scores(x, out, workspace)
        if math.isnan(x.max()):
            out += self.log_weights @ (x == x)
        else:
            out += self.log_weights.sum(axis=1, keepdims=True)

    def accumulate_statistics(
        self, x: ObservationBlock, weights: Floats, total: Statistics, workspace: Workspace
    ) -> Statistics:
        return self.numeric.accumulate_statistics(x, weights, total, workspace)


def _create_weighted_evaluator(density: WeightedDensity) -> Evaluator:
    """The Gaussian kernels take the weights in their constants, and so stay fused."""
    numeric, log_weights = density.numeric, density.log_weights
    if isinstance(numeric, GaussianDensity):
        return GaussianEvaluator(numeric, log_weights)
    return WeightedEvaluator(density)


Evaluator.registry[WeightedDensity] = _create_weighted_evaluator


class SumEvaluator(Evaluator, density=SumDensity):
    def __init__(self, density: SumDensity) -> None:
        self.parts = list(map(get_evaluator, density.parts))
        self.scratch_width = sum(part.scratch_width for part in self.parts)

    def fill_log_scores(self, x: ObservationBlock, out: Floats, workspace: Workspace) -> None:
        scores = workspace.get_array("part scores", out.shape)
        for index, part in enumerate(self.parts):
            part.fill_log_scores(x[index], scores if index else out, workspace.get_child(index))
            if index:
                out += scores

    def accumulate_statistics(
        self, x: ObservationBlock, weights: Floats, total: Statistics, workspace: Workspace
    ) -> Statistics:
        return StatisticsTuple(
            part.accumulate_statistics(x[i], weights, total and total[i], workspace.get_child(i))
            for i, part in enumerate(self.parts)
        )


class StackedEvaluator(Evaluator, density=StackedDensity):
    def __init__(self, density: StackedDensity) -> None:
        slices = build_slices([part.state_count for part in density.parts])
        self.parts = list(zip(map(get_evaluator, density.parts), slices, strict=True))
        self.scratch_width = max(part.scratch_width for part, _ in self.parts)

    def fill_log_scores(self, x: ObservationBlock, out: Floats, workspace: Workspace) -> None:
        for part, states in self.parts:
            tiles = workspace.get_tiles("part tiles", len(out), states.stop - states.start)
            part.fill_log_scores(x, tiles, workspace.get_child("stacked"))
            out[:, states] = tiles

    def accumulate_statistics(
        self, x: ObservationBlock, weights: Floats, total: Statistics, workspace: Workspace
    ) -> Statistics:
        results, child = [], workspace.get_child("stacked")
        for index, (part, states) in enumerate(self.parts):
            tiles = workspace.get_tiles("part tiles", len(weights), states.stop - states.start)
            tiles[:] = weights[:, states]
            results.append(part.accumulate_statistics(x, tiles, total and total[index], child))
        return StatisticsTuple(results)


class TiedEvaluator(Evaluator, density=TiedDensity):
    def __init__(self, density: TiedDensity) -> None:
        self.shared, self.groups = get_evaluator(density.shared), density.groups
        self.group_count = density.shared.state_count
        self.scratch_width = max(self.shared.scratch_width, self.group_count)

    def fill_log_scores(self, x: ObservationBlock, out: Floats, workspace: Workspace) -> None:
        tiles = workspace.get_tiles("shared", len(out), self.group_count)
        self.shared.fill_log_scores(x, tiles, workspace.get_child("tied"))
        tiles.take(self.groups, axis=1, out=out, mode="clip")

    def fill_scores(self, x: ObservationBlock, out: Floats, workspace: Workspace) -> bool:
        tiles = workspace.get_tiles("shared", len(out), self.group_count)
        is_log = self.shared.fill_scores(x, tiles, workspace.get_child("tied"))
        tiles.take(self.groups, axis=1, out=out, mode="clip")
        return is_log

    def accumulate_statistics(
        self, x: ObservationBlock, weights: Floats, total: Statistics, workspace: Workspace
    ) -> Statistics:
        tiles = workspace.get_tiles("shared", len(weights), self.group_count)
        sum_columns_by_group(weights, self.groups, tiles)
        return self.shared.accumulate_statistics(x, tiles, total, workspace.get_child("tied"))
