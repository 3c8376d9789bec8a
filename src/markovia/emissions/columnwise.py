"""The base class of the families that are evaluated in NumPy, one column at a time."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from ..backends.densities import CallbackDensity, Density
from ..core.arrays import Array, Floats, as_matrix
from .builtin import IndependentFamily


class ColumnwiseFamily(IndependentFamily):
    """A density that is not linear in any features of the observation.

    The statistics are F weighted sums, with shape (F, N, D). They depend on the parameters.
    """

    has_iterative_update = True

    @abstractmethod
    def _score_column(self, x: Floats, column: int) -> Floats:
        """Shape (N, T): the log densities of T observed values of `column`."""

    @abstractmethod
    def _sum_column(self, x: Floats, weights: Floats, column: int) -> list[Floats]:
        """F sums of shape (N,), for T observed values of `column` and `weights` of shape (N, T)."""

    def _get_column_parameters(self, column: int) -> list[Floats]:
        """Each parameter in `column`, with shape (N, 1)."""
        return [as_matrix(values)[:, column, None] for values in self.parameters.values()]

    def describe_density(self) -> Density:
        methods = self._compute_scores, self._compute_sums
        return CallbackDensity(type(self).__name__, *methods, self.n_states)

    def _iterate_columns(self, x: Array) -> Iterator[tuple[int, Floats, Array | slice]]:
        """Each column's index, its observed values, and their rows."""
        for column, values in enumerate(x.reshape(len(x), self.n_columns).T):
            is_missing = np.isnan(values)
            rows = ~is_missing if is_missing.any() else slice(None)
            yield column, values[rows], rows

    def _compute_scores(self, x: Array) -> Floats:
        scores = np.zeros((self.n_states, len(x)))  # NumPy is slow on a short last axis.
        for column, values, rows in self._iterate_columns(x):
            scores[:, rows] += self._score_column(values, column)
        return scores.T

    def _compute_sums(self, x: Array, weights: Floats) -> Floats:
        weights, columns = np.ascontiguousarray(weights.T), self._iterate_columns(x)
        sums = [self._sum_column(values, weights[:, rows], i) for i, values, rows in columns]
        return np.array(sums).transpose(1, 2, 0)
