"""Constraints on parameters: fixed values, structural zeros, `min_stay` and a stationary start."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array, Floats
from ..core.domains import BoundedSimplex, Simplex
from ..core.errors import format_argument, format_parameter
from ..core.validation import validate_entries, validate_non_negative, validate_shape
from ..models.hmm import HMM
from ..transitions.effects import LogitSlopes
from ..transitions.rates import RateSlopes
from ..transitions.stationary import set_stationary_start

#: Names of parameters to fix or, by name, a boolean mask or values with NaN for free entries.
type Fixed = str | Iterable[str] | Mapping[str, ArrayLike]


class ParameterConstraints:
    """The values that training may give to the parameters of `model`. Its zeros are structural.

    Attributes:
        structure: `model` with the fixed values, which defines the structural zeros.
        template: `structure` with `min_stay` and any stationary start also applied.
        domains: The domain of each parameter, including the bounds of `min_stay`.
        fixed: By parameter name, the mask of fixed entries.
        stationary: Whether the start is the stationary distribution.
    """

    def __init__(
        self, model: HMM, fixed: Fixed = (), stationary: bool = False, min_stay: float = 1.0
    ) -> None:
        if not isinstance(model, HMM):
            raise ValueError(f"model must be an HMM, not {type(model).__name__}")
        self.domains, self.stationary = model.domains, stationary
        self.fixed: dict[str, Array] = model.transition_model.find_unused_entries()
        for name, is_set in ("stationary", stationary), ("min_stay", min_stay != 1):
            if is_set and (timing := model.transition_model.timing):
                raise ValueError(
                    f"{format_parameter(name)} does not apply to a model with {timing}"
                )
        for name, values in as_fixed_mapping(fixed).items():
            model = self._fix_parameter(model, name, np.asarray(values))
        if stationary and (model.end is not None or "start" in self.fixed):
            argument = format_argument("stationary", True)
            raise ValueError(f"{argument} excludes end probabilities and a fixed start")
        if stationary and model.start_effects:
            argument = format_argument("stationary", True)
            raise ValueError(f"{argument} excludes {format_parameter('start_formula')}")
        if min_stay != 1 and model.transition_effects:
            names = map(format_parameter, ["min_stay", "transition_formula"])
            raise ValueError("{} excludes {}, whose durations vary".format(*names))
        self.structure = self.template = model
        if validate_non_negative(min_stay, "min_stay") > 1:
            self._bound_self_transitions(1 - 1 / min_stay)
        elif stationary:
            self.template = _apply_stationary_start(model)
        if stationary and not self.template.start.all():
            state = model.states[self.template.start.argmin()]
            raise ValueError(
                f"{format_argument('stationary', True)} is given, "
                f"but the chain is never in state {state!r} in the long run"
            )

    def _fix_parameter(self, model: HMM, name: str, entries: Array) -> HMM:
        """Add `entries` to the fixed masks, and return `model` with any values that they hold."""
        if entries.dtype == bool:
            for key, mask in resolve_parameter_entries(model, name, entries, False):
                self.fixed[key] = mask | self.fixed.get(key, False)
            return model
        for key, values in resolve_parameter_entries(model, name, entries.astype(float), np.nan):
            mask = self.fixed[key] = ~np.isnan(values) | self.fixed.get(key, False)
            current, domain = model.parameters, self.domains[key]
            values = np.where(np.isnan(values), current[key], values)
            if key in ("start", "transitions"):
                is_valid = (current[key] > 0) | (values == 0)
                validate_entries(is_valid, values, key, "the topology makes it 0")
            if isinstance(domain, Simplex):  # Rescale the free entries to the remaining mass.
                remainder = (1 - domain.sum_distributions(values * mask)).clip(0)
                total = domain.sum_distributions(values * ~mask)
                values = np.where(mask, values, values * remainder / np.where(total > 0, total, 1))
            model = model.replace_unchecked(current | {key: values})
            model = model.changed(emission=model.emission.changed())  # Validates the values.
            if isinstance(domain, LogitSlopes | RateSlopes):
                is_valid = ~mask | domain.free_outcomes[..., None] | (values == 0)
                validate_entries(
                    is_valid, values, key, "it is 0 at a reference or a structural zero"
                )
        if model.transition_model.effects:  # Slopes follow any new structural zeros.
            self.domains |= {
                k: domain for k, domain in model.domains.items() if k.endswith("_slopes")
            }
        return model

    def _bound_self_transitions(self, min_probability: float) -> None:
        """Bound each state that has a self-loop and no fixed nonzero transition."""
        model, domain = self.structure, self.domains["transitions"]
        assert isinstance(domain, Simplex)
        values = model.parameters["transitions"]
        is_free = domain.sum_distributions(values * self.fixed.get("transitions", False)) == 0
        bounds = min_probability * (get_self_transition_mask(model) & (values > 0) & is_free)
        self.domains["transitions"] = BoundedSimplex(domain.rows, bounds)
        self.template = self.apply_values(model, {"transitions": values})

    def compute_free_masks(self, model: HMM) -> dict[str, Array]:
        """By parameter name, the entries that can vary independently of all others."""
        masks = {}
        for name, values in model.parameters.items():
            is_variable = ~self.fixed.get(name, np.zeros(values.shape, bool))
            masks[name] = self.domains[name].compute_free_mask(values, is_variable)
        if self.stationary:
            masks["start"][:] = False
        return masks

    def count_free_parameters(self, model: HMM | None = None) -> int:
        """The number of free entries of `model`, which by default is the template."""
        masks = self.compute_free_masks(model or self.template)
        return sum(int(mask.sum()) for mask in masks.values())

    def apply_values(self, model: HMM, requested: Mapping[str, Floats]) -> HMM:
        """A copy of `model` with the `requested` parameter values, subject to the constraints."""
        values = model.parameters
        for name, estimate in requested.items():
            mask = self.fixed.get(name)
            values[name] = self.domains[name].apply_fixed_values(estimate, values[name], mask)
        model = model.replace_unchecked(values)
        return _apply_stationary_start(model) if self.stationary else model

    def apply_coordinates(self, model: HMM, coordinates: Mapping[str, Floats]) -> HMM:
        """As `apply_values`, from unconstrained coordinates."""
        values = {name: self.domains[name].constrain_values(x) for name, x in coordinates.items()}
        return self.apply_values(model, values)


def _apply_stationary_start(model: HMM) -> HMM:
    return model.replace_components(set_stationary_start(model.transition_model), model.emission)


def as_fixed_mapping(fixed: Fixed) -> Mapping[str, ArrayLike]:
    """Convert parameter names to masks that fix every entry."""
    if isinstance(fixed, Mapping):
        return fixed
    return dict.fromkeys([fixed] if isinstance(fixed, str) else fixed, True)


def get_self_transition_mask(model: HMM) -> Array:
    """Shaped like the parameter "transitions": whether each entry is a self-transition."""
    end_mask = np.zeros(model.n_states, bool)
    return model.transition_model.append_end(model.table.get_self_loop_mask(), end_mask)


def resolve_parameter_entries(
    model: HMM, name: str, entries: Array, fill_value: float
) -> Iterator[tuple[str, Array]]:
    """Yield each key of `model.parameters` that `name` denotes, with `entries` in its layout.

    The caller's "transitions" and "end" are parts of one parameter, whose other part gets
    `fill_value`. "emission" denotes every emission parameter.
    """
    table, append_end = model.table, model.transition_model.append_end
    shapes = {key: values.shape for key, values in model.parameters.items()}
    shapes["transitions"] = (table.state_count, table.state_count)
    if table.final is not None:
        shapes["end"] = table.final.shape
    keys = [key for key in shapes if name in (key, key.rpartition(".")[2])]
    if name == "emission":
        keys = list(model.emission.parameters)
    elif not keys:
        raise ValueError(f"there is no parameter {name!r}; use {', '.join(shapes)} or emission")
    for key in keys:
        if entries.ndim:
            validate_shape(entries.shape, shapes[key], f"the value for {name!r}", "the parameter")
        values = np.broadcast_to(entries, shapes[key])
        if key == "transitions":
            values = append_end(table.gather_matrix(values), np.full(table.state_count, fill_value))
        elif key == "end":
            values = append_end(np.full(table.weights.shape, fill_value), values)
        yield "transitions" if key == "end" else key, values
