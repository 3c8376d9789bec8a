"""The template of a fit: a model that defines its states, structural zeros and emission family."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import format_parameter
from ..core.validation import (
    validate_indices,
    validate_integer,
    validate_length,
    validate_names,
    validate_shape,
)
from ..data.sequences import Sequences
from ..emissions.recipe import Recipe
from ..emissions.tied import Tied
from ..models.hmm import HMM
from ..models.labels import find_label_names
from ..transitions.topology import Topology, as_masks

#: The number of states, or their names.
type States = int | Iterable[Hashable]
#: A `Topology`, the name of one, or a mask of shape (N, N).
type TopologyLike = str | Topology | ArrayLike

MAX_STATE_COUNT = 2048  # For the search, whose initial models are dense.


def resolve_state_names(states: States | None, sample: Sequences) -> tuple[Hashable, ...]:
    """The names of the states. If `states` is a count, any labels of `sample` supply names."""
    if isinstance(states, range) and states.start:
        raise ValueError(f"states is {states}; to compare numbers of states, use choose_states")
    if isinstance(states, Iterable) and not isinstance(states, str):
        names = validate_length(states, "states", MAX_STATE_COUNT)
        count = validate_integer(len(names), "states", 1)
        return validate_names(names, count, "states")
    indices = range(validate_integer(states, "states", 1, MAX_STATE_COUNT))
    names = find_label_names(sample)
    if set(names) <= set(indices):
        return tuple(indices)
    if len(names) > len(indices):
        parameter = format_parameter("states")
        raise ValueError(f"the labels name {len(names)} states, but {parameter} is {states}")
    return (*names, *(index for index in indices if index not in names))[: len(indices)]


def build_template_model(
    sample: Sequences,
    names: tuple[Hashable, ...],
    recipe: Recipe,
    end: bool = False,
    topology: TopologyLike | None = None,
    tied: ArrayLike | None = None,
) -> HMM:
    """A model whose start and transitions are uniform over the entries that `topology` allows."""
    count = len(names)
    start_mask, transition_mask = as_masks("full" if topology is None else topology, count)
    if tied is None:
        emission = recipe.create_emission(sample, count)
    else:
        validate_shape(np.shape(tied), (count,), "tied", "the states")
        groups = np.unique(validate_indices(tied, count, "tied"))
        if groups[-1] >= len(groups):
            raise ValueError(f"tied must use consecutive indices from 0, not {groups.tolist()}")
        emission = Tied(recipe.create_emission(sample, len(groups)), tied)
    out_degrees = transition_mask.sum(axis=1) + end
    start, transitions = start_mask / start_mask.sum(), transition_mask / out_degrees[:, None]
    final = 1 / out_degrees if end else None
    return HMM(start, transitions, emission, end=final, states=names, **sample.schema._asdict())
