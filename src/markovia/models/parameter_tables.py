"""A model's parameters as a long table, in which each entry has the user's names."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..chains.passage import validate_table_size
from ..core.arrays import Floats
from ..core.labels import ROLES, Axis, ParameterLabels
from ..transitions.component import HomogeneousTransitions
from ..transitions.durations import PREFIX
from .interface import HiddenModel

#: A parameter's labels, and the index of one of its entries.
type Entry = tuple[ParameterLabels, tuple[int, ...]]
type LabelledArrays = list[tuple[ParameterLabels, Any]]  # Dense or sparse.


def label_state_array(name: str, states: Sequence[Hashable], dimension: int = 1) -> ParameterLabels:
    """The labels of a vector by state, or of a matrix from state to state."""
    return ParameterLabels(name, [Axis("state", states), Axis("to_state", states)][:dimension])


def label_transition_parameters(
    component: HomogeneousTransitions, states: Sequence[Hashable]
) -> dict[str, ParameterLabels]:
    labels = {}
    for name, values in component.report_parameters().items():
        terms = component.report_domains[name].labels
        if name.startswith(PREFIX) and values.ndim > 1:
            terms = tuple(f"stay {index + 1}" for index in range(values.shape[1]))
        axes = label_state_array(name, states, values.ndim - bool(terms)).axes
        labels[name] = ParameterLabels(name, [*axes, *([Axis("term", terms)] if terms else [])])
    return labels


def label_emission_parameters(model: HiddenModel) -> dict[str, ParameterLabels]:
    count = model.emission.n_columns
    columns = model.schema.columns or ([None] if count == 1 else range(count))
    return model.emission.label_parameters(model.vocabulary.symbols, columns)


def list_transition_arrays(
    component: HomogeneousTransitions, states: Sequence[Hashable]
) -> LabelledArrays:
    """The parameters and the mean durations. A sparse matrix stays sparse."""
    if component.table.pattern is None:
        labels = label_transition_parameters(component, states)
        arrays: LabelledArrays = [(labels[k], x) for k, x in component.report_parameters().items()]
    else:
        by_name = {"start": component.table.initial, "transitions": component.matrix}
        by_name |= {} if component.table.final is None else {"end": component.table.final}
        arrays = [(label_state_array(name, states, x.ndim), x) for name, x in by_name.items()]
    return [
        *arrays,
        (label_state_array("mean_duration", states), component.compute_expected_stays()),
    ]


def list_model_arrays(model: HiddenModel, occupancy: Floats | None) -> LabelledArrays:
    states, labels = model.vocabulary.symbols, label_emission_parameters(model)
    arrays = list_transition_arrays(model.transition_model, states)
    arrays += [] if occupancy is None else [(label_state_array("occupancy", states), occupancy)]
    return arrays + [(labels[name], x) for name, x in model.emission.report_parameters().items()]


def build_label_columns(entries: Sequence[Entry]) -> dict[Hashable, object]:
    """The columns "parameter", "state", "to_state", "column" and "term"."""
    rows = [labels.label_entry(index) for labels, index in entries]
    columns: dict[Hashable, object] = {"parameter": [labels.name for labels, _ in entries]}
    return columns | {role: [row.get(role) for row in rows] for role in ROLES}


def build_parameter_columns(arrays: LabelledArrays) -> Mapping[Hashable, object]:
    """A row for each entry of each array, or for each stored entry of a sparse one."""
    validate_table_size(sum(array.size for _, array in arrays), 40)  # The objects of one row.
    entries, estimates = [], []
    for labels, array in arrays:
        indices: Iterable[tuple[int, ...]]
        if isinstance(array, np.ndarray):
            indices, values = np.ndindex(array.shape), array.ravel()
        else:
            indices, values = zip(*array.tocoo().coords, strict=True), array.tocoo().data
        entries += [(labels, index) for index in indices]
        estimates.append(values)
    return build_label_columns(entries) | {"estimate": np.concatenate(estimates)}
