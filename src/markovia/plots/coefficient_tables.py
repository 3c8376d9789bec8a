"""Tables of the coefficients of a fit's formulas, with their confidence intervals."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..core.arrays import Floats
from ..models.hmm import HMM
from ..models.summary import MAX_ROW_COUNT, Table, escape_name, tabulate_coefficients
from ..training.intervals import INTERVAL_HEADER, format_interval
from ..training.result import Fit


class _Coefficients(NamedTuple):
    title: str
    outcomes: list[str]
    terms: list[object]
    values: Floats  # Shape (outcomes, terms).


def _list_coefficients(model: HMM) -> Iterator[_Coefficients]:
    component, states = model.transition_model, list(map(escape_name, model.states))
    for name in component.effects:
        title, terms, outcomes, values = tabulate_coefficients(component, states, name)
        yield _Coefficients(title, outcomes, list(terms), values.T)
    for table in model.emission.list_tables(model.schema.columns):
        if table.title.startswith("Coefficients of"):
            yield _Coefficients(table.title, states, list(table.header), table.values)


def format_coefficient_tables(fit: Fit) -> Iterator[Table]:
    """A table for each formula, with a row for each of its first coefficients."""
    for position, (title, outcomes, terms, values) in enumerate(_list_coefficients(fit.model)):

        def get_values(model: HMM, position: int = position) -> Floats:
            return list(_list_coefficients(model))[position].values

        interval, rows = fit.compute_interval(get_values), []
        for i, j in list(np.ndindex(values.shape))[:MAX_ROW_COUNT]:
            name = f"{outcomes[i]}: {escape_name(terms[j])}"
            rows.append([name, *format_interval(interval, (i, j))])
        suffix = f" (first {len(rows)} of {values.size:,})" * (len(rows) < values.size)
        yield Table(f"{title}, with 95% intervals{suffix}", list(INTERVAL_HEADER), rows)
