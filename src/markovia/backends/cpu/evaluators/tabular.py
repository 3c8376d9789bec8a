"""Evaluators of lookup tables, exponential families and scores that come from the caller."""

from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from ....core.arrays import Array, Floats, Integers, log, make_read_only
from ....core.special import get_log_factorial_table
from ... import densities
from ...numerics import MIN_COEFFICIENT
from ...simd.elementary import MIN_SCALED_PROBABILITY
from ...simd.vectors import HALF_PANEL_SIZE, LANES
from ...statistics import Histogram, Statistics
from ..kernels.cross_product import accumulate_cross_product, get_packing_buffer
from ..kernels.linear import compute_linear_scores
from ..kernels.poisson import compute_poisson_scores, pack_rates
from ..kernels.tables import accumulate_symbol_counts, look_up_scores, pack_table
from ..kernels.tiles import read_rows, tiles_to_rows, write_rows
from ..kernels.workspace import Workspace
from .base import EmissionKernels, Evaluator, KernelEvaluator
from .gaussian import MomentEvaluator


class TableEvaluator(KernelEvaluator, density=densities.TableDensity):
    scratch_width = 1

    def __init__(self, density: densities.TableDensity) -> None:
        self.probabilities = density.probabilities
        state_count, symbol_count = density.probabilities.shape
        shape = symbol_count + 1, state_count  # The last code is for a missing step.
        self.kernels = EmissionKernels(look_up_scores, accumulate_symbol_counts, shape, 0)

    def _build_table(self, min_value: float) -> Floats:
        table = np.empty(self.kernels.sums_shape)
        pack_table(make_read_only(self.probabilities.ravel()), min_value, table)
        return table

    @cached_property
    def _probability_table(self) -> Floats:
        return make_read_only(self._build_table(MIN_SCALED_PROBABILITY))

    @cached_property
    def parameters(self) -> tuple[Floats]:  # type: ignore[override]
        return (make_read_only(log(self._build_table(0.0))),)

    def overwrite_parameters(self, values: Floats) -> None:
        table = cast(Floats, self._probability_table.base)
        pack_table(make_read_only(values), MIN_SCALED_PROBABILITY, table)

    def add_sums(self, total: Floats, part: Floats) -> None:
        total += part

    def get_scaled_parameters(self) -> tuple[tuple[Floats], bool]:
        return (self._probability_table,), False

    def fill_scores(self, x: Integers, out: Floats, workspace: Workspace) -> bool:
        read_rows(self._probability_table, x, out)
        return False

    def unpack_sums(self, sums: Floats) -> Floats:
        return sums[:-1].T

    def accumulate_statistics(
        self, x: Integers, weights: Floats, total: Statistics, workspace: Workspace
    ) -> Statistics:
        # The result is a view, so that the next block can add to the whole array in place.
        counts = np.zeros(self.kernels.sums_shape) if total is None else total.base
        write_rows(weights, x, counts, True)
        return self.unpack_sums(counts)


class PoissonEvaluator(MomentEvaluator, density=densities.PoissonDensity):
    def __init__(self, density: densities.PoissonDensity) -> None:
        self.rates, self.log_rates = np.empty(density.rates.shape), np.empty(density.rates.shape)
        self.parameters = self.rates, self.log_rates, get_log_factorial_table()
        self.overwrite_parameters(density.rates.flatten())
        self._set_kernels(
            compute_poisson_scores, density.state_count, density.rates.shape[1], False
        )

    def overwrite_parameters(self, values: Floats) -> None:
        pack_rates(values, self.rates, self.log_rates)


