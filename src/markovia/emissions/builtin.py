"""The base classes of the families that a backend evaluates natively."""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..backends.densities import Density, LinearDensity, OverriddenDensity
from ..backends.interface import LikelihoodSource
from ..backends.selection import get_backend
from ..backends.statistics import Statistics
from ..core.arrays import Floats
from ..core.validation import validate_non_negative_array, validate_shape
from ..data.sequences import Observations, as_sequences
from .base import Emission


class BuiltinEmission(Emission):
    """A family whose `log_density` and `statistics` come from its `describe_density`.

    If a subclass overrides one of those two, the backend calls the override, and `super()` still
    evaluates the description.
    """

    #: False if the family's steps cannot be passed to an override as independent rows.
    _allows_overrides: ClassVar[bool] = True
    _overridden_methods: ClassVar[list[str]] = []

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        subclasses = cls.__mro__[: cls.__mro__.index(BuiltinEmission)]
        names = "log_density", "statistics"
        cls._overridden_methods = [n for n in names if any(n in vars(c) for c in subclasses)]
        if cls._overridden_methods and not cls._allows_overrides:
            raise TypeError(
                f"{cls.__name__} cannot override {cls._overridden_methods[0]}, because its base "
                "class does not score steps independently: subclass Emission"
            )

    @abstractmethod
    def describe_density(self) -> Density: ...

    @cached_property
    def _density(self) -> Density:
        native = self.describe_density()
        if not (names := self._overridden_methods):
            return native
        callback = super().describe_density()
        scores = callback if "log_density" in names else native
        return OverriddenDensity(scores, callback if "statistics" in names else native)

    def _create_native_source(self, x: Observations) -> LikelihoodSource:
        density = self.describe_density() if self._overridden_methods else self._density
        return LikelihoodSource(density, self.validate_observations(as_sequences(x)))

    def log_density(self, x: Observations) -> Floats:
        source = self._create_native_source(x)
        return source.sequences.restore_row_order(get_backend().compute_scores(source))

    def statistics(self, x: Observations, weights: Floats) -> Statistics:
        source = self._create_native_source(x)
        weights, rows = validate_non_negative_array(weights, "weights", 2), source.sequences.rows
        shape = len(source.sequences.values), self.n_states
        validate_shape(weights.shape, shape, "weights", "steps x states")
        return get_backend().compute_statistics(source, weights if rows is None else weights[rows])


class IndependentFamily(BuiltinEmission):
    """Independent columns, with parameters that all have shape (N,), or all (N, D)."""

    def _set_column_parameters(self, **parameters: ArrayLike) -> None:
        first_name = next(iter(parameters))
        for name, values in parameters.items():
            array = self.domains[name].validate_values(values, name, 1, 2)
            self._set_fields(**{name: array})
            validate_shape(array.shape, getattr(self, first_name).shape, name, first_name)

    @property
    def n_columns(self) -> int:
        return int(next(iter(self.parameters.values()))[0].size)


class ExponentialFamily(IndependentFamily):
    """A log density that is linear in F features of each column.

    The statistics are the weighted sums of the features, with shape (F, N, D).
    """

    @abstractmethod
    def _compute_features(self, x: Floats) -> list[Floats]:
        """F arrays shaped like `x`, which has columns on axis 1. They are ignored at NaN."""

    @abstractmethod
    def _compute_coefficients(self) -> list[Floats]:
        """F arrays of shape (N, D), which multiply the features."""

    def _compute_log_base(self, x: Floats) -> Floats | None:
        """The log base measure, to be summed over axis 1, or None if it is 0."""
        return None

    def describe_density(self) -> Density:
        coefficients = np.array(self._compute_coefficients())
        return LinearDensity(coefficients, self._compute_features, self._compute_log_base)
