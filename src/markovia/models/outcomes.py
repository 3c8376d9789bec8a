"""The long run of an observable chain, as tables: absorption and stationary distributions."""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from ..core.arrays import Array, Floats
from ..core.labels import Axis, ParameterLabels
from ..data.vocabulary import format_names
from ..transitions.validation import Matrix
from .parameter_tables import LabelledArrays, build_parameter_columns
from .summary import Summary, format_matrix, format_number, format_probability

START_NAME = "(start)"
_MAX_ABSORPTION_SIZE = 1_000_000


class Chain(Protocol):
    """The members of `ObservableChain` in use, declared here to avoid an import cycle."""

    states: tuple[Hashable, ...]
    start: Floats

    def closed_classes(self) -> list[Array]: ...
    def stationary_distributions(self) -> Matrix: ...
    def absorption_probabilities(self) -> Floats: ...
    def conditional_absorption_times(self) -> Floats: ...


class Absorption(NamedTuple):
    """From the start and from each transient state in `sources`, to each closed class.

    Attributes:
        times: The mean time to each class, given absorption in it.
    """

    sources: list[Hashable]
    outcomes: list[Hashable]
    probabilities: Floats
    times: Floats


def _name_class(members: Array) -> Hashable:
    names = tuple(members.tolist())
    return names[0] if len(names) == 1 else f"{{{format_names(names, 3)}}}"


def compute_absorption(chain: Chain) -> Absorption | None:
    """None if no state is transient, or if there are too many states and classes to list."""
    classes = chain.closed_classes()
    recurrent = {name for members in classes for name in members.tolist()}
    transient = np.flatnonzero([name not in recurrent for name in chain.states])
    if not len(transient) or len(chain.states) * len(classes) > _MAX_ABSORPTION_SIZE:
        return None
    probabilities, times = chain.absorption_probabilities(), chain.conditional_absorption_times()
    overall = chain.start @ probabilities
    totals = chain.start @ np.nan_to_num(probabilities * times)
    return Absorption(
        [START_NAME, *(chain.states[index] for index in transient)],
        list(map(_name_class, classes)),
        np.vstack([overall, probabilities[transient]]),
        np.vstack([totals / np.where(overall > 0, overall, np.nan), times[transient]]),
    )


def summarize_outcomes(chain: Chain) -> Summary:
    tables, classes = [], chain.closed_classes()
    arrays: LabelledArrays = []
    if absorption := compute_absorption(chain):
        sources, outcomes, probabilities, times = absorption
        axes = [Axis("state", sources), Axis("to_state", outcomes)]
        arrays += [
            (ParameterLabels("absorption_probability", axes), probabilities),
            (ParameterLabels("absorption_time", axes), times),
        ]
        if len(outcomes) > 1:
            title = "Probability of absorption, from row to column"
            tables.append(
                format_matrix(title, sources, outcomes, probabilities, format_probability)
            )
        title = "Mean time to absorption" + ", given each outcome" * (len(outcomes) > 1)
        tables.append(format_matrix(title, sources, outcomes, times, _format_time))
    if not absorption or max(map(len, classes)) > 1:
        names = list(map(_name_class, classes)) if classes[1:] else ["probability"]
        distributions = chain.stationary_distributions().T
        axes = [Axis("state", chain.states), Axis("term", names if classes[1:] else [None])]
        arrays.append((ParameterLabels("stationary_probability", axes), distributions))
        title = "Stationary distribution"
        tables.append(format_matrix(title, chain.states, names, distributions, format_probability))
    return Summary([], tables, partial(build_parameter_columns, arrays))


def _format_time(value: float) -> str:
    return "" if np.isnan(value) else format_number(value)