class CountEvaluator(Evaluator, density=densities.CountDensity):
    scratch_width = 1

    def __init__(self, density: densities.CountDensity) -> None:
        self.compute_log_probabilities = density.compute_log_probabilities

    @staticmethod
    def _factorize_counts(x: Floats) -> tuple[Floats, Integers]:
        """Sorted counts that start with -1 for missing, and each observation's index in them."""
        values = np.fmax(x.ravel(), -1.0)
        if (maximum := values.max()) < len(values) / 8:
            return np.arange(-1, maximum + 1), values.astype(np.int64) + 1
        counts, indices = np.unique(np.append(values, -1.0), return_inverse=True)
        return counts, indices[:-1]

    def fill_log_scores(self, x: Floats, out: Floats, workspace: Workspace) -> None:
        counts, indices = self._factorize_counts(x)
        table = np.zeros((len(counts), out.shape[1]))
        table[1:] = self.compute_log_probabilities(counts[1:, None])
        read_rows(table, indices, out)

    def compute_statistics(self, x: Floats, weights: Floats, workspace: Workspace) -> Statistics:
        counts, indices = self._factorize_counts(x)
        sums = np.zeros((len(counts), weights.shape[1]))
        write_rows(weights, indices, sums, True)
        return Histogram(counts[1:], sums[1:])


class LinearEvaluator(Evaluator, density=densities.LinearDensity):
    def __init__(self, density: densities.LinearDensity) -> None:
        self.compute_features = density.compute_features
        self.compute_log_base = density.compute_log_base
        _, state_count, column_count = density.coefficients.shape
        self.scratch_width = 3 * column_count
        rows = np.maximum(density.coefficients.mT.reshape(-1, state_count), MIN_COEFFICIENT)
        self.coefficients = np.zeros((len(rows), state_count + -state_count % HALF_PANEL_SIZE))
        self.coefficients[:, :state_count] = rows

    def _compute_feature_tiles(self, x: Floats, workspace: Workspace) -> Floats:
        with np.errstate(all="ignore"):
            features = self.compute_features(x)
        tiles = workspace.get_tiles("features", len(x), len(features) * x.shape[1])
        np.concatenate(features, axis=1, out=tiles)
        if np.isnan(x.max()):
            np.copyto(tiles, 0.0, where=np.tile(np.isnan(x), (1, len(features), 1)))
        return tiles

    def fill_log_scores(self, x: Floats, out: Floats, workspace: Workspace) -> None:
        compute_linear_scores(self._compute_feature_tiles(x, workspace), self.coefficients, out)
        if (log_base := self.compute_log_base(x)) is not None:
            out += np.where(np.isnan(log_base), 0.0, log_base).sum(axis=1, keepdims=True)

    def compute_statistics(self, x: Floats, weights: Floats, workspace: Workspace) -> Statistics:
        features = self._compute_feature_tiles(x, workspace)
        sums = np.zeros((weights.shape[1], features.shape[1]))
        accumulate_cross_product(weights, features, sums, get_packing_buffer(workspace), False)
        return sums.reshape(len(sums), -1, x.shape[1]).transpose(1, 0, 2)


class PrecomputedEvaluator(Evaluator, density=densities.PrecomputedDensity):
    def __init__(self, density: densities.PrecomputedDensity) -> None:
        self.scratch_width = density.state_count

    def fill_log_scores(self, x: Floats, out: Floats, workspace: Workspace) -> None:
        np.copyto(out, x)

    def compute_statistics(self, x: Floats, weights: Floats, workspace: Workspace) -> Statistics:
        return 0


class CallbackEvaluator(Evaluator, density=densities.CallbackDensity):
    def __init__(self, density: densities.CallbackDensity) -> None:
        self.density, self.scratch_width = replace(density), density.state_count

    def _get_rows(self, x: Array) -> Array:
        return x if self.density.vocabulary else tiles_to_rows(x)

    def fill_log_scores(self, x: Array, out: Floats, workspace: Workspace) -> None:
        out[:] = self.density.compute_scores(self._get_rows(x)).reshape(len(out), LANES, -1).mT

    def compute_statistics(self, x: Array, weights: Floats, workspace: Workspace) -> Statistics:
        return self.density.compute_statistics(self._get_rows(x), tiles_to_rows(weights))
