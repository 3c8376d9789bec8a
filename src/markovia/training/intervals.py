"""Standard errors and Wald confidence intervals, for parameters and for functions of them.

Intervals are symmetric on each entry's unconstrained scale, so they stay within its domain.
"""

from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array, Floats
from ..core.domains import PROBABILITY, REAL, Domain, Positive, Probability, Shared, Simplex
from ..core.labels import ParameterLabels
from ..core.validation import compute_critical_value
from ..data.frames import FrameSource
from ..models.hmm import HMM
from ..models.parameter_tables import (
    build_label_columns,
    label_emission_parameters,
    label_transition_parameters,
)
from ..models.summary import Summary, SummaryMixin, Table, escape_name, format_number
from .information import ObservedInformation, Quantities

#: Computes the information when it is first needed, so that invalid arguments fail quickly.
type InformationSource = Callable[[], ObservedInformation]

INTERVAL_HEADER = "", "estimate", "std. error", "lower", "upper"


class Interval(NamedTuple):
    """The confidence interval of a parameter or a derived quantity. Each array has its shape.

    Attributes:
        estimate: The fitted values.
        standard_error: 0 for a fixed entry, and NaN where `on_boundary`.
        lower: The lower confidence bounds; NaN where `on_boundary`.
        upper: The upper confidence bounds; NaN where `on_boundary`.
        on_boundary: Whether the entry is at a bound of its domain, such as a probability of 0,
            or the data does not bound it, as under perfect separation.
    """

    estimate: Floats
    standard_error: Floats
    lower: Floats
    upper: Floats
    on_boundary: Array


def format_interval(interval: Interval, index: tuple[int, ...]) -> list[str]:
    """The cells of entry `index`, for a row of a table with `INTERVAL_HEADER`."""
    cells = [format_number(column[index]) for column in interval[:-1]]
    return [cells[0], "boundary", "", ""] if interval.on_boundary[index] else cells


