"""The `durations` argument of a model, and the Markov chain with the same mean stays."""

from collections.abc import Hashable

import numpy as np

from ..core.validation import validate_shape
from ..emissions.base import Emission
from ..emissions.categorical import Categorical
from ..emissions.negative_binomial import NegativeBinomial
from ..emissions.poisson import Poisson
from ..transitions.component import HomogeneousTransitions
from .chain import MarkovChain

DURATION_FAMILIES = Poisson, NegativeBinomial, Categorical


def validate_durations(durations: Emission, transitions: HomogeneousTransitions) -> Emission:
    """Check that `durations` gives one count for each state of `transitions`."""
    if not isinstance(durations, DURATION_FAMILIES) or durations.n_columns != 1:
        raise ValueError(
            "durations must be a Poisson, NegativeBinomial or Categorical with one column, "
            f"such as Poisson([4, 9]), not {durations!r}"
        )
    state_count = transitions.table.state_count
    validate_shape((durations.n_states,), (state_count,), "durations", "transitions")
    if (symbols := durations.vocabularies[0]) and symbols != tuple(range(len(symbols))):
        raise ValueError(
            f"the symbols of durations must be 0 to {len(symbols) - 1}, for stays of 1 to "
            f"{len(symbols)} steps"
        )
    if transitions.effects:
        raise ValueError("durations exclude covariates on the start and on the transitions")
    return durations


def build_equivalent_chain(
    transitions: HomogeneousTransitions, states: tuple[Hashable, ...]
) -> MarkovChain:
    """The chain with the jumps of `transitions`, and geometric stays with the same means."""
    table, exits = transitions.table, 1 / transitions.compute_expected_stays()
    matrix = table.weights * exits[:, None] + np.diag(1 - exits)
    return MarkovChain(matrix, start=table.initial, states=states)
