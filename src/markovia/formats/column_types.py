"""What a model requires of the columns of a file."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from ..data.formulas import Formula
from ..data.formulas.bases import FactorBasis
from ..data.formulas.terms import Expression
from ..emissions.base import Emission
from ..models.covariates import find_feedback_columns
from ..models.hmm import HMM

#: How to parse a column: its vocabulary, "symbols", "numbers", or None to infer the type.
type ColumnType = tuple[Hashable, ...] | str | None

_TYPES = "numbers", None, "symbols"  # Of those that a column's terms require, the first applies.


class CovariateType(NamedTuple):
    """How formulas read a column.

    Attributes:
        column_type: The fitted levels, "numbers", "symbols" for any levels, or None to infer it.
        origin: The start of an error message, which names the formula and the term.
        lag_count: The largest lag at which a term reads it.
        is_unlagged: Whether a term reads it at the current step.
    """

    column_type: ColumnType
    origin: str
    lag_count: int = 0
    is_unlagged: bool = True


#: By the name that the formulas give each column.
type CovariateTypes = Mapping[str, CovariateType]


def infer_covariate_types(formulas: Sequence[tuple[str, Formula]]) -> CovariateTypes:
    """The covariates of formulas that are yet to be fitted, each paired with its option."""
    uses: dict[str, list[tuple[str, Expression]]] = {}
    for option, formula in formulas:
        for each in formula.expressions:
            uses.setdefault(each.variable, []).append((option, each))
    covariates = {}
    for name, pairs in uses.items():
        option, first = min(pairs, key=lambda pair: _TYPES.index(_get_required_type(pair[1])))
        lags, origin = [each.lag for _, each in pairs], f"in {option}, term {first.text!r}: "
        covariates[name] = CovariateType(_get_required_type(first), origin, max(lags), 0 in lags)
    return covariates


def _get_required_type(expression: Expression) -> str | None:
    if expression.function == "factor":
        return "symbols"
    return "numbers" if expression.function or expression.log_count else None


def get_covariate_types(model: HMM) -> CovariateTypes:
    """The covariates of the fitted designs, except for the model's own observations."""
    covariates: dict[str, CovariateType] = {}
    feedback = find_feedback_columns(model)
    for design in model.designs:
        for each, basis in zip(design.expressions, design.layout.bases, strict=True):
            if each.variable not in feedback:
                origin = f"in the model's formula {design.formula!r}, term {each.text!r}: "
                column_type = basis.levels if isinstance(basis, FactorBasis) else "numbers"
                covariates.setdefault(each.variable, CovariateType(column_type, origin))
    return covariates


def get_column_types(emission: Emission) -> list[ColumnType]:
    return [vocabulary or "numbers" for vocabulary in emission.vocabularies]


def get_symbols(column_types: Sequence[ColumnType]) -> list[Hashable]:
    """The symbols of all columns that are text."""
    vocabularies = (each for each in column_types if isinstance(each, tuple))
    return [symbol for each in vocabularies for symbol in each if isinstance(symbol, str)]
