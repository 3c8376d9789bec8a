"""Rows in which one covariate spans its range in the data, and the others are constant."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, Floats, Integers, as_matrix
from ..core.validation import validate_choice
from ..data.factors import Level, encode_factor
from ..data.formulas import Design
from ..data.formulas.bases import Basis, FactorBasis
from ..data.sequences import Sequences
from ..data.vocabulary import format_names
from ..models.covariates import wrap_covariates
from .style import format_label

_POINT_COUNT = 101


class CovariateColumn(NamedTuple):
    """Column `offset` of `variable`, at the smallest `lag` at which a design reads it."""

    variable: str
    offset: int
    lag: int
    basis: Basis

    def format_term(self, name: str) -> str:
        return f"lag({name}, {self.lag})" if self.lag else name


@dataclass(frozen=True)
class CovariateGrid:
    """The R rows of covariates at which a plot evaluates a model.

    Attributes:
        rows: One sequence that has them as its covariates.
        positions: Shape (R,): the horizontal coordinate of each row.
        levels: The level at each position; None if the covariate is continuous.
        steps: The indices of the steps of the data that define the range.
        step_positions: The horizontal coordinate of each of `steps`.
        label: The axis label.
        constants: For each other covariate, its name and value as a label.
    """

    rows: Sequences
    positions: Floats
    levels: tuple[Level, ...] | None
    steps: Integers
    step_positions: Floats
    label: str
    constants: list[str]


def list_covariate_columns(design: Design) -> dict[str, CovariateColumn]:
    """The scalar inputs of `design` by name: `x`, or `x[0]`, `x[1]` and so on for a matrix."""
    pairs, columns = list(zip(design.expressions, design.layout.bases, strict=True)), {}
    for variable in design.variables:
        uses = [(each.lag, basis) for each, basis in pairs if each.variable == variable]
        lag = min(lag for lag, _ in uses)
        basis = next((basis for _, basis in uses if isinstance(basis, FactorBasis)), uses[0][1])
        for offset in range(basis.input_count):
            name = variable if basis.input_count == 1 else f"{variable}[{offset}]"
            columns[name] = CovariateColumn(variable, offset, lag, basis)
    return columns


def build_covariate_grid(
    design: Design,
    data: Sequences,
    is_used: Array,
    covariate: str | None,
    at: Mapping[str, Level] | None,
) -> CovariateGrid:
    """Vary `covariate` as in the steps `is_used`. The others are typical, unless `at` has them."""
    columns = list_covariate_columns(design)
    covariate, at = _validate_selection(tuple(columns), covariate, at)
    steps = np.flatnonzero(is_used & ~np.isnan(design.build_matrix(data)[:, 0]))
    if not len(steps):
        raise ValueError(f"no step of the data has values for the formula {design.formula!r}")
    step_positions, levels = _read_column(data, columns[covariate], steps)
    if levels:
        positions = np.arange(len(levels), dtype=float)
    else:
        positions = np.linspace(step_positions.min(), step_positions.max(), _POINT_COUNT)

    arrays: dict[str, list[Array]] = {variable: [] for variable in design.variables}
    constants = []
    for name, column in columns.items():
        if name == covariate:
            arrays[column.variable].append(np.array(levels, object) if levels else positions)
            continue
        value = at[name] if name in at else _compute_typical_value(data, column, steps)
        arrays[column.variable].append(np.full(len(positions), value, object))
        text = f"{value:.4g}" if isinstance(value, float) else value
        constants.append(f"{column.format_term(format_label(name))} = {format_label(text)}")
    covariates = {
        variable: parts[0] if len(parts) == 1 else np.column_stack(parts)
        for variable, parts in arrays.items()
    }
    rows = wrap_covariates(covariates, [len(positions)])
    rows = rows._replace_fields(locate=lambda _: "the plotted covariates")
    label = columns[covariate].format_term(format_label(covariate))
    return CovariateGrid(rows, positions, levels, steps, step_positions, label, constants)


def _validate_selection(
    names: tuple[str, ...], covariate: str | None, at: Mapping[str, Level] | None
) -> tuple[str, Mapping[str, Level]]:
    if not names:
        raise ValueError("the formula has no covariate to plot")
    if covariate is None and len(names) > 1:
        raise ValueError(f"covariate is required, because the formula has {format_names(names)}")
    if not isinstance(covariate, str | None):
        kind = type(covariate).__name__
        raise ValueError(f"covariate must be a name, not a {kind}; pass the data as x=")
    selected = validate_choice(names[0] if covariate is None else covariate, "covariate", *names)
    if not isinstance(at, Mapping | None):
        raise ValueError(f"at must map the names of covariates to values, not be {at!r}")
    for name, value in (at or {}).items():
        if validate_choice(name, "a key of at", *names) == selected:
            raise ValueError(f"at has {name!r}, but that is the covariate that the plot varies")
        if np.ndim(value):
            raise ValueError(f"at[{name!r}] must be one number or level, not {value!r}")
    return selected, at or {}


def _read_column(
    data: Sequences, column: CovariateColumn, steps: Integers
) -> tuple[Floats, tuple[Level, ...] | None]:
    """The numbers that `steps` read. A factor or an indicator gives codes, and their levels."""
    rows = steps - column.lag
    if isinstance(column.basis, FactorBasis):
        factor = encode_factor(data.covariates.get_column(column.variable)[rows])
        codes = factor.map_levels(column.basis.levels)[factor.codes.ravel()]
        return codes.astype(float), column.basis.levels
    values = as_matrix(data.covariates[column.variable])[rows, column.offset].astype(float)
    is_indicator = values.min() < values.max() and np.isin(values, (0, 1)).all()
    return values, (0, 1) if is_indicator else None


def _compute_typical_value(data: Sequences, column: CovariateColumn, steps: Integers) -> Level:
    """The mean, or the most frequent level."""
    values, levels = _read_column(data, column, steps)
    return levels[np.bincount(values.astype(int)).argmax()] if levels else float(values.mean())
