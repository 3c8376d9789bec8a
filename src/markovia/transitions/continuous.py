"""Transitions in continuous time, between observations at irregular times.

The E-step gives each interval its expected jumps, and its expected time in each state. The M-step
is then that of complete histories: jumps over exposure or, with covariates, a Poisson regression.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from ..backends import tuning
from ..backends.interface import LikelihoodSource, WeightedPath
from ..backends.routines.exponentials import exponentiate_rates
from ..backends.selection import get_backend
from ..backends.statistics import SufficientStatistics, TransitionCounts
from ..backends.table import TransitionTable
from ..core.arrays import Array, Floats, Integers, divide_or_zero, log, sum_weighted_logs
from ..core.coefficients import Derivatives
from ..core.domains import POSITIVE, PROBABILITY, SIMPLEX, Domain, Positive, divide_by_weight
from ..core.estimation import ConstrainedEstimator
from ..core.threads import reduce_tasks
from ..core.validation import validate_shape
from ..data.formulas import Design
from ..data.sequences import Sequences
from .component import HomogeneousTransitions, Purpose
from .effects import Effects
from .expansion import TrellisInputs
from .logistic import list_pairs
from .rates import JumpRates, RateSlopes
from .visits import Visits, get_visits

_MIN_RATE_FACTOR = 1e-6  # Of one update. A rate that reached 0 would be a structural zero.


class ContinuousTransitions(HomogeneousTransitions):
    """`table` has the start, and the rates at the mean covariates, with a diagonal of 0.

    The rates are the parameter "transitions". The covariates of an interval are those of its start.

    Args:
        effects: The slopes of the log rates, if they have any.
        exact_states: Shape (N,): the mask of the absorbing states whose entry times are observed.
    """

    exact_states: Array
    slope_domains: Mapping[str, RateSlopes] = {}
    timing, has_rates, matrix_title = "continuous time", True, "Rates"

    def __init__(
        self, table: TransitionTable, effects: Effects | None, exact_states: Array
    ) -> None:
        self._set_fields(table=table, exact_states=exact_states)
        if effects is not None:
            if not isinstance(effects, Effects):
                raise ValueError(
                    f"transition_effects must be Effects(design, slopes), not {effects!r}"
                )
            domain = RateSlopes(effects.design, table.weights > 0)
            validate_shape(effects.slopes.shape, domain.shape, "transition_effects.slopes", "rates")
            effects = effects.replace_unchecked(effects.slopes * domain.free_outcomes[..., None])
            names = (*self.parameter_names, "transition_slopes")
            self._set_fields(
                effects={"transitions": effects}, slope_domains={"transitions": domain}
            )
            self._set_fields(
                smoothed_parameters=names, parameter_names=names, has_newton_update=True
            )

    # Parameters

    @property
    def matrix(self) -> Floats:
        """The generator, of shape (N, N)."""
        return np.asarray(self.table.weights - np.diag(self.table.weights.sum(axis=1)))

    @property
    def slopes(self) -> Floats:
        return self.effects["transitions"].slopes

    @property
    def slope_domain(self) -> RateSlopes:
        return self.slope_domains["transitions"]

    @property
    def design(self) -> Design | None:
        return self.effects["transitions"].design if self.effects else None

    @property
    def domains(self) -> dict[str, Domain]:
        """The prior's exposure is the shortest mean stay. Training takes it from the template."""
        interval = 1 / (float(self.table.weights.sum(axis=1).max()) or 1.0)
        domains: dict[str, Domain] = {"start": SIMPLEX, "transitions": JumpRates(interval)}
        return domains | {"transition_slopes": self.slope_domain} if self.effects else domains

    @property
    def parameters(self) -> dict[str, Floats]:
        return super().parameters | ({"transition_slopes": self.slopes} if self.effects else {})

    def replace_unchecked(self, **parameters: Floats) -> Self:
        effects = dict(self.effects)
        if "transition_slopes" in parameters:
            slopes = parameters["transition_slopes"]
            effects["transitions"] = effects["transitions"].replace_unchecked(slopes)
        return self._replace_fields(table=self._replace_table(parameters), effects=effects)

    @property
    def step_support(self) -> Array:
        return np.asarray(super().step_support | self.table.get_self_loop_mask())

    def compute_expected_stays(self) -> Floats:
        with np.errstate(divide="ignore", over="ignore"):
            return np.asarray(1 / self.table.weights.sum(axis=1))

    def list_coefficients(self, name: str) -> dict[str, Floats]:
        """By design column, the terms of the log rates, in the units of the covariates."""
        if name not in self.effects:
            return {}
        effects, domain = self.effects[name], self.slope_domains[name]
        offsets = domain.unconstrain_values(effects.slopes) @ effects.design.whitening[0, 1:]
        arrays = log(self.table.weights) + offsets, *np.moveaxis(effects.slopes, -1, 0)
        return dict(zip(effects.design.names, arrays, strict=True))

    def report_parameters(self) -> dict[str, Floats]:
        arrays = {"start": self.table.initial, "transition_rates": self.table.weights}
        return arrays | {"hazard_ratios": np.exp(self.slopes)} if self.effects else arrays

    @property
    def report_domains(self) -> dict[str, Domain]:
        domains: dict[str, Domain] = {"start": PROBABILITY, "transition_rates": POSITIVE}
        for each in self.slope_domains.values():
            domains["hazard_ratios"] = Positive()
            domains["hazard_ratios"].labels = each.labels
        return domains

    # Tables

    @np.errstate(over="ignore", invalid="ignore")  # `exponentiate_rates` rejects an overflow.
    def compute_rates(self, features: Floats) -> Floats:
        """The off-diagonal rates at each whitened design row; one matrix without covariates."""
        if not self.effects:
            return self.table.weights[None]
        slopes = self.slope_domain.unconstrain_values(self.slopes)
        log_ratios = np.tensordot(features[:, 1:], slopes, (1, 2))
        return np.asarray(self.table.weights * np.exp(log_ratios))

    def get_visits(self, source: LikelihoodSource) -> Visits:
        return get_visits(source, self.design, self.exact_states)

    def compute_matrices(self, visits: Visits, rows: slice | Integers) -> Floats:
        """The weights over the intervals `rows`. An exact entry has the density of its jump."""
        rates, is_entry = self.compute_rates(visits.features[rows]), visits.is_entry[rows]
        matrices = exponentiate_rates(rates, visits.intervals[rows])
        matrices[is_entry] @= rates[is_entry] if self.effects else rates
        return matrices

    def _map_intervals[R](self, function: Callable[[slice], R], visits: Visits) -> list[R]:
        """Call `function` on cache-sized ranges of the intervals, on all threads."""
        stride = tuning.BUFFER_SIZE // self.table.weights.size + 8
        ranges = [[slice(i, i + stride)] for i in range(0, len(visits.intervals), stride)]
        return reduce_tasks(lambda _, rows: function(rows), ranges)

    def _compute_table(self, visits: Visits) -> TransitionTable:
        weights = np.empty((len(visits.intervals), self.table.weights.size))

        def fill_weights(rows: slice) -> None:
            weights[rows] = self.compute_matrices(visits, rows).reshape(-1, weights.shape[1])

        self._map_intervals(fill_weights, visits)
        pattern = list_pairs(self.table.state_count)
        return TransitionTable(self.table.initial, weights, None, pattern, visits.indices)

    def build_table(self, data: Sequences) -> TransitionTable:
        """The probabilities between the times of `data`. No entry is exact."""
        return self._compute_table(Visits.from_sequences(data, self.table.state_count, self.design))

    def bind_source(
        self, source: LikelihoodSource, purpose: Purpose = Purpose.POSTERIOR, horizon: int = 0
    ) -> TrellisInputs:
        visits = self.get_visits(source)
        return TrellisInputs(self._compute_table(visits), replace(source, mask=visits.mask))

    def sample_paths(
        self, length: int | Iterable[int] | None, rng: np.random.Generator
    ) -> Sequences:
        raise ValueError("a model in continuous time requires the times at which to sample it")

    # Training

    def run_e_step(
        self, source: LikelihoodSource, weights: Floats | None, emission_size: int | None
    ) -> SufficientStatistics:
        visits, backend = self.get_visits(source), get_backend()
        table, source = self._compute_table(visits), replace(source, mask=visits.mask)
        statistics = None
        if visits.mask and visits.mask.states.min() >= 0:  # Known states need no recursion.
            statistics = _count_known_states(
                table, source, visits.mask.states, weights, emission_size
            )
        if not (statistics and statistics.log_likelihood > -np.inf):  # The backend locates a zero.
            statistics = backend.run_e_step(table, source, weights, emission_size)
        statistics.transitions = self._collapse_counts(statistics.transitions, table, visits)
        return statistics

    def count_path(
        self, path: Integers, source: LikelihoodSource, weights: Floats | None = None
    ) -> TransitionCounts:
        visits = self.get_visits(source)
        table = self._compute_table(visits)
        counts = _count_known_states(table, source, path, weights, None).transitions
        return self._collapse_counts(counts, table, visits)

    def _collapse_counts(
        self, counts: TransitionCounts, table: TransitionTable, visits: Visits
    ) -> TransitionCounts:
        """Convert each interval's counts of state pairs to derivatives for the log rates."""
        shape = -1, *self.table.shape

        def differentiate_range(rows: slice) -> Derivatives:
            features, is_entry = visits.features[rows], visits.is_entry[rows]
            rates = self.compute_rates(features)
            ratios = divide_or_zero(counts.edges[rows], table.weights[rows]).reshape(shape)
            directions, entry_ratios = ratios.mT.copy(), ratios[is_entry]
            entry_rates = rates[is_entry] if self.effects else rates
            directions[is_entry] = entry_rates @ entry_ratios.mT
            integrals = exponentiate_rates(rates, visits.intervals[rows], directions).mT
            exposures = np.einsum("kii->ki", integrals).copy()
            if len(entry_ratios):  # The last jump.
                matrices = exponentiate_rates(entry_rates, visits.intervals[rows][is_entry])
                integrals[is_entry] += matrices.mT @ entry_ratios
            if not self.effects:
                integrals = integrals.sum(0, keepdims=True)
                exposures = exposures.sum(0, keepdims=True)
                features = np.ones((1, 1))
            jumps = (rates * integrals).reshape(len(features), -1).T
            means = (rates * exposures[:, :, None]).reshape(len(features), -1).T
            squares = (features[:, :, None] * features[:, None, :]).reshape(len(features), -1)
            information = (means @ squares).reshape(len(means), *[features.shape[1]] * 2)
            return Derivatives((jumps - means) @ features, information)

        parts = self._map_intervals(differentiate_range, visits)
        derivatives = functools.reduce(operator.add, parts)
        edges = np.einsum("ke->e", counts.edges).reshape(self.table.shape)
        return TransitionCounts(counts.starts, counts.ends, edges, derivatives)

    def updated(self, statistics: TransitionCounts, keep: ConstrainedEstimator) -> Self:
        """Counts without derivatives, as in initialization, are of steps of `domain.interval`."""
        rates, domain = self.table.weights, keep.domains["transitions"]
        assert isinstance(domain, JumpRates)
        values = {"start": keep("start", statistics.starts)}
        if (derivatives := statistics.edge_derivatives) is None:
            exposures = statistics.edges.sum(axis=1, keepdims=True) * domain.interval
            rates = divide_by_weight(statistics.edges * (rates > 0), exposures)
            return self.replace_unchecked(**values, transitions=keep("transitions", rates))
        gradient, information = derivatives.gradient.copy(), derivatives.information.copy()
        if (counts := keep.get_pseudocounts("transitions")) is not None:
            gradient[:, 0] += (rates * domain.compute_prior_gradients(rates, counts)).ravel()
            information[:, 0, 0] += (counts * rates * domain.interval).ravel()
        if self.effects:
            factors, values["transition_slopes"] = self._take_newton_step(
                Derivatives(gradient, information), keep
            )
        else:
            factors = 1 + divide_or_zero(gradient[:, 0], information[:, 0, 0])
        factors = np.maximum(factors, _MIN_RATE_FACTOR).reshape(rates.shape)
        return self.replace_unchecked(**values, transitions=keep("transitions", rates * factors))

    def _take_newton_step(
        self, derivatives: Derivatives, keep: ConstrainedEstimator
    ) -> tuple[Floats, Floats]:
        """The factor of each rate, and the new slopes. It adds their prior to `derivatives`."""
        domain = self.slope_domain
        slopes = domain.unconstrain_values(self.slopes)
        if (precisions := keep.get_pseudocounts("transition_slopes")) is not None:
            derivatives.gradient[:, 1:] -= (precisions * slopes).reshape(-1, slopes.shape[2])
            diagonals = np.einsum("gpp->gp", derivatives.information)
            diagonals[:, 1:] += precisions.reshape(-1, slopes.shape[2])
        is_fixed = np.zeros((*slopes.shape[:2], slopes.shape[2] + 1), bool)
        is_fixed[..., 0], is_fixed[..., 1:] = (
            keep.fixed.get(name, False) for name in self.parameter_names[1:]
        )
        step = domain.solve_step(derivatives, is_fixed.reshape(derivatives.gradient.shape))
        slopes = domain.constrain_values(slopes + step[:, 1:].reshape(slopes.shape))
        return np.exp(step[:, 0]), keep("transition_slopes", slopes)

    def compute_gradients(self, statistics: TransitionCounts) -> dict[str, Floats]:
        assert statistics.edge_derivatives is not None
        rows = statistics.edge_derivatives.gradient.reshape(*self.table.shape, -1)
        gradients = super().compute_gradients(replace(statistics, edges=rows[..., 0]))
        if self.effects:
            gradients["transition_slopes"] = rows[..., 1:] @ self.slope_domain.inverse_whitening
        return gradients

    def find_separated_entries(
        self, statistics: TransitionCounts, min_information: float
    ) -> dict[str, Array]:
        if not (self.effects and (derivatives := statistics.edge_derivatives)):
            return {}
        is_unbounded = self.slope_domain.find_unbounded_slopes(derivatives, min_information)
        return {"transition_slopes": is_unbounded}


