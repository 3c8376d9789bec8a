"""The relation between a regression's formula and the columns of its data."""

from ...core.arrays import Array, Floats
from ...data.formulas import Design, Formula
from ...data.sequences import Sequences


def get_response_columns(formula: Formula) -> tuple[str] | None:
    """The columns that `formula` selects from a data frame, or None for all of them."""
    return None if formula.response is None else (formula.response,)


def name_responses(data: Sequences, response: str | None) -> Sequences:
    """`data` with the name of every observed column, whose missing values are lagged gaps.

    These are the formula's `response`, and the columns of any other parts of a `Product`.
    """
    names = (*(data.parent_columns or data.columns or ()), *[response] * (response is not None))
    return data.with_values(data.values, tuple(dict.fromkeys(names)))


def validate_response_use(formula: Formula, data: Sequences | None = None) -> None:
    """Require that `formula` names the column of `data`, if any, and reads it only through lags."""
    columns = [name for name in (data and data.columns) or () if isinstance(name, str)]
    if columns and formula.response is not None and columns != [formula.response]:
        raise ValueError(
            f"the formula's response is {formula.response!r}, but the observations are {columns}"
        )
    for name in formula.unlagged_variables:
        if name == formula.response or name in columns:
            raise ValueError(
                f"the formula reads the response {name!r} at the current step: "
                f'write lag({name}, 1), or name the response, as in "y ~ x"'
            )


def build_design_matrix(design: Design, data: Sequences, is_observed: Array) -> Floats:
    """The whitened design, with a value in each row of `is_observed` that is not a lagged gap."""
    return design.build_matrix(data, is_observed & ~design.find_lagged_gaps(data))
