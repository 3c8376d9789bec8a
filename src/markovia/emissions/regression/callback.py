"""The responses that have no native kernel."""

from abc import abstractmethod

import numpy as np

from ...backends.densities import CallbackDensity, Density
from ...backends.statistics import Statistics, merge_statistics
from ...core.arrays import Floats
from ..base import Emission
from .response import Parameters, Response

_MAX_TEMPORARY_SIZE = 1 << 20  # In elements.


class CallbackResponse[F: Emission](Response[F]):
    """A response that is evaluated in NumPy, on a table of the whitened design and more columns."""

    def list_table_columns(self, features: Floats, values: Floats) -> list[Floats]:
        return [features, values]

    @abstractmethod
    def compute_scores(self, parameters: Parameters, predictors: Floats, values: Floats) -> Floats:
        """Shape (T, N): log densities at `predictors` of shape (T, N * K)."""

    @abstractmethod
    def compute_statistics(
        self,
        parameters: Parameters,
        predictors: Floats,
        values: Floats,
        features: Floats,
        weights: Floats,
    ) -> Statistics:
        """The statistics of the table's `features` and `values`, with `weights` of shape (T, N)."""

    def describe_density(self, parameters: Parameters) -> Density:
        whitened = self.domain.whiten_values(parameters["coefficients"])
        state_count, row_count, width = whitened.shape
        matrix = whitened.reshape(-1, width).T
        row_size = state_count * (row_count**2 + width) + width**2 * (row_count > 1)
        stride = max(_MAX_TEMPORARY_SIZE // row_size, 1)

        def list_blocks(table: Floats) -> list[tuple[slice, Floats, Floats]]:
            spans = [slice(start, start + stride) for start in range(0, len(table), stride)]
            return [(span, table[span, :width], table[span, width:]) for span in spans]

        def score_rows(table: Floats) -> Floats:
            scores = np.empty((len(table), state_count))
            for span, features, values in list_blocks(table):
                scores[span] = self.compute_scores(parameters, features @ matrix, values)
            return scores

        def sum_rows(table: Floats, weights: Floats) -> Statistics:
            total = None
            for span, features, values in list_blocks(table):
                arguments = features @ matrix, values, features, weights[span]
                total = merge_statistics(total, self.compute_statistics(parameters, *arguments))
            return total

        density = CallbackDensity("Regression", score_rows, sum_rows, state_count)
        density.cost *= row_count * (1 + row_count * width**2 / 50)
        return density
