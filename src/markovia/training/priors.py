"""The prior of a whole model. The default prior gives unobserved events a positive probability.

Its strengths were chosen by held-out likelihood: `python -m benchmarks defaults --only prior`.
"""

import copy
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array, Floats
from ..core.coefficients import Coefficients
from ..core.domains import Probability, Rate, Simplex
from ..core.errors import format_parameter, prefix_errors
from ..core.priors import ConjugatePrior, DirichletPrior, Prior, PseudocountPrior
from ..core.validation import validate_non_negative, validate_non_negative_array
from ..models.hmm import HMM
from .constraints import ParameterConstraints, get_self_transition_mask, resolve_parameter_entries

#: Counts added to the expected counts, by name or for all: a Dirichlet concentration minus 1.
type Pseudocounts = Mapping[str, ArrayLike] | float
#: Conjugate priors, by parameter name.
type Priors = Mapping[str, ConjugatePrior]

#: The total pseudocount of a parameter, divided evenly among its distributions and their outcomes.
#: That total also bounds the training log-likelihood that it costs, whatever the model's size.
STRENGTHS = {"start": 1.0, "transitions": 1.0, "emission": 1.0}


class JointPrior:
    """The priors of the parameters of a constrained model. Structural zeros get none.

    `use_default` adds the default pseudocounts to each entry that is not fixed and that neither
    `pseudocounts` nor `priors` covers.

    Attributes:
        terms: Each prior, by the name of its first parameter.
        explicit_terms: Those from the arguments `pseudocounts`, `sticky` and `priors` alone.
        has_default: Whether any entry has a default pseudocount.
        is_sparse: Whether any term is.
    """

    def __init__(
        self,
        constraints: ParameterConstraints,
        pseudocounts: Pseudocounts = 0.0,
        sticky: float = 0.0,
        use_default: bool = False,
        priors: Priors | None = None,
    ) -> None:
        model, self.domains = constraints.structure, constraints.domains
        self.terms: dict[str, Prior] = {}
        excluded = constraints.fixed | ({"start": np.True_} if constraints.stationary else {})
        for key, prior, is_covered in bind_priors(priors or {}, constraints):
            self.terms[key], excluded[key] = prior, excluded.get(key, False) | is_covered
        if not isinstance(pseudocounts, Mapping):
            is_positive = validate_non_negative(pseudocounts, "pseudocounts") > 0
            names = _list_probability_names(model) if is_positive else []
            pseudocounts = dict.fromkeys(names, pseudocounts)
        for name, values in pseudocounts.items():
            entries = validate_non_negative_array(values, name, 0, 1, 2)
            for key, counts in resolve_parameter_entries(model, name, entries, -1.0):
                self._add_pseudocounts(model, key, counts.clip(0))
                excluded[key] = excluded.get(key, False) | (counts >= 0)
        if validate_non_negative(sticky, "sticky"):
            if timing := model.transition_model.timing:
                raise ValueError(
                    f"{format_parameter('sticky')} does not apply to a model with {timing}"
                )
            self._add_pseudocounts(model, "transitions", sticky * get_self_transition_mask(model))
        self.explicit_terms, self.has_default = dict(self.terms), False
        for key, counts in compute_default_pseudocounts(model) if use_default else ():
            if (counts := counts * ~excluded.get(key, np.False_)).any():
                self._add_pseudocounts(model, key, counts)
                self.has_default = True
        self.is_sparse = any(term.is_sparse for term in self.terms.values())

    def _add_pseudocounts(self, model: HMM, name: str, counts: Floats) -> None:
        domain = self.domains[name]
        if not isinstance(domain, Simplex | Probability | Rate | Coefficients):
            raise ValueError(f"pseudocounts apply to probabilities and rates, not to {name!r}")
        counts = counts * np.isfinite(domain.compute_log_prior(model.parameters[name]))
        if term := self.terms.get(name):
            if term.pseudocounts is None:
                raise ValueError(f"{name!r} is in both prior and pseudocounts")
            counts = counts + term.pseudocounts
        self.terms[name] = PseudocountPrior(name, domain, counts)

    def replace_terms(self, terms: dict[str, Prior]) -> JointPrior:
        """A copy with other `terms`."""
        prior = copy.copy(self)
        prior.terms, prior.is_sparse = terms, any(term.is_sparse for term in terms.values())
        return prior

    def remove_default(self) -> JointPrior:
        """A copy with only the explicit terms."""
        prior = self.replace_terms(self.explicit_terms)
        prior.has_default = False
        return prior

    def remove_sparsity(self) -> JointPrior:
        """A copy with the same log density, whose M-step sets no entry to 0."""
        return self.replace_terms({k: term.remove_sparsity() for k, term in self.terms.items()})

    def list_arrays(self) -> list[tuple[str, Floats]]:
        """The arrays that define the terms, each with the name of its parameter."""
        return [
            (name, values)
            for name, term in sorted(self.terms.items())
            for values in (
                term.arguments.values() if term.pseudocounts is None else [term.pseudocounts]
            )
        ]

    def compute_log_density(self, model: HMM) -> float:
        """The unnormalized log prior of the parameters of `model`."""
        values = model.parameters if self.terms else {}
        return sum((term.compute_log_density(values) for term in self.terms.values()), 0.0)


