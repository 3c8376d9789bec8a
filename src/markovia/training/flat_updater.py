"""EM on one flat array, which builds a model only on request.

On small data, an update's objects and NumPy calls take several times as long as its recursions.
In the basic families, an estimate to which no constraint applies is a ratio of statistics. An
update with a floor, a state with no data or a failed underflow guard goes through a model instead.
"""

from functools import cached_property
from typing import Any

import numpy as np

from ..backends.interface import FlatStatistics
from ..backends.routines.updates import (
    compute_ratios,
    extrapolate_coordinates,
    normalize_distributions,
)
from ..backends.statistics import SufficientStatistics
from ..core.arrays import Floats
from ..emissions.covariance import compute_variance_floor
from ..emissions.gaussian import Gaussian
from ..models.hmm import HMM
from .flat_layout import FlatLayout, get_layout
from .objective import Iterate, Objective
from .updater import ModelUpdater, Updater


class FlatIterate(Iterate):
    """An iterate at the flat `values`."""

    def __init__(
        self, updater: FlatUpdater, values: Floats, statistics: FlatStatistics, value: float
    ) -> None:
        self.updater, self.values = updater, values
        self.flat_statistics, self.value = statistics, value

    @cached_property
    def model(self) -> HMM:  # type: ignore[override]
        return self.updater.build_model(self.values)

    @cached_property
    def statistics(self) -> SufficientStatistics:  # type: ignore[override]
        return self.updater.layout.e_step.unpack_statistics(self.flat_statistics)


class FlatUpdater:
    """An `Updater` whose points are the concatenated `parameters` of models like `base_model`."""

    def __init__(self, objective: Objective, layout: FlatLayout, base_model: HMM) -> None:
        self.fallback, self.layout, self.base_model = ModelUpdater(objective), layout, base_model
        self.min_values: Floats | None = None

    def convert_model(self, model: HMM) -> Floats:
        return np.concatenate(list(model.parameters.values()), axis=None)

    def build_model(self, values: Floats) -> HMM:
        shapes, slices = self.layout.shapes, self.layout.slices.items()
        parameters = {name: values[part].reshape(shapes[name]) for name, part in slices}
        return self.base_model.replace_unchecked(parameters)

    def get_point(self, iterate: Iterate) -> Floats:
        if isinstance(iterate, FlatIterate):
            return iterate.values
        return self.convert_model(iterate.model)

    def run_e_step(self, values: Floats) -> Iterate:
        layout = self.layout
        if not (statistics := layout.e_step.compute_statistics(values)):
            return self.fallback.run_e_step(self.build_model(values))
        value = statistics.log_likelihood
        if layout.prior:
            value += layout.prior.compute_log_density({"": values[: layout.prior_size]})
        return FlatIterate(self, values, statistics, value)

    def _compute_min_values(self, iterate: Iterate) -> Floats:
        """The variance floor depends only on the data, but is computed from its statistics."""
        min_values, emission = self.layout.min_values.copy(), self.base_model.emission
        if isinstance(emission, Gaussian):
            moments, column_count = iterate.statistics.emission, emission.n_columns
            floor = compute_variance_floor(moments, emission.min_variance, column_count)
            min_values[self.layout.slices["variances"]].reshape(emission.n_states, -1)[:] = floor
        return min_values

    def run_m_step(self, iterate: Iterate) -> Floats:
        if isinstance(iterate, FlatIterate):
            if self.min_values is None:
                self.min_values = self._compute_min_values(iterate)
            layout, values = self.layout, np.empty(len(iterate.values))
            arguments = layout.indices, layout.pseudocounts, self.min_values, values
            is_valid = compute_ratios(iterate.flat_statistics.values, *arguments)
            if is_valid and normalize_distributions(values, layout.bounds):
                if prior := layout.rate_prior:
                    rates = values[part := layout.slices["rates"]]
                    exposures = iterate.flat_statistics.values.take(layout.indices[2, part])
                    rates[:] = prior.estimate_rate(rates, exposures, 0.0)
                return values
        return self.convert_model(self.fallback.run_m_step(iterate))

    def evaluate_update(self, previous: Iterate, values: Floats, is_last: bool = False) -> Iterate:
        if is_last:
            return self.fallback.evaluate_update(previous, self.build_model(values), is_last)
        return self.run_e_step(values)

    def extrapolate_points(self, points: list[Floats], max_length: float) -> tuple[Floats, float]:
        layout, values, result = self.layout, np.array(points), np.empty(len(points[0]))
        coordinates = np.log(values, out=values.copy(), where=layout.is_unitless)
        length = extrapolate_coordinates(values, coordinates, layout.kinds, max_length, result)
        np.exp(result, out=result, where=layout.is_unitless)
        if length > 1 and normalize_distributions(result, layout.bounds):
            return result, length
        return points[-1], 1.0


def create_updater(objective: Objective, model: HMM) -> Updater[Any]:
    """The fastest updater for `model`. With a transition of 0, a flat E-step would often fail."""
    if (layout := get_layout(objective)) and model.table.edge_count == model.n_states**2:
        return FlatUpdater(objective, layout, model)
    return ModelUpdater(objective)


def select_updater(objective: Objective, iterate: Iterate) -> Updater[Any]:
    """As `create_updater`, but it builds no model for a flat iterate."""
    if isinstance(iterate, FlatIterate) and iterate.updater.fallback.objective is objective:
        return iterate.updater
    return create_updater(objective, iterate.model)
