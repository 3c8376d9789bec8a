"""The families that a regression supports, and the `Response` of a family and a design."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from inspect import signature
from typing import Any

import numpy as np

from ...core.arrays import Array, Floats
from ...core.validation import validate_length
from ...data.formulas import Design, parse_formula
from ...data.formulas.terms import INTERCEPT, format_term
from ...data.vocabulary import format_names
from ..base import Emission
from ..binomial import Bernoulli, Binomial
from ..categorical import Categorical
from ..gamma import Gamma
from ..gaussian import Gaussian
from ..negative_binomial import NegativeBinomial
from ..poisson import Poisson
from ..recipe import Recipe
from ..student_t import StudentT
from .domain import RegressionCoefficients
from .linear import GaussianResponse, StudentTResponse
from .log_link import GammaResponse, NegativeBinomialResponse, PoissonResponse
from .logit_link import BinomialResponse, CategoricalResponse
from .response import Response

#: A family, its name, or a recipe with its options.
type Family = type[Emission] | Recipe | str

RESPONSE_TYPES: dict[type[Emission], type[Response[Any]]] = {
    Gaussian: GaussianResponse,
    StudentT: StudentTResponse,
    Poisson: PoissonResponse,
    NegativeBinomial: NegativeBinomialResponse,
    Bernoulli: BinomialResponse,
    Binomial: BinomialResponse,
    Gamma: GammaResponse,
    Categorical: CategoricalResponse,
}
_SHAREABLE_NAMES = "variances", "covariances", "degrees", "sizes", "shapes"


def as_family_recipe(family: Family) -> Recipe:
    """Convert `family` to a recipe, if it is one of `RESPONSE_TYPES`."""
    recipe = family if isinstance(family, Recipe) else None
    requested = recipe.family if recipe else family
    for each in RESPONSE_TYPES:
        if requested is each or (isinstance(requested, str) and requested == each.__name__):
            return recipe or Recipe(each)
    names = ", ".join(each.__name__ for each in RESPONSE_TYPES)
    actual = requested.__name__ if isinstance(requested, type) else repr(requested)
    raise ValueError(f"family must be one of {names}, or a recipe of one, not {actual}")


def as_shared_names(shared: str | Iterable[str]) -> tuple[str, ...]:
    """Convert the argument `shared` to a tuple."""
    is_collection = isinstance(shared, Iterable) and not isinstance(shared, str)
    names: list[Any] = validate_length(shared, "shared", 10_000) if is_collection else [shared]
    for name in names:
        if not isinstance(name, str):
            raise ValueError(f"shared must name terms or parameters, but has {name!r}")
    return tuple(sorted(set(names)))


def create_response(
    design: Design,
    coefficients: Floats,
    recipe: Recipe,
    shared: tuple[str, ...],
    arguments: Mapping[str, Any],
) -> Response[Any]:
    """Validate the `arguments` of the plain family, and resolve the names in `shared`."""
    family, response_type = recipe.family, RESPONSE_TYPES[recipe.family]
    accepted = [
        name for name in signature(family).parameters if name != response_type.location_name
    ]
    options = {name: value for name, value in recipe.options.items() if name in accepted}
    if unknown := [name for name in arguments if name not in accepted]:
        raise ValueError(
            f"a {family.__name__} regression has no argument {unknown[0]!r}; besides the "
            f"coefficients, it takes {', '.join(accepted) or 'none'}"
        )
    arguments = options | dict(arguments)
    for name, parameter in signature(family).parameters.items():
        if name in accepted and name not in arguments and parameter.default is parameter.empty:
            raise ValueError(f"a {family.__name__} regression requires the argument {name!r}")
    locations = np.full(coefficients.shape[:-1], 1 / coefficients[0, ..., 0].size)
    try:
        template = family(**{response_type.location_name: locations}, **arguments)
    except ValueError as error:
        message = str(error).replace(f"match {response_type.location_name}", "match coefficients")
        raise ValueError(message) from None
    is_shared, shared_parameters = resolve_shared_names(design, template, shared)
    flags = response_type.is_unitless, response_type.has_reference
    domain = RegressionCoefficients(design.whitening, design.names, is_shared, *flags)
    return response_type(template, domain, shared_parameters)


def resolve_shared_names(
    design: Design, emission: Emission, shared: tuple[str, ...]
) -> tuple[Array, set[str]]:
    """The mask of the shared columns of `design`, and the shared parameters of `emission`."""
    parameters = {name: name for name in emission.domains if name in _SHAREABLE_NAMES}
    if "covariances" in parameters:
        parameters["variances"] = "covariances"
    texts = {frozenset(term): format_term(term) for term in parse_formula(design.formula).terms}
    shared_terms = set[str | None]()
    for name in shared:
        if name in parameters:
            continue
        terms: list[str | None] = [INTERCEPT] if name.strip() == INTERCEPT else []
        with suppress(ValueError):
            terms = terms or [texts.get(frozenset(term)) for term in parse_formula(name).terms]
        if not terms or None in terms:
            choices = format_names((*parameters, INTERCEPT, *texts.values()), 20)
            raise ValueError(f"shared has {name!r}, but the parameters and terms are {choices}")
        shared_terms.update(terms)
    is_shared = np.array([term in shared_terms for term in design.terms])
    return is_shared, {parameters[name] for name in shared if name in parameters}
