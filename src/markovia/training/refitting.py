"""The template and options of a fit that starts from an existing model."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from ..core.domains import Probability, Simplex
from ..core.errors import format_parameter
from ..data.sequences import Sequences
from ..emissions.base import Emission
from ..emissions.covariance_initialization import initialize_covariance
from ..emissions.location_scale_family import LocationScaleFamily
from ..emissions.product import Product
from ..emissions.recipe import Recipe
from ..emissions.regression.emission import Regression
from ..emissions.tied import Tied
from ..emissions.zero_inflated import ZeroInflated
from ..models.hmm import HMM
from ..transitions.continuous import ContinuousTransitions
from ..transitions.durations import DurationTransitions
from ..transitions.rates import JumpRates
from ..transitions.topology import as_masks
from .constraints import Fixed, ParameterConstraints, as_fixed_mapping
from .template import States, TopologyLike
from .timing import compute_mean_interval


def validate_refit_options(
    initial: HMM | None, fixed: Fixed | None, restarts: int | None
) -> dict[str, ArrayLike]:
    """Validate the options that depend on `initial`, and return `fixed` as a dictionary."""
    if initial is None:
        if fixed and (not isinstance(fixed, Mapping) or _select_masks(fixed)):
            raise ValueError(
                'without initial, fixed must give values, such as {"means": [0, np.nan]}, '
                f"not names or boolean masks: {fixed!r}"
            )
    elif not isinstance(initial, HMM):
        raise ValueError(f"initial must be an HMM, not {type(initial).__name__}")
    elif restarts not in (None, 1):
        raise ValueError(f"restarts is {restarts}, but a fit from initial has one initialization")
    return dict(as_fixed_mapping(fixed or ()))


def validate_timing(
    initial: HMM | None,
    durations: Recipe | None,
    has_times: bool,
    exact_states: tuple[Hashable, ...],
) -> str | None:
    """Check that the options agree with each other and `initial`, and return their `timing`."""
    if durations and has_times:
        raise ValueError(f"{format_parameter('durations')} counts steps, but the data has times")
    if exact_states and not has_times:
        raise ValueError(f"{format_parameter('exact_states')} requires data with times")
    if initial is None:
        if has_times:
            return ContinuousTransitions.timing
        return DurationTransitions.timing if durations else None
    if has_times and not initial.transition_model.has_rates:
        raise ValueError("the data has times, but initial is a model in steps")
    if durations and type(initial.durations) is not durations.family:
        raise ValueError(f"initial does not have {durations.family.__name__} durations")
    if exact_states and set(exact_states) != set(expected := getattr(initial, "exact_states", ())):
        raise ValueError(f"exact_states is {exact_states}, but initial has {expected}")
    return initial.transition_model.timing


def _select_masks(fixed: Mapping[str, ArrayLike]) -> dict[str, ArrayLike]:
    return {name: values for name, values in fixed.items() if np.asarray(values).dtype == bool}


def build_refit_template(
    initial: HMM,
    sample: Sequences,
    states: States | None,
    recipe: Recipe | None,
    topology: TopologyLike | None,
    end: bool,
    tied: ArrayLike | None,
    fixed: Mapping[str, ArrayLike],
) -> HMM:
    """A model like `initial`, with a positive probability wherever the topology allows one.

    With no `topology`, the zero transitions of `initial` are taken as structural. So are its zero
    starts, unless every transition is possible. The other arguments must agree with `initial`.
    """
    expected = initial.states if isinstance(states, Iterable) else initial.n_states
    requested = tuple(states) if isinstance(states, Iterable) else states
    if requested not in (None, expected):
        raise ValueError(f"states is {states!r}, but initial has the states {initial.states}")
    if end and initial.end is None:
        raise ValueError("end is True, but initial has no end probabilities")
    emission = initial.emission
    if tied is not None and not np.array_equal(tied, getattr(emission, "groups", ())):
        raise ValueError(f"tied is {tied!r}, but initial does not tie its states in that way")
    if recipe is not None:
        emission = _apply_recipe(emission, recipe)
    family = emission.response.template if isinstance(emission, Regression) else emission
    if isinstance(family, LocationScaleFamily) and family.min_variance is None:
        min_variance = initialize_covariance(sample, None, None, 1)["min_variance"]
        emission = emission.changed(min_variance=min_variance)

    values, table, component = initial.parameters, initial.table, initial.transition_model
    if topology is not None and component.timing:
        raise ValueError(
            f"with {component.timing}, the zeros of initial are the topology: "
            f"omit {format_parameter('topology')}"
        )
    if topology is None:
        is_full = np.count_nonzero(component.step_support) == table.state_count**2
        start_mask = (table.initial > 0) | is_full
        transition_mask = values["transitions"] > 0
    else:
        start_mask, matrix_mask = as_masks(topology, table.state_count)
        edge_mask, end_mask = table.gather_matrix(matrix_mask), np.ones(table.state_count, bool)
        transition_mask = initial.transition_model.append_end(edge_mask, end_mask)
    masks = {"start": start_mask, "transitions": transition_mask}
    fixed_masks = ParameterConstraints(initial, _select_masks(fixed)).fixed
    for name, domain in initial.domains.items():
        if isinstance(domain, Simplex | Probability):
            interior = np.where(masks.get(name, np.ones_like(values[name])), 0.5, 0.0)
        elif isinstance(domain, JumpRates):  # The default prior takes its scale from these.
            out_degrees = transition_mask.sum(axis=1, keepdims=True).clip(1)
            interior = transition_mask / out_degrees / compute_mean_interval(sample)
        else:
            center = domain.constrain_values(np.zeros_like(values[name]))
            interior = np.where(domain.is_closed & (values[name] == 0), center, values[name])
        values[name] = domain.apply_fixed_values(interior, values[name], fixed_masks.get(name))
    template = initial.changed(emission=emission).replace_unchecked(values)
    # Validation gives slopes to the transitions that the topology has added.
    return template.changed() if template.transition_model.effects else template


def _apply_recipe(emission: Emission, recipe: Recipe) -> Emission:
    """Check that `emission` has the structure of `recipe`, and apply its other options."""
    if isinstance(emission, Tied):
        return Tied(_apply_recipe(emission.emission, recipe), emission.groups)
    if type(emission) is not recipe.family:
        raise ValueError(
            f"emission is {recipe.family.__name__}, but initial has {type(emission).__name__}"
        )
    options = {name: value for name, value in recipe.options.items() if value is not None}
    if isinstance(emission, Product) and "parts" in options:
        if len(options["parts"]) != len(emission.parts):
            raise ValueError(f"emission must have the {len(emission.parts)} parts of initial")
        return Product(list(map(_apply_recipe, emission.parts, options["parts"], strict=True)))
    if isinstance(emission, ZeroInflated) and "parts" in options:
        return emission.changed(emission=_apply_recipe(emission.emission, *options["parts"]))
    if isinstance(emission, Regression):
        emission.validate_options(options)
    structure = emission.arguments | {"order": emission.lag_count}
    structure["components"] = np.shape(structure.get("weights", [0]))[-1]
    for name in options.keys() & {"covariance", "order", "components", "trials"}:
        if structure[name] not in np.ravel(options[name]):
            raise ValueError(f"{name} is {options[name]!r}, but initial has {structure[name]!r}")
    return emission.changed(**{k: options[k] for k in options.keys() & {"min_variance", "unseen"}})
