"""The default priors of variational Bayes: proper, weak, and invariant to the data's unit."""

import numpy as np

from ...core.arrays import Floats, as_matrix
from ...core.priors import ConjugatePrior, DirichletPrior, GammaPrior
from ...data.sequences import Sequences
from ...emissions.base import Emission
from ...emissions.categorical import Categorical
from ...emissions.gaussian import Gaussian
from ...emissions.normal_wishart import NormalWishartPrior
from ...emissions.poisson import Poisson
from ...emissions.product import Product, split_columns
from ...models.hmm import HMM
from .objective import list_parts

#: Consecutive steps are often in one state, so their small differences show its spread.
_DIFFERENCE_QUANTILE = 0.1
_QUANTILE_OVER_DEVIATION = 0.1777  # That quantile, for two independent normal draws.
_MAX_DIFFERENCE_COUNT = 20_000
_MAX_VARIANCE_FRACTION = 0.1  # Of the variance of all the data.


def build_default_priors(template: HMM, sample: Sequences) -> dict[str, ConjugatePrior]:
    """The bound prior of each parameter of `template`, which has the weight of about one step."""
    priors: dict[str, ConjugatePrior] = {
        name: _build_dirichlet(values)
        for name, values in template.transition_model.parameters.items()
    }
    parts, columns = list_parts(template.emission), [sample]
    if isinstance(template.emission, Product):
        columns = split_columns(sample, [part.n_columns for part in parts.values()])
    for (name, emission), data in zip(parts.items(), columns, strict=True):
        priors[name] = _build_emission_prior(emission, data)
    values, domains = template.parameters, template.domains
    return {name: prior.bind_parameter(name, values, domains) for name, prior in priors.items()}


def _build_dirichlet(values: Floats) -> DirichletPrior:
    outcome_counts = np.count_nonzero(values, axis=-1, keepdims=True)
    return DirichletPrior(np.broadcast_to(1 / outcome_counts, values.shape))


def _build_emission_prior(emission: Emission, data: Sequences) -> ConjugatePrior:
    if type(emission) is Categorical:
        return _build_dirichlet(emission.probabilities)
    if type(emission) is not Poisson and type(emission) is not Gaussian:
        raise ValueError(
            "variational Bayes takes Categorical, Gaussian, Poisson and a Product of those, "
            f"not {type(emission).__name__}"
        )
    emission.validate_observations(data)
    table = as_matrix(data.values).astype(np.float64)
    if isinstance(emission, Poisson):
        return GammaPrior(
            1.0, (np.sum(table == table, axis=0) + 1) / (np.nansum(table, axis=0) + 1)
        )
    variances = as_matrix(emission.variances)[0]  # A template has the moments of all the data.
    spreads = np.array([_estimate_state_variance(column) for column in table.T])
    spreads = np.fmin(spreads, _MAX_VARIANCE_FRACTION * variances)
    spreads = np.maximum(spreads, 0.0 if emission.min_variance is None else emission.min_variance)
    weights = spreads / variances  # So that the means vary as much as the data does.
    if emission.covariances is None:
        return NormalWishartPrior(
            emission.means, weights.reshape(emission.means[:1].shape), spreads
        )
    return NormalWishartPrior(emission.means, weights.min(), spreads)


def _estimate_state_variance(column: Floats) -> float:
    """An estimate of the variance within a state. One that is too low does little harm."""
    differences = np.diff(column[~np.isnan(column)])
    differences = np.abs(differences[:: 1 + len(differences) // _MAX_DIFFERENCE_COUNT])
    if not len(differences):
        return np.nan
    return float(np.quantile(differences, _DIFFERENCE_QUANTILE) / _QUANTILE_OVER_DEVIATION) ** 2
