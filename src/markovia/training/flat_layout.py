"""The parameters of an objective as one flat array, and where their statistics are."""

from typing import cast
from weakref import WeakKeyDictionary

import numpy as np

from ..backends.interface import FlatEStep
from ..backends.routines.updates import (
    HAS_UNIT,
)
from ..backends.statistics import SufficientStatistics
from ..core.arrays import Array, Floats, build_slices
from ..core.domains import POSITIVE, RATE, REAL, SIMPLEX
from ..core.priors import PseudocountPrior
from ..emissions.categorical import Categorical
from ..emissions.gaussian import Gaussian
from ..emissions.poisson import Poisson
from ..transitions.component import HomogeneousTransitions
from .dataset import InMemoryDataset
from .objective import BAUM_WELCH_E_STEP, Objective
from .updater import classify_entries


class FlatLayout:
    """For one objective, with an entry for each value of the concatenated parameters.

    Attributes:
        kinds: The argument of `extrapolate_coordinates`.
        indices: With `pseudocounts` and `min_values`, the arguments of `compute_ratios`.
        bounds: Those of the distributions, which precede any other parameters.
        prior: Any prior, as that of one parameter: the first `prior_size` values.
    """

    def __init__(self, objective: Objective, e_step: FlatEStep) -> None:
        self.e_step, values = e_step, objective.constraints.template.parameters
        domains, terms = objective.constraints.domains, objective.prior.terms
        sizes = [each.size for each in values.values()]
        self.shapes = {name: each.shape for name, each in values.items()}
        self.slices = dict(zip(values, build_slices(sizes), strict=True))
        self.kinds = classify_entries(domains.values(), sizes)
        self.is_unitless = self.kinds != HAS_UNIT

        self.indices, locations = np.full((3, sum(sizes)), -1), e_step.locate_statistics()
        self.pseudocounts, self.min_values, prior_counts = np.zeros((3, sum(sizes)))
        bounds = [0]
        for name, part in self.slices.items():
            for row, indices in _select_statistics(name, locations).items():
                self.indices[row, part] = indices.ravel()
            if name in terms:
                prior_counts[part] = cast(Floats, terms[name].pseudocounts).ravel()
            if domains[name] is SIMPLEX:
                self.pseudocounts[part], length = prior_counts[part], values[name].shape[-1]
                bounds += range(part.start + length, part.stop + 1, length)
            elif domains[name] is REAL:
                self.min_values[part] = -np.inf
        self.bounds, self.rate_prior = np.array(bounds), terms.get("rates")
        self.prior_size = max((self.slices[name].stop for name in terms), default=0)
        # For a probability, the log prior of `RATE` is that of `SIMPLEX`.
        self.prior = PseudocountPrior("", RATE, prior_counts[: self.prior_size]) if terms else None


def _select_statistics(name: str, statistics: SufficientStatistics) -> dict[int, Array]:
    """Those of the parameter `name`, by their row in the `indices` of `compute_ratios`."""
    emission = statistics.emission
    match name:
        case "start":
            return {0: statistics.transitions.starts}
        case "transitions":
            return {0: statistics.transitions.edges}
        case "probabilities":
            return {0: emission}
        case "variances":
            return {0: emission.squares, 1: emission.count}
    return {0: emission.center, 2: emission.count}


# A `Fit` pickles its objective, so the layout, which refers to kernels, is kept outside it.
_layouts: WeakKeyDictionary[Objective, FlatLayout | None] = WeakKeyDictionary()


def get_layout(objective: Objective) -> FlatLayout | None:
    """None unless each estimate is a plain ratio, and the backend has a flat E-step."""
    if objective not in _layouts:
        data, e_step = objective.data, None
        if isinstance(data, InMemoryDataset) and _has_ratio_estimates(objective):
            e_step = data.prepare_e_step(objective.constraints.template)
        _layouts[objective] = FlatLayout(objective, e_step) if e_step else None
    return _layouts[objective]


def _has_ratio_estimates(objective: Objective) -> bool:
    """The types must be exact, because a subclass may have another M-step."""
    constraints, prior, template = (
        objective.constraints,
        objective.prior,
        objective.constraints.template,
    )
    return (
        objective.e_step is BAUM_WELCH_E_STEP
        and type(template.emission) in (Categorical, Gaussian, Poisson)
        and type(template.transition_model) is HomogeneousTransitions
        and template.end is None
        and all(each in (SIMPLEX, REAL, POSITIVE, RATE) for each in constraints.domains.values())
        and not (constraints.fixed or constraints.stationary or prior.is_sparse)
        and all(term.pseudocounts is not None for term in prior.terms.values())
    )
