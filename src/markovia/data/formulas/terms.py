"""The parsed form of a formula."""

from dataclasses import dataclass, field
from functools import cached_property

INTERCEPT = "intercept"
MAX_COLUMN_COUNT = 1_000


@dataclass(frozen=True)
class Expression:
    """A covariate and the functions applied to it. A lag commutes with all of them.

    Attributes:
        variable: The name of the covariate.
        text: The normalized source text.
        lag: The sum of its lags.
        log_count: The number of logarithms.
        function: The outermost of `poly`, `spline`, `periodic` and `factor`; or None.
        argument: The degree, df or period of `function`.
    """

    variable: str
    text: str = field(compare=False)
    lag: int = 0
    log_count: int = 0
    function: str | None = None
    argument: float = 0


#: The product of distinct expressions. The intercept has none.
type Term = tuple[Expression, ...]


def format_term(term: Term) -> str:
    return ":".join(expression.text for expression in term) or INTERCEPT


@dataclass(frozen=True)
class Formula:
    """A parsed formula.

    Attributes:
        response: The name before `~`, or None.
        terms: Every term but the intercept, with main effects before interactions.
    """

    response: str | None
    terms: tuple[Term, ...]

    @cached_property
    def expressions(self) -> tuple[Expression, ...]:
        """The distinct expressions of all terms."""
        return tuple(dict.fromkeys(expression for term in self.terms for expression in term))

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The covariates that the terms read."""
        return tuple(dict.fromkeys(each.variable for each in self.expressions))

    @cached_property
    def unlagged_variables(self) -> tuple[str, ...]:
        """The covariates that the terms read at the current step."""
        return tuple(dict.fromkeys(each.variable for each in self.expressions if not each.lag))

    @cached_property
    def lag_count(self) -> int:
        """The largest lag."""
        return max((expression.lag for expression in self.expressions), default=0)
