"""Notes on coefficients that the data does not bound, and on steps that serve only as lags."""

from collections.abc import Iterator

import numpy as np

from ..backends.statistics import SufficientStatistics
from ..core.arrays import Array, as_matrix
from ..core.coefficients import PRIOR_DEVIATION
from ..data.vocabulary import format_names
from ..models.hmm import HMM
from .dataset import InMemoryDataset
from .objective import Objective

#: Where the default prior stops a separated coefficient, its information is below this.
MIN_INFORMATION = 12 / PRIOR_DEVIATION**2
_MAX_LISTED_COUNT = 10


def find_separated_entries(
    model: HMM, statistics: SufficientStatistics, min_information: float
) -> dict[str, Array]:
    """By parameter name, the entries of all components that have under `min_information`."""
    masks = model.transition_model.find_separated_entries(statistics.transitions, min_information)
    return masks | model.emission.find_separated_entries(statistics.emission, min_information)


def describe_covariate_problems(objective: Objective, model: HMM) -> Iterator[str]:
    """The notes of a fitted `model` that has covariates."""
    statistics, domains = objective.run_e_step(model).statistics, model.domains
    for name, mask in find_separated_entries(model, statistics, MIN_INFORMATION).items():
        mask = mask & ~objective.constraints.fixed.get(name, np.False_)
        if (labels := domains[name].labels) and mask.any():
            terms = format_names(
                tuple(np.array(labels)[mask.reshape(-1, len(labels)).any(axis=0)].tolist())
            )
            rows = _describe_rows(model, name, mask)
            yield (
                f"the data does not bound the coefficients of {terms} for {rows}: "
                "there is perfect separation, or there are too few events"
            )
    if count := objective.data.map_reduce(_count_lagged_gaps, model):
        yield f"{count:,} step(s) lack a lagged value, so the likelihood is conditional on them"


def _describe_rows(model: HMM, name: str, mask: Array) -> str:
    """The states or transitions that have an entry in `mask`, which is for the parameter `name`."""
    if name == "transition_slopes":
        pairs = [
            " to ".join(repr(model.states[i]) for i in pair)
            for pair in np.argwhere(mask.any(axis=2))
        ]
        suffix = ", ..." if len(pairs) > _MAX_LISTED_COUNT else ""
        return f"the transitions from {', '.join(pairs[:_MAX_LISTED_COUNT])}{suffix}"
    if len(mask) != model.n_states:  # The states are tied.
        return "some states"
    states = format_names(
        tuple(model.states[i] for i in np.flatnonzero(as_matrix(mask).any(axis=1)))
    )
    return f"the start in state {states}" if name == "start_slopes" else f"state {states}"


def _count_lagged_gaps(part: InMemoryDataset, model: HMM) -> int:
    gaps = [design.find_lagged_gaps(part.sequences) for design in model.emission.designs]
    return int(np.count_nonzero(np.any(gaps, axis=0))) if gaps else 0