def _count_known_states(
    table: TransitionTable,
    source: LikelihoodSource,
    path: Integers,
    weights: Floats | None,
    emission_size: int | None,
) -> SufficientStatistics:
    """The result of `Backend.run_e_step`, for a source that allows only `path`."""
    data, backend, state_count = source.sequences, get_backend(), table.state_count
    step_weights = np.ones(len(path)) if weights is None else weights.repeat(data.lengths)
    rows = np.asarray(table.matrix_indices) * state_count + np.roll(path, 1)
    indices = rows * state_count + path
    edge_weights = step_weights * ~data.first_step_mask
    starts, ends = (
        np.bincount(path[steps], step_weights[steps], state_count)
        for steps in (data.offsets, data.last_indices)
    )
    edges = np.bincount(indices, edge_weights, table.weights.size).reshape(table.shape)
    total = sum_weighted_logs(edge_weights, log(table.weights.take(indices)))
    total += sum_weighted_logs(starts, table.log_initial)
    source = replace(source, mask=None)
    total += sum_weighted_logs(step_weights, backend.compute_path_scores(source, path))
    emission = None
    if emission_size:
        emission = backend.compute_statistics(source, WeightedPath(path, step_weights))
    return SufficientStatistics(total, TransitionCounts(starts, ends, edges), emission)
