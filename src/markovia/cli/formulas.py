"""The formula options of `fit`: the columns that they read, and the regression of each column."""

import inspect
import re
from collections.abc import Sequence
from contextlib import suppress

import markovia as mk

from ..core.errors import prefix_errors
from ..data.formulas import Formula, parse_formula
from ..data.formulas.terms import INTERCEPT
from ..emissions.regression.families import RESPONSE_TYPES
from ..formats.column_types import CovariateTypes, infer_covariate_types
from ..formats.names import normalize_name

_RESPONSE_PATTERN = re.compile(r"^\s*(?:`[^`]*`|[^~`]*)\s*~\s*")


def _parse_option(option: str, text: str) -> Formula:
    with prefix_errors(f"in {option}, "):
        return parse_formula(text)


def list_covariates(
    start: str | None, transitions: str | None, regressions: Sequence[str]
) -> CovariateTypes:
    """The columns that `--start-formula`, `--transition-formula` and each `--formula` read."""
    options = [("--start-formula", start), ("--transition-formula", transitions)]
    options += [("--formula", text) for text in regressions]
    return infer_covariate_types(
        [(option, _parse_option(option, text)) for option, text in options if text is not None]
    )


def list_responses(formulas: Sequence[str]) -> tuple[str, ...]:
    """The column that each `--formula` names before its `~`; empty if none does."""
    responses = [_parse_option("--formula", text).response for text in formulas]
    named = tuple(filter(None, responses))
    if 0 < len(named) < len(formulas):
        raise ValueError("each --formula must name its column, as in 'y ~ x', if one does")
    return named


def assign_formulas(formulas: Sequence[str], data: mk.Sequences) -> list[str | None]:
    """For each observation column, its formula without the response, or None for a plain family."""
    count = data.shape[1] if len(data.shape) > 1 else 1
    assigned: list[str | None] = [None] * count
    if responses := list_responses(formulas):
        names = list(map(str, data.columns or ()))
        keys = list(map(normalize_name, names))
        for response, text in zip(responses, formulas, strict=True):
            if normalize_name(response) not in keys:
                raise ValueError(f"--formula has the response {response!r}, but --column does not")
            index = (
                names.index(response) if response in names else keys.index(normalize_name(response))
            )
            if assigned[index] is not None:
                raise ValueError(f"--formula has the response {response!r} twice")
            assigned[index] = _RESPONSE_PATTERN.sub("", text)
    elif len(formulas) in (1, count):
        assigned = [*formulas] * (count // len(formulas))
    elif formulas:
        raise ValueError(
            f"--formula occurs {len(formulas)} times, but must occur once, "
            f"or once for each of the {count} column(s)"
        )
    return assigned


def has_parameter(family: type[mk.Emission], name: str) -> bool:
    return name in inspect.signature(family).parameters


def _is_shareable(name: str, formula: str, family: type[mk.Emission]) -> bool:
    """Whether `name` is a parameter of `family`, or terms of `formula`."""
    terms = set(map(frozenset, parse_formula(formula).terms))
    with suppress(ValueError):
        if (named := parse_formula(name).terms) and terms.issuperset(map(frozenset, named)):
            return True
    return name == INTERCEPT or has_parameter(family, name)


def build_regressions(
    recipes: Sequence[mk.Recipe],
    family_names: Sequence[str],
    formulas: Sequence[str | None],
    shared: Sequence[str],
) -> list[mk.Recipe]:
    """Replace each column's recipe by a regression, if it has terms or shares a parameter.

    Each name of `shared` applies to the regressions that have it.
    """
    results, unused = [], dict.fromkeys(shared)
    for recipe, family_name, formula in zip(recipes, family_names, formulas, strict=True):
        is_supported = recipe.family in RESPONSE_TYPES
        names = [
            name
            for name in shared
            if formula and is_supported and _is_shareable(name, formula, recipe.family)
        ]
        if formula and (names or parse_formula(formula).terms):
            if not is_supported:
                raise ValueError(
                    f"--formula {formula!r} does not apply to --emission {family_name}: "
                    "select another family, or give that column --formula 1"
                )
            recipe = mk.Regression.recipe(formula, recipe, names)
        results.append(recipe)
        unused = {name: None for name in unused if name not in names}
    for name in unused:
        raise ValueError(
            f"--shared has {name!r}, which is not intercept, a term of --formula, "
            f"or a parameter of {' or '.join(dict.fromkeys(family_names))}"
        )
    return results