@dataclass(frozen=True, repr=False)
class Intervals(SummaryMixin, Mapping[str, Interval]):
    """A mapping from parameter name to `Interval`. It prints as its `summary`.

    `to_frame()` has the label columns of a model's frame, and one for each field of `Interval`.

    Attributes:
        level: The confidence level.
        by_name: The intervals. "transitions" has shape (N, N), and any "end" has shape (N,).
        labels: For each parameter that has them, the names of the entries along its last axis.
    """

    level: float
    by_name: dict[str, Interval]
    labels: Mapping[str, tuple[str, ...]]
    _axes: Mapping[str, ParameterLabels]
    _source: FrameSource
    _omitted_rows: Container[int] = ()  # The states of a chain that have no counts.

    def __getitem__(self, name: str) -> Interval:
        return self.by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name)

    def __len__(self) -> int:
        return len(self.by_name)

    def _list_entries(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Each parameter name and index, except references and structural zero rates."""
        for name, interval in self.items():
            has_zeros = name in self.labels or name.endswith("rates")
            for index in np.ndindex(interval.estimate.shape):
                estimate, error = interval.estimate[index], interval.standard_error[index]
                is_structural = error == 0 and (estimate == 0 or name in self.labels)
                if (
                    not (is_structural and has_zeros)
                    and estimate != -np.inf
                    and index[0] not in self._omitted_rows
                ):
                    yield name, index

    def _build_columns(self) -> dict[Hashable, object]:
        entries = list(self._list_entries())
        columns = build_label_columns([(self._axes[name], index) for name, index in entries])
        for position, field in enumerate(Interval._fields):
            columns[field] = np.array([self[name][position][index] for name, index in entries])
        return columns

    def summary(self) -> Summary:
        """Return a table with a row for each entry, except references and structural zero rates."""
        rows, columns = [], {labels.column for labels in self._axes.values()} - {None}
        for name, index in self._list_entries():
            parameter, axes, column = self._axes[name]
            keys = ", ".join(
                escape_name(axis.names[i]) for axis, i in zip(axes, index, strict=True)
            )
            prefix = f"{escape_name(column)}: " if column is not None and len(columns) > 1 else ""
            rows.append([f"{prefix}{parameter}[{keys}]", *format_interval(self[name], index)])
        table = Table(f"{self.level:.0%} intervals", list(INTERVAL_HEADER), rows)
        return Summary([], [table], self._build_columns, self._source)


def compute_parameter_intervals(
    source: InformationSource, model: HMM, level: float, frame_source: FrameSource
) -> Intervals:
    """The intervals of the arrays that the components of `model` report."""
    domains = {**model.transition_model.report_domains, **model.emission.report_domains}
    by_name = _compute_intervals(source, model, _report_parameters, domains, level)
    labels = {name: domain.labels for name, domain in domains.items() if domain.labels}
    axes = label_transition_parameters(model.transition_model, model.states)
    return Intervals(level, by_name, labels, axes | label_emission_parameters(model), frame_source)


def _report_parameters(model: HMM) -> dict[str, Floats]:
    return model.transition_model.report_parameters() | model.emission.report_parameters()


def compute_derived_interval(
    source: InformationSource,
    model: HMM,
    function: Callable[[HMM], ArrayLike],
    level: float,
    domain: Domain,
) -> Interval:
    """The interval of `function(model)`, whose values are in `domain`."""
    if not callable(function):
        raise ValueError(f"function must be callable with a model, not {function!r}")
    if not (domain is REAL or isinstance(domain, Positive | Probability)):
        raise ValueError(f"domain must be REAL, POSITIVE or PROBABILITY, not {domain!r}")
    name = "function(model)"
    estimate = REAL.validate_values(function(model), name, *range(33))
    # A sum of probabilities can exceed 1 by rounding.
    rounded = estimate.round(12) if isinstance(domain, Probability) else estimate
    domain.validate_values(rounded, name, estimate.ndim)

    def compute_quantities(candidate: HMM) -> dict[str, Floats]:
        return {name: np.array(function(candidate), np.float64)}

    return _compute_intervals(source, model, compute_quantities, {name: domain}, level)[name]


@np.errstate(all="ignore")  # An entry on its boundary has an infinite coordinate.
def _compute_intervals(
    source: InformationSource,
    model: HMM,
    function: Quantities,
    domains: Mapping[str, Domain],
    level: float,
) -> dict[str, Interval]:
    z, information = compute_critical_value(level), source()
    centers = function(information.local.model)
    errors = information.compute_standard_errors(function)
    masks, intervals = information.find_boundary_quantities(function, errors), {}
    for name, estimate in function(model).items():
        if isinstance(domains[name], Probability) and _is_saturated(centers[name]).any():
            # Under separation, a probability of 0 or 1 responds to no probe. The template tells
            # it from a structural one.
            structural = function(information.local.objective.constraints.template)[name]
            masks[name] = masks[name] | _is_saturated(centers[name]) & ~_is_saturated(structural)
        lower, upper = _compute_bounds(domains[name], centers[name], z * errors[name])
        # The bounds exclude the default prior, which can move the estimate beyond them.
        arrays = errors[name], np.fmin(lower, estimate), np.fmax(upper, estimate)
        error, lower, upper = (np.where(masks[name], np.nan, array) for array in arrays)
        intervals[name] = Interval(estimate, error, lower, upper, np.array(masks[name]))
    return intervals


def _is_saturated(probabilities: Floats) -> Array:
    return np.asarray((probabilities == 0) | (probabilities > 1 - 1e-14))


def _compute_bounds(domain: Domain, estimate: Floats, half_width: Floats) -> list[Floats]:
    """Lower and upper bounds that are symmetric on the logit, log or identity scale."""
    domain, is_constant = domain.domain if isinstance(domain, Shared) else domain, half_width == 0
    if isinstance(domain, Probability):  # The logit would magnify the rounding error of a sum of 1.
        is_constant |= _is_saturated(estimate)
    if isinstance(domain, Simplex | Probability):
        domain, derivative = PROBABILITY, estimate * (1 - estimate)
    elif isinstance(domain, Positive):
        derivative = estimate
    else:
        domain, derivative = REAL, np.ones_like(estimate)
    center, radius = domain.unconstrain_values(estimate), half_width / derivative
    bounds = map(domain.constrain_values, (center - radius, center + radius))
    return [np.where(is_constant, estimate, bound) for bound in bounds]
