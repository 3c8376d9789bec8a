"""The evidence lower bound, as an objective for the ordinary training loop and search.

A posterior is held as the model at its mean, with `posterior_counts`. So SQUAREM extrapolates it
as it does any model, and the M-step is the ordinary one, under priors whose mode is that mean.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ...backends.densities import Density, SumDensity, WeightedDensity
from ...backends.statistics import SufficientStatistics
from ...core.arrays import Floats
from ...core.errors import prefix_errors
from ...core.priors import ConjugatePrior
from ...emissions.base import Emission
from ...emissions.product import Product
from ...models.hmm import HMM
from ..constraints import ParameterConstraints
from ..dataset import Dataset, InMemoryDataset
from ..objective import EStep, Iterate, Objective
from ..priors import JointPrior

#: Bound priors or posteriors, each by the name of its first parameter.
type Distributions = Mapping[str, ConjugatePrior]

#: exp(E log p) underflows at a concentration below 1e-3, though the event remains possible.
_MIN_WEIGHT = 1e-200


def list_parts(emission: Emission) -> dict[str, Emission]:
    """The parts of a `Product`, or else `emission` itself, by the name that their prior has."""
    is_product = isinstance(emission, Product)
    parts = emission.parts if isinstance(emission, Product) else [emission]
    return {
        (f"{index}." if is_product else "") + next(iter(part.prior_types), ""): part
        for index, part in enumerate(parts)
    }


def _run_expected_e_step(
    part: InMemoryDataset, model: HMM, log_weights: Mapping[str, Floats]
) -> SufficientStatistics:
    densities: list[Density] = []
    for name, emission in list_parts(model.emission).items():
        weights, density = log_weights.get(name), emission.density
        densities.append(density if weights is None else WeightedDensity(density, weights))
    is_product = isinstance(model.emission, Product)
    return part.run_e_step(model, SumDensity(densities) if is_product else densities[0])


@dataclass(frozen=True, eq=False)
class VariationalObjective(Objective):
    """The expected log-likelihood and the path's entropy, minus the divergence from `priors`."""

    priors: Distributions = field(kw_only=True)
    can_collapse = False

    @classmethod
    def from_priors(
        cls, data: Dataset, constraints: ParameterConstraints, priors: Distributions
    ) -> VariationalObjective:
        """`priors` must cover every parameter. One that is fixed keeps its whole posterior."""
        for name, prior in priors.items():
            with prefix_errors(f"variational Bayes requires a proper prior, but for {name!r}, "):
                prior.validate_proper()
        terms = {name: prior.shift_mode_to_mean() for name, prior in priors.items()}
        joint = JointPrior(constraints).replace_terms(terms)
        e_step = EStep(InMemoryDataset.run_e_step, is_marginal=False)
        return cls(data, constraints, joint, e_step, priors=priors)

    def build_posteriors(self, model: HMM) -> dict[str, ConjugatePrior]:
        """The posteriors that `model` holds."""
        values, counts = model.parameters, model.posterior_counts or {}
        return {name: each.build_posterior(values, counts) for name, each in self.priors.items()}

    def build_model(self, posteriors: Distributions) -> HMM:
        """The inverse of `build_posteriors`."""
        values, counts = {}, {}
        for name, posterior in posteriors.items():
            for key, (mean, total) in posterior.compute_means().items():
                values[key], counts[key] = mean, total - self.priors[name].compute_means()[key][1]
        model = self.constraints.template.replace_unchecked(values)
        return model._replace_fields(posterior_counts=counts)

    def run_e_step(self, model: HMM) -> Iterate:
        if model.posterior_counts is None:  # A point estimate, from which a posterior follows.
            model = self.run_m_step(model, self.data.map_reduce(InMemoryDataset.run_e_step, model))
        values, log_weights, divergence = model.parameters, {}, 0.0
        for name, posterior in self.build_posteriors(model).items():
            divergence += posterior.compute_divergence(self.priors[name])
            parameters, offsets = posterior.compute_expectations()
            for key, weights in parameters.items():
                values[key] = np.maximum(weights, _MIN_WEIGHT * (values[key] > 0))
            if offsets is not None:
                log_weights[name] = offsets
        weighted = model.replace_unchecked(values)
        statistics = self.data.map_reduce(_run_expected_e_step, weighted, log_weights)
        return Iterate(model, statistics, statistics.log_likelihood - divergence)

    def run_m_step(self, model: HMM, statistics: SufficientStatistics) -> HMM:
        parts, transitions = list_parts(model.emission), statistics.transitions
        by_part = (
            statistics.emission if isinstance(model.emission, Product) else [statistics.emission]
        )
        by_name = {"start": transitions.starts, "transitions": transitions.edges}
        by_name.update(zip(parts, by_part, strict=True))
        counts: dict[str, Floats] = {}
        for name, prior in self.priors.items():
            counts |= prior.count_steps(by_name[name])
        if previous := model.posterior_counts:
            counts |= {name: previous[name] for name in self.constraints.fixed}
        return super().run_m_step(model, statistics)._replace_fields(posterior_counts=counts)
