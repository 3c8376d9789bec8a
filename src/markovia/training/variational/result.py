"""The result of variational Bayes, and its credible intervals."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.arrays import Array, Floats
from ...core.domains import POSITIVE, PROBABILITY, Domain, Shared, Simplex
from ...core.priors import ConjugatePrior, Distribution
from ...models.hmm import HMM
from ...models.summary import Summary, SummaryMixin, summarize_model
from ..constraints import ParameterConstraints
from ..em import EMRun
from ..information import ObservedInformation
from ..intervals import Interval, Intervals, compute_parameter_intervals
from ..loop import refine_model
from ..objective import Objective
from .objective import VariationalObjective
from .search import find_active_states


@dataclass(frozen=True, eq=False, repr=False)
class VariationalFit(SummaryMixin):
    """An approximate posterior of an HMM with at most N states. It prints as its `summary`.

    Attributes:
        model: The posterior mean of the K states that have data. Its variances and covariances
            are the inverses of the mean precisions.
        lower_bound: The lower bound on the log evidence, log P(data).
        history: The bound after the search, and after each iteration.
        converged: Whether training stopped because it reached the tolerance.
        full_model: The posterior mean of all N states. An empty state has the prior's.
        posterior: By parameter name, the posterior for all N states, of the class of its prior.
        occupancy: Shape (N,): the expected number of steps in each state.
        objective: The data and priors of the fit, for use within the package.
    """

    model: HMM
    lower_bound: float
    history: tuple[float, ...]
    converged: bool
    full_model: HMM
    posterior: Mapping[str, ConjugatePrior]
    occupancy: Floats
    objective: VariationalObjective

    @classmethod
    def from_run(cls, run: EMRun, converged: bool) -> VariationalFit:
        """Build the result from the current iterate of `run`, and whether it `converged`."""
        objective, model, value = run.objective, run.current.model, run.current.value
        assert isinstance(objective, VariationalObjective)
        posterior, occupancy = objective.build_posteriors(model), run.current.compute_occupancy()
        model = model._replace_fields(posterior_counts=None)
        active_model = _select_states(model, find_active_states(occupancy))
        arguments = model, posterior, occupancy, objective
        return cls(active_model, value, tuple(run.history), converged, *arguments)

    @property
    def idle_states(self) -> tuple[Hashable, ...]:
        """The states of `full_model` that the data does not need, and that `model` omits."""
        return tuple(state for state in self.full_model.states if state not in self.model.states)

    @cached_property
    def _information(self) -> ObservedInformation:
        """That of the exact log posterior of the active states, whose paths are summed out."""
        is_active, values = find_active_states(self.occupancy), self.model.parameters
        objective, constraints = self.objective, ParameterConstraints(self.model)
        terms = {
            name: prior.select_states(is_active).bind_parameter(name, values, constraints.domains)
            for name, prior in objective.priors.items()
        }
        prior = objective.prior.replace_terms({k: x.shift_mode_to_mean() for k, x in terms.items()})
        exact = Objective(objective.data.copy_uncached(), constraints, prior)
        return ObservedInformation(exact, refine_model(exact, self.model, 499), converged=True)

    def intervals(self, level: float = 0.95) -> Intervals:
        """Compute equal-tailed credible intervals for the parameters of `model`.

        The variational posterior ignores the uncertainty of the paths, so it is too narrow where
        states overlap. Each marginal is widened to the curvature of the exact log posterior.

        Args:
            level: The posterior probability of each interval, between 0 and 1.

        Returns:
            By parameter name, an `Interval`. Its `standard_error` is the posterior's deviation.

        Raises:
            ValueError: If that curvature is not positive definite.
        """
        source, is_active = self.objective.data.source, find_active_states(self.occupancy)
        result = compute_parameter_intervals(lambda: self._information, self.model, level, source)
        by_name, values, domains = dict(result), self.model.parameters, self.model.domains
        for key, posterior in self.posterior.items():
            active = posterior.select_states(is_active).bind_parameter(key, values, domains)
            for name, marginals in active.compute_marginals().items():
                by_name[name] = _widen_marginals(marginals, by_name[name], domains[name], level)
        return replace(result, by_name=by_name)

    def summary(self) -> Summary:
        """Return the bound and the parameter tables of `model`, for a terminal or a notebook."""
        status = "converged in" if self.converged else "not converged after"
        lines = [
            f"Lower bound {self.lower_bound:,.4f}, {status} {len(self.history) - 1} iteration(s)",
            f"Estimator: variational Bayes, which left {len(self.idle_states)} of "
            f"{self.full_model.n_states} state(s) empty",
        ]
        if not self.idle_states and self.model.n_states > 1:
            lines.append("Note: no state is empty, so more states may be better")
        occupancy = self.occupancy[find_active_states(self.occupancy)]
        source = self.objective.data.source
        return summarize_model(self.model, lines, occupancy / occupancy.sum(), source)


def _select_states(model: HMM, is_active: Array) -> HMM:
    """The model of the paths that stay within the active states."""
    rows = np.flatnonzero(is_active)
    start, transitions = model.start[rows], model.table.matrix[rows][:, rows]
    transitions += np.diag(transitions.sum(axis=1) == 0)
    return model.changed(
        start=start / start.sum(),
        transitions=transitions / transitions.sum(axis=1, keepdims=True),
        emission=model.emission.select_states(rows),
        states=[model.states[row] for row in rows],
    )


@np.errstate(all="ignore")  # A structural zero or one has no distribution.
def _widen_marginals(
    marginals: Distribution, wald: Interval, domain: Domain, level: float
) -> Interval:
    """The quantiles of `marginals`, stretched to any larger standard errors of `wald`."""
    domain = domain.domain if isinstance(domain, Shared) else domain
    domain = (
        PROBABILITY if isinstance(domain, Simplex) else POSITIVE if domain.is_closed else domain
    )
    deviations, estimate = marginals.std(), wald.estimate
    factors = np.fmax(wald.standard_error / deviations, 1.0)
    center, bounds = domain.unconstrain_values(estimate), []
    for probability in (1 - level) / 2, (1 + level) / 2:
        offsets = domain.unconstrain_values(marginals.ppf(probability)) - center
        bound = domain.constrain_values(center + factors * offsets)
        bounds.append(np.where(np.isnan(bound), estimate, bound))
    errors = np.where(np.isnan(deviations), 0.0, factors * deviations)
    return Interval(estimate, errors, bounds[0], bounds[1], np.zeros(estimate.shape, bool))
