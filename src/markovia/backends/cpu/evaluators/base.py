"""The interface of an evaluator, and the registry that finds the one for a description."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from ....core.arrays import Floats
from ...densities import Density
from ...statistics import Statistics, merge_statistics
from ..kernels.workspace import Workspace
from ..readers import ObservationBlock


class Evaluator:
    """A density with its parameters packed for the kernels.

    A subclass names its description: `class TableEvaluator(Evaluator, density=TableDensity)`.
    It is not an ABC, whose `isinstance` would slow every pass.
    It keeps no reference to the description, whose cache holds it, so both are freed promptly.
    """

    registry: ClassVar[dict[type[Density], Callable[..., Evaluator]]] = {}
    scratch_width: int  #: The float64 values that one observation occupies while it is scored.

    def __init_subclass__(cls, density: type[Density] | None = None) -> None:
        if density:
            Evaluator.registry[density] = cls

    def fill_log_scores(self, x: ObservationBlock, out: Floats, workspace: Workspace) -> None:
        """Write the log scores of a block to the tiles `out`."""
        raise NotImplementedError

    def fill_scores(self, x: ObservationBlock, out: Floats, workspace: Workspace) -> bool:
        """Write log scores and return True, or write probabilities if those are cheaper."""
        self.fill_log_scores(x, out, workspace)
        return True

    def compute_statistics(
        self, x: ObservationBlock, weights: Floats, workspace: Workspace
    ) -> Statistics:
        """The statistics of a block with tiles of `weights`, for `accumulate_statistics`."""
        raise NotImplementedError

    def accumulate_statistics(
        self, x: ObservationBlock, weights: Floats, total: Statistics, workspace: Workspace
    ) -> Statistics:
        """Add a block's statistics to `total`: the last call's result, or None.

        An evaluator that adds in place, or has parts that may, overrides this method instead of
        `compute_statistics`.
        """
        return merge_statistics(total, self.compute_statistics(x, weights, workspace))


class EmissionKernels(NamedTuple):
    """A density as two kernels, so that a whole task can run in one call.

    Attributes:
        score: `score(x, out, scratch, *parameters)` fills the tiles `out`. It returns False if the
            block needs the evaluator's own methods.
        accumulate: `accumulate(x, weights, scratch, sums)` adds a block's statistics to `sums`.
        sums_shape: The shape of `sums`, which starts as zeros.
    """

    score: Callable[..., bool]
    accumulate: Callable[..., None]
    sums_shape: tuple[int, ...]
    scratch_size: int


class KernelEvaluator(Evaluator):
    """An evaluator that runs `kernels`."""

    kernels: EmissionKernels
    parameters: tuple[object, ...]  #: Those of `kernels.score` for log scores.

    def get_scaled_parameters(self) -> tuple[tuple[object, ...], bool]:
        """The parameters for `fill_scores`, and its result."""
        return self.parameters, True

    def unpack_sums(self, sums: Floats) -> Statistics:
        """The statistics that `kernels.accumulate` left in `sums`."""
        raise NotImplementedError

    def add_sums(self, total: Floats, part: Floats) -> None:
        """Merge the sums `part` into `total`."""
        raise NotImplementedError

    def overwrite_parameters(self, values: Floats) -> None:
        """Pack a density's flat `values` into the arrays of `get_scaled_parameters`."""
        raise NotImplementedError

    def run_score_kernel(self, x: ObservationBlock, out: Floats, workspace: Workspace) -> bool:
        return self.kernels.score(x, out, self._get_scratch(workspace), *self.parameters)

    def fill_log_scores(self, x: ObservationBlock, out: Floats, workspace: Workspace) -> None:
        self.run_score_kernel(x, out, workspace)

    def compute_statistics(
        self, x: ObservationBlock, weights: Floats, workspace: Workspace
    ) -> Statistics:
        sums = np.zeros(self.kernels.sums_shape)
        self.kernels.accumulate(x, weights, self._get_scratch(workspace), sums)
        return self.unpack_sums(sums)

    def _get_scratch(self, workspace: Workspace) -> Floats:
        return workspace.get_buffer("scratch", self.kernels.scratch_size)


def get_evaluator(density: Density) -> Evaluator:
    """The evaluator of `density`, which is created once."""
    evaluator: Evaluator | None = density.cache.get(Evaluator)
    if evaluator is None:
        evaluator = density.cache[Evaluator] = create_evaluator(density)
    return evaluator


def create_evaluator(density: Density) -> Evaluator:
    return Evaluator.registry[type(density)](density)
