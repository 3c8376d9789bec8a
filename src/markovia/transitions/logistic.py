"""A start and transitions that depend on covariates through multinomial logits."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from ..backends.logits import Logits
from ..backends.statistics import TransitionCounts
from ..backends.table import TransitionTable
from ..core.arrays import Array, Floats, Integers, divide_or_zero
from ..core.coefficients import Coefficients, Derivatives
from ..core.domains import Domain
from ..core.estimation import ConstrainedEstimator
from ..core.validation import validate_shape
from ..data.sequences import Sequences
from .component import HomogeneousTransitions
from .effects import Effects, LogitSlopes

MAX_INFORMATION_SIZE = 1 << 25  #: The entries of a Newton step's matrices, for all the states.
#: The prefix of the names that go with each baseline parameter, as in "transition_slopes".
PREFIXES = {"start": "start", "transitions": "transition"}


def get_required_rows(data: Sequences, name: str) -> Array:
    """The mask of the steps whose covariates the parameter `name` reads."""
    return data.first_step_mask if name == "start" else ~data.first_step_mask


class LogisticTransitions(HomogeneousTransitions):
    """`table` is the baseline, at the mean covariates, and `effects` has slopes for its parts.

    The zeros of the baseline are zeros at every step. With slopes of 0 this is the homogeneous
    model, so training initializes and constrains the baseline in the same way.

    Args:
        effects: For "start", "transitions" or both.
    """

    has_newton_update = True
    slope_domains: Mapping[str, LogitSlopes]

    def __init__(self, table: TransitionTable, effects: Mapping[str, Effects]) -> None:
        super().__init__(table)
        baselines, domains, validated = super().parameters, {}, {}
        for name, each in effects.items():
            argument = f"{PREFIXES[name]}_effects"
            if not isinstance(each, Effects):
                raise ValueError(f"{argument} must be Effects(design, slopes), not {each!r}")
            if name == "transitions":
                _validate_table(table, len(each.design.names))
            domains[name] = domain = LogitSlopes(each.design, baselines[name] > 0)
            validate_shape(each.slopes.shape, domain.shape, f"{argument}.slopes", name)
            validated[name] = each.replace_unchecked(domain.subtract_references(each.slopes))
        names = (*self.smoothed_parameters, *(f"{PREFIXES[name]}_slopes" for name in effects))
        self._set_fields(effects=validated, slope_domains=domains)
        self._set_fields(smoothed_parameters=names, parameter_names=names)

    def _iterate_logits(self) -> Iterator[tuple[str, str, LogitSlopes]]:
        """The name of each baseline that has effects, the name of its slopes, and their domain."""
        for name, domain in self.slope_domains.items():
            yield name, f"{PREFIXES[name]}_slopes", domain

    @property
    def domains(self) -> dict[str, Domain]:
        return super().domains | {key: domain for _, key, domain in self._iterate_logits()}

    @property
    def parameters(self) -> dict[str, Floats]:
        slopes = {key: self.effects[name].slopes for name, key, _ in self._iterate_logits()}
        return super().parameters | slopes

    def replace_unchecked(self, **parameters: Floats) -> Self:
        effects = dict(self.effects)
        for name, key, _ in self._iterate_logits():
            if key in parameters:
                effects[name] = effects[name].replace_unchecked(parameters[key])
        return self._replace_fields(table=self._replace_table(parameters), effects=effects)

    # Tables

    @cached_property
    def _logits(self) -> dict[str, Floats]:
        values = self.parameters
        return {
            name: domain.build_logits(values[name], values[key])
            for name, key, domain in self._iterate_logits()
        }

    def build_table(self, data: Sequences) -> TransitionTable:
        features = {}
        for name, each in self.effects.items():
            matrix = each.design.build_matrix(data, get_required_rows(data, name))
            features[name] = matrix[data.offsets] if name == "start" else matrix
        return self.bind_features(features)

    def bind_features(self, features: Mapping[str, Floats]) -> TransitionTable:
        logits = {name: Logits(self._logits[name], rows) for name, rows in features.items()}
        table, edges, starts = self.table, logits.get("transitions"), logits.get("start")
        table = self._table_without_start if starts else table
        weights, pattern = table.weights, table.pattern
        if edges:
            weights, pattern = weights.ravel(), list_pairs(table.state_count)
        return TransitionTable(
            table.initial, weights, table.final, pattern, None, edges, starts, table
        )

    @cached_property
    def _table_without_start(self) -> TransitionTable:
        return replace(self.table, initial=np.sign(self.table.initial))

    # Training

    def updated(self, statistics: TransitionCounts, keep: ConstrainedEstimator) -> Self:
        """A Newton step. Counts without derivatives, as in initialization, set the baseline."""
        edges = statistics.edges.reshape(self.table.shape)
        counts = {
            "start": statistics.starts,
            "transitions": self.append_end(edges, statistics.ends),
        }
        derivatives = _get_derivatives(statistics)
        values = {name: keep(name, counts[name]) for name in counts if name not in derivatives}
        for name, key, domain in self._iterate_logits():
            if name in derivatives:
                priors = keep.get_pseudocounts(name), keep.get_pseudocounts(key)
                total = domain.add_prior(derivatives[name], self._logits[name], *priors)
                fixed = keep.get_fixed_mask(name), keep.get_fixed_mask(key)
                baseline, slopes = domain.take_newton_step(total, self._logits[name], fixed)
                values[name] = keep.domains[name].apply_fixed_values(
                    baseline, keep.current[name], fixed[0]
                )
                values[key] = keep(key, slopes)
        return self.replace_unchecked(**values)

    def compute_gradients(self, statistics: TransitionCounts) -> dict[str, Floats]:
        edges, values = statistics.edges.reshape(self.table.shape), self.parameters
        gradients = super().compute_gradients(replace(statistics, edges=edges))
        for name, key, domain in self._iterate_logits():
            rows = _get_derivatives(statistics)[name].gradient.reshape(*values[name].shape, -1)
            gradients[name] = divide_or_zero(rows[..., 0], values[name])
            gradients[key] = rows[..., 1:] @ domain.inverse_whitening
        return gradients

    def find_separated_entries(
        self, statistics: TransitionCounts, min_information: float
    ) -> dict[str, Array]:
        masks = {}
        for name, key, domain in self._iterate_logits():
            masks[name], masks[key] = domain.find_unbounded_entries(
                _get_derivatives(statistics)[name], min_information
            )
        return masks

    # Results

    def _compute_coefficients(self, name: str) -> Floats:
        slopes = self.effects[name].slopes
        return self.slope_domains[name].compute_coefficients(self.parameters[name], slopes)

    def list_coefficients(self, name: str) -> dict[str, Floats]:
        if name not in self.effects:
            return {}
        arrays = np.moveaxis(self._compute_coefficients(name), -1, 0)
        return dict(zip(self.effects[name].design.names, arrays, strict=True))

    def report_parameters(self) -> dict[str, Floats]:
        arrays = {
            f"{PREFIXES[name]}_coefficients": self._compute_coefficients(name)
            for name in self.effects
        }
        return super().report_parameters() | arrays

    @property
    def report_domains(self) -> dict[str, Domain]:
        domains = super().report_domains
        for name, each in self.effects.items():
            domain = Coefficients(each.design.whitening, each.design.names)
            domains[f"{PREFIXES[name]}_coefficients"] = domain
        return domains


def _validate_table(table: TransitionTable, width: int) -> None:
    if table.pattern is not None:
        raise ValueError("transitions that depend on covariates must be a dense matrix")
    if table.final is not None:
        raise ValueError("transitions that depend on covariates cannot have end probabilities")
    if table.state_count**3 * width**2 > MAX_INFORMATION_SIZE:
        raise ValueError(
            f"transitions on {width:,} design columns with {table.state_count:,} states need an "
            "information matrix of states**3 * columns**2 entries, "
            f"but the limit is {MAX_INFORMATION_SIZE:,}"
        )


@cache
def list_pairs(state_count: int) -> tuple[Integers, Integers]:
    """The pattern of a full matrix, in row-major order."""
    return np.divmod(np.arange(state_count**2), state_count)


def _get_derivatives(statistics: TransitionCounts) -> dict[str, Derivatives]:
    values = {"start": statistics.start_derivatives, "transitions": statistics.edge_derivatives}
    return {name: each for name, each in values.items() if each is not None}
