"""The objective near a maximum, as a function of a vector of unconstrained offsets."""

import copy
from dataclasses import replace

import numpy as np

from ..backends.statistics import SufficientStatistics
from ..core.arrays import Array, Floats, build_slices
from ..core.coefficients import Coefficients
from ..core.domains import Simplex
from ..core.errors import ImpossibleSequenceError
from ..models.hmm import HMM
from ..transitions.stationary import compute_stationary_gradients
from .dataset import InMemoryDataset
from .loop import refine_model
from .objective import Objective
from .separation import find_separated_entries

_MAX_BOUNDARY_DECREASE = 0.02  # An entry is on its boundary if moving it there costs less.
_MAX_PROBE_COORDINATE = 20.0  # A probability at this logit differs from 1 by more than rounding.
_SEPARATION_FACTOR = 2.0
_MIN_INFORMATION = 1e-3  # With no prior, that of a separated coefficient tends to 0.


class LocalObjective:
    """`objective` near `model`, as a function of offsets of the P free interior coordinates.

    Attributes:
        maximum: The objective's value at `model`.
        boundary_masks: By parameter name, the entries that are on a boundary or separated.
        size: P.
        analytic_size: The number of coordinates that have analytic gradients. They come first.
    """

    def __init__(self, objective: Objective, model: HMM) -> None:
        self.objective, self.model, domains = objective, model, objective.constraints.domains
        self.maximum, statistics = self._run_e_step(model)
        self.center = {k: domains[k].unconstrain_values(v) for k, v in model.parameters.items()}
        separated = find_separated_entries(model, statistics, _MIN_INFORMATION)

        # Separated entries are fixed as values, because a coordinate may move several of those.
        self.constraints = copy.copy(objective.constraints)
        fixed = self.constraints.fixed = dict(objective.constraints.fixed)
        fixed |= {name: mask | fixed.get(name, False) for name, mask in separated.items()}
        free_masks = self.constraints.compute_free_masks(model)
        self.boundary_masks = {
            name: (self._find_boundary_entries(name, mask) | separated.get(name, False))
            & ~objective.constraints.fixed.get(name, np.False_)
            for name, mask in free_masks.items()
        }

        analytic = self._compute_coordinate_gradients(model, statistics)
        names = sorted(free_masks, key=lambda name: name not in analytic)
        self.free_masks = {name: free_masks[name] & ~self.boundary_masks[name] for name in names}
        sizes = [int(mask.sum()) for mask in self.free_masks.values()]
        self.slices, self.size = build_slices(sizes), sum(sizes)
        self.analytic_size = sum(sizes[: len(analytic)])

    def _find_boundary_entries(self, name: str, free_mask: Array) -> Array:
        constraints, center = self.constraints, self.center[name]
        domain = constraints.domains[name]
        mask = domain.get_bound_mask(self.model.parameters[name]).copy()
        for component in self.model.transition_model, self.model.emission:
            at_bound = component.get_bound_mask(name) if name in component.domains else None
            if at_bound is not None:
                mask |= at_bound
        if domain.is_closed:
            template = domain.unconstrain_values(constraints.template.parameters[name])
            mask |= ~np.isfinite(center) & np.isfinite(template)
            for index in np.argwhere(free_mask & (np.abs(center) > 4)):
                coordinates = center.copy()
                coordinates[*index] *= 30 / 4
                model = constraints.apply_coordinates(self.model, {name: coordinates})
                decrease = self.maximum - self.objective.compute_log_posterior(model)
                mask[*index] = decrease < _MAX_BOUNDARY_DECREASE
        return mask

    def find_boundary_values(self, name: str) -> Array:
        """`boundary_masks[name]`, with each probability that those entries leave at 1."""
        mask, domain = self.boundary_masks[name], self.constraints.domains[name]
        if not isinstance(domain, Simplex):
            return mask
        interior, boundary = (domain.sum_distributions(x.astype(np.float64)) for x in (~mask, mask))
        return np.asarray(mask | (interior == 1) & (boundary > 0))

    def displace_model(self, offsets: Floats) -> HMM:
        """The model at `offsets`, of shape (P,)."""
        coordinates = {}
        for (name, mask), part in zip(self.free_masks.items(), self.slices, strict=True):
            if offsets[part].any():
                coordinates[name] = self.center[name].copy()
                coordinates[name][mask] += offsets[part]
        return self.constraints.apply_coordinates(self.model, coordinates)

    def displace_boundary(self, distance: float) -> HMM:
        """The model with each coordinate of `boundary_masks` moved by about `distance`."""
        constraints, coordinates = self.objective.constraints, {}
        for name, mask in self.boundary_masks.items():
            if mask.any():
                limit = _MAX_PROBE_COORDINATE if constraints.domains[name].is_closed else np.inf
                # Equal offsets would cancel in a distribution, or in a difference of entries.
                offsets = distance * np.linspace(1.5, 0.5, mask.sum())
                coordinates[name] = self.center[name].copy()
                coordinates[name][mask] = self.center[name][mask].clip(-limit, limit) + offsets
        return constraints.apply_coordinates(self.model, coordinates)

    def extend_separation(self) -> HMM:
        """The maximum with larger separated coefficients. What they determine moves with them."""
        domains, values = self.constraints.domains, self.model.parameters
        changes = {
            name: np.where(mask, _SEPARATION_FACTOR * values[name], values[name])
            for name, mask in self.boundary_masks.items()
            if isinstance(domains[name], Coefficients) and mask.any()
        }
        if not changes:
            return self.model
        objective = replace(self.objective, constraints=self.constraints)
        try:
            return refine_model(objective, self.model.replace_unchecked(values | changes), 100)
        except ImpossibleSequenceError:  # A mean has overflowed.
            return self.model

    def compute_decrease(self, offsets: Floats) -> float:
        """The mean decrease of the objective at `offsets` and at `-offsets`."""
        models = map(self.displace_model, (offsets, -offsets))
        return self.maximum - sum(map(self.objective.compute_log_posterior, models)) / 2

    def evaluate_offsets(self, offsets: Floats) -> tuple[float, Floats]:
        """The objective at `offsets`, and its analytic gradients; NaN if the model is invalid."""
        try:
            model = self.displace_model(offsets)
            value, statistics = self._run_e_step(model)
            gradients = self._compute_coordinate_gradients(model, statistics)
        except ValueError:  # The model is singular, or gives the data probability 0.
            return np.nan, np.full(self.analytic_size, np.nan)
        parts = [gradients[k][mask] for k, mask in self.free_masks.items() if k in gradients]
        return value, np.concatenate(parts)

    def _run_e_step(self, model: HMM) -> tuple[float, SufficientStatistics]:
        """The marginal objective and its statistics, whichever E-step training used."""
        statistics = self.objective.data.map_reduce(InMemoryDataset.run_e_step, model)
        log_prior = self.objective.prior.compute_log_density(model)
        return statistics.log_likelihood + log_prior, statistics

    def _compute_coordinate_gradients(
        self, model: HMM, statistics: SufficientStatistics
    ) -> dict[str, Floats]:
        """The chain rule of `apply_coordinates`, for the parameters with analytic gradients."""
        values, domains, fixed = model.parameters, self.constraints.domains, self.constraints.fixed
        gradients = model.compute_analytic_gradients(statistics)
        for term in self.objective.prior.terms.values():
            for name, prior_gradients in term.compute_gradients(values).items():
                if name in gradients:
                    gradients[name] = gradients[name] + prior_gradients
        if self.constraints.stationary:
            indirect = compute_stationary_gradients(model.table, gradients["start"] * model.start)
            gradients["transitions"] = gradients["transitions"] + indirect
        return {
            name: domains[name].transform_gradients(values[name], partials, fixed.get(name))
            for name, partials in gradients.items()
        }