def bind_priors(
    priors: Priors, constraints: ParameterConstraints
) -> Iterator[tuple[str, ConjugatePrior, Array]]:
    """Yield each parameter's name, its bound prior, and the mask of the entries that it covers."""
    if not isinstance(priors, Mapping):
        raise ValueError(f"prior must map parameter names to priors, not be {priors!r}")
    model, bound_keys = constraints.structure, set()
    types = {**model.transition_model.prior_types, **model.emission.prior_types}
    for name, prior in priors.items():
        if not isinstance(prior, ConjugatePrior):
            raise ValueError(
                f"prior[{name!r}] must be a prior such as DirichletPrior, not {prior!r}"
            )
        is_dirichlet = isinstance(prior, DirichletPrior)
        entries = prior.arguments["concentration"] if is_dirichlet else np.array(1.0)
        resolved = dict(resolve_parameter_entries(model, name, entries, np.nan))
        keys = [key for key in resolved if isinstance(prior, types.get(key, ()))]
        if not keys:
            choices = ", ".join(f"{key!r} takes a {kind.__name__}" for key, kind in types.items())
            raise ValueError(f"a {type(prior).__name__} does not apply to {name!r}: {choices}")
        for key in keys:
            if key in bound_keys:
                raise ValueError(f"prior has two entries for the parameter {key!r}")
            bound_keys.add(key)
            is_covered = ~np.isnan(resolved[key])  # "transitions" and "end" are parts of one.
            if is_dirichlet:
                prior = DirichletPrior(np.where(is_covered, resolved[key], 1.0))
            with prefix_errors(f"in {format_parameter(f'prior[{name!r}]')}, "):
                bound = prior.bind_parameter(key, model.parameters, constraints.domains)
                has_counts = not (constraints.stationary or model.transition_model.effects)
                if bound.is_sparse and key in ("start", "transitions") and not has_counts:
                    raise ValueError("a concentration below 1 excludes formulas and stationary")
            yield key, bound, is_covered


def _list_probability_names(model: HMM) -> list[str]:
    names = [key for key, each in model.domains.items() if isinstance(each, Simplex | Probability)]
    return names if model.end is None else [*names, "end"]


def compute_default_pseudocounts(model: HMM) -> Iterator[tuple[str, Floats]]:
    """Yield the name and pseudocounts of each smoothed parameter. Zeros of `model` get none."""
    for component in model.transition_model, model.emission:
        for name, values in component.parameters.items():
            if name not in component.smoothed_parameters:
                continue
            weights, domain = (values > 0).astype(np.float64), component.domains[name]
            if isinstance(domain, Coefficients):
                yield name, domain.compute_default_pseudocounts(values)
                continue
            if isinstance(domain, Simplex):
                weights /= domain.sum_distributions(weights)
            # A probability gets its pseudocount twice: for success and for failure.
            total = max(weights.sum(), 1.0) * (2 if isinstance(domain, Probability) else 1)
            yield name, STRENGTHS.get(name, STRENGTHS["emission"]) * weights / total


def extend_support(model: HMM, observation_count: float) -> tuple[HMM, dict[str, Floats]]:
    """Add any emission parameter that valid but unobserved values need, such as a mass at zero.

    Returns:
        The model, and the added parameters. The data does not identify them, so the caller must
        fix them at their values: the pseudocount over the number of observations.
    """
    probability = STRENGTHS["emission"] / 2 / (observation_count + STRENGTHS["emission"])
    emission = model.emission.extend_support(probability)
    added = {k: v for k, v in emission.parameters.items() if k not in model.emission.parameters}
    return model.changed(emission=emission), added


def smooth_start_counts(counts: Floats) -> Floats:
    """Add the default start pseudocounts to each row of `counts` that has a zero."""
    has_zero = ~counts.all(axis=-1, keepdims=True)
    return np.asarray(counts + has_zero * STRENGTHS["start"] / counts.shape[-1])
