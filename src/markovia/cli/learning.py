"""One Baum-Welch step for `markovia explain`, as the textbook presents it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

import markovia as mk

from ..core.arrays import Floats
from ..core.serialization import encode_value
from ..data.sequences import Observations, as_sequences
from ..models.summary import (
    Summary,
    Table,
    escape_name,
    format_log_probability,
    format_matrix,
)

_MAX_PAIR_COUNT = 100  # Columns of the table of xi.


class LearningStep(NamedTuple):
    """The E-step's posteriors and `counts`, and the `fit` that the M-step gives.

    Attributes:
        counts: The expected counts: "start", "transitions", "visits", any "end" and, for symbols,
            "emissions".
    """

    xi: Floats
    counts: dict[str, Floats]
    fit: mk.Fit


def run_learning_step(model: mk.HMM, x: Observations) -> LearningStep:
    gamma, xi = model.smooth(x), model.pair_posteriors(x)
    counts = {"start": gamma[0], "visits": gamma.sum(axis=0), "transitions": xi.sum(axis=0)}
    if model.end is not None:
        counts["end"] = gamma[-1]
    if isinstance(emission := model.emission, mk.Categorical):
        codes = emission.validate_observations(as_sequences(x)).compute_codes()
        counts["emissions"] = gamma.T @ np.equal.outer(codes, range(len(emission.symbols)))
    return LearningStep(xi, counts, mk.baum_welch(model, x, iterations=1, tolerance=None))


def serialize_learning_step(step: LearningStep) -> dict[str, object]:
    model = step.fit.model
    updated = {"log_likelihood": step.fit.log_likelihood, "model": encode_value(model)}
    arrays = model.transition_model.report_parameters() | model.emission.report_parameters()
    return {"xi": step.xi, "expected_counts": step.counts, "updated": arrays | updated}


def summarize_learning_step(model: mk.HMM, step: LearningStep) -> list[Summary]:
    """The tables of the E-step, and those of the M-step."""
    states, updated, tables = model.states, step.fit.model, []

    def format_table(title: str, header: Iterable[object], values: Floats) -> Table:
        return format_matrix(title, states, list(header), values, "{:.6f}".format)

    def format_vectors(title: str, vectors: dict[str, Floats]) -> Table:
        vectors = {name: each for name, each in vectors.items() if each.ndim == 1}
        return format_table(title, vectors, np.column_stack(list(vectors.values())))

    sources, targets = np.nonzero(step.counts["transitions"])
    if 0 < len(sources) <= _MAX_PAIR_COUNT:
        names = list(map(escape_name, states))
        header = [
            "t",
            *(f"{names[i]} to {names[j]}" for i, j in zip(sources, targets, strict=True)),
        ]
        rows = [
            [str(t), *map("{:.6f}".format, row)]
            for t, row in enumerate(step.xi[:, sources, targets], 1)
        ]
        title = "Pairs: xi = alpha(t) * transition * emission * beta(t + 1) / P(observations)"
        tables.append(Table(title, header, rows))
    tables.append(
        format_vectors("Expected counts: gamma at the first step, and its sum", step.counts)
    )
    tables.append(
        format_table("Expected transitions: the sum of xi", states, step.counts["transitions"])
    )
    new_tables = [format_vectors("New start: gamma at the first step", {"start": updated.start})]
    ends = [] if updated.end is None else [updated.end]
    title = "New transitions: each row of counts over its sum"
    matrix = np.column_stack([updated.table.matrix, *ends])
    new_tables.append(format_table(title, [*states, *["end"] * len(ends)], matrix))
    if isinstance(emission := updated.emission, mk.Categorical):
        title = "Expected emissions: the sum of gamma at each symbol"
        tables.append(format_table(title, emission.symbols, step.counts["emissions"]))
        title = "New emissions: each row of counts over its sum"
        new_tables.append(format_table(title, emission.symbols, emission.probabilities))
    else:
        for title, columns, values, _ in emission.list_tables(updated.schema.columns):
            new_tables.append(
                format_matrix(
                    f"New {title[0].lower()}{title[1:]}, weighted by gamma", states, columns, values
                )
            )
    before, after = (format_log_probability(each) for each in step.fit.history)
    line = f"After one Baum-Welch step, P(observations) goes from {before} to {after}"
    return [Summary([], tables), Summary([], new_tables), Summary([line], [])]
