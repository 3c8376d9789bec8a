"""The fitted functions from one expression's values to its columns.

A basis computes standardized columns, which are of order 1 whatever the unit and offset of the
covariate. A column in the user's units is `standardized * scales + centers`.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from ...core.arrays import Floats
from ...core.validation import validate_array, validate_entries, validate_names
from ...core.validation import validate_positive_array as validate_positive
from ..factors import Level
from .terms import MAX_COLUMN_COUNT, Expression

MAX_LEVEL_COUNT = MAX_COLUMN_COUNT


class Basis(ABC):
    """Maps values of shape (K, n) to standardized columns of shape (column_count, n).

    Attributes:
        record: Its kind and parameters, as JSON data. `decode_basis` is the inverse.
        suffixes: What follows the expression's text in the name of each column.
        input_count: K, the number of columns of the covariate.
    """

    input_count = 1

    def __init__(self, record: list[Any], labels: Any, scale: float = 1.0) -> None:
        self.record, self.suffixes = record, [f"[{label}]" for label in labels]
        self.centers, self.scales = np.zeros(len(labels)), np.full(len(labels), scale)

    @abstractmethod
    def evaluate(self, values: Floats) -> Floats:
        """Return the standardized columns. A value that is not finite gives at least one such."""


class LinearBasis(Basis):
    """The covariate itself. Its `kind` is `number` for shape (T,), and `matrix` for (T, K)."""

    def __init__(self, kind: str, centers: Any, scales: Any) -> None:
        centers = validate_array(centers, "centers", 1)
        scales = validate_positive(scales, "scales", 1)
        self.input_count = len(centers) if kind == "matrix" else 1
        _validate_lengths(self.input_count, centers=centers, scales=scales)
        super().__init__([kind, centers.tolist(), scales.tolist()], range(len(centers)))
        self.centers, self.scales = centers, scales
        if kind == "number":
            self.suffixes = [""]

    def evaluate(self, values: Floats) -> Floats:
        return np.asarray((values - self.centers[:, None]) / self.scales[:, None])


class FactorBasis(Basis):
    """An indicator of each level. Its values are indices in `levels`."""

    def __init__(self, levels: Any) -> None:
        if not isinstance(levels, list | tuple) or not 2 <= len(levels) <= MAX_LEVEL_COUNT:
            raise ValueError(f"levels must be a list of 2 to {MAX_LEVEL_COUNT:,} names")
        self.levels: tuple[Any, ...] = validate_names(levels, len(levels), "levels")
        is_ambiguous = len(set(map(str, levels))) < len(levels)  # Such as 1 and "1".
        labels = list(map(repr, self.levels)) if is_ambiguous else self.levels
        super().__init__(["factor", list(self.levels)], labels)

    def evaluate(self, values: Floats) -> Floats:
        return np.asarray((values == np.arange(len(self.levels))[:, None]) + 0 * values)


class PolynomialBasis(Basis):
    """Orthogonal polynomials, by the recurrence b[k] p[k+1] = (x - a[k]) p[k] - b[k-1] p[k-1].

    In the user's units, each has a sum of squares of 1 over the `row_count` fitted rows.
    """

    def __init__(self, degree: int, center: Any, shifts: Any, norms: Any, row_count: Any) -> None:
        self.center = float(validate_array(center, "center", 0))
        self.shifts = validate_array(shifts, "shifts", 1)
        self.norms = validate_positive(norms, "norms", 1)
        _validate_lengths(degree, shifts=self.shifts, norms=self.norms)
        row_count = float(validate_positive(row_count, "row_count", 0))
        record = ["poly", self.center, self.shifts.tolist(), self.norms.tolist(), row_count]
        super().__init__(record, range(1, degree + 1), row_count**-0.5)

    @classmethod
    def fit(cls, values: Floats, degree: int) -> PolynomialBasis:
        center, scale = map(float, _compute_moments(values))
        points = (values - center) / scale
        previous, current, shifts, norms = np.zeros(1), np.ones_like(points), [], [0.0]
        for _ in range(degree):
            shifts.append(np.mean(points * current**2))
            following = (points - shifts[-1]) * current - norms[-1] * previous
            norms.append(max(math.sqrt(np.mean(following**2)), 1e-8))  # Else it is collinear.
            previous, current = current, following / norms[-1]
        recurrence = np.array([shifts, norms[1:]]) * scale
        return cls(degree, center, recurrence[0], recurrence[1], len(values))

    def evaluate(self, values: Floats) -> Floats:
        points, columns = values[0] - self.center, np.ones((len(self.norms) + 1, values.shape[1]))
        for k, (shift, norm) in enumerate(zip(self.shifts, self.norms, strict=True)):
            np.multiply((points - shift) / norm, columns[k], out=columns[k + 1])
            if k:
                columns[k + 1] -= self.norms[k - 1] / norm * columns[k - 1]
        return columns[1:]


class SplineBasis(Basis):
    """Natural cubic splines. Column j is 1 at knot j and 0 at the others; knot 0 has no column."""

    def __init__(self, df: int, knots: Any) -> None:
        self.knots = validate_array(knots, "knots", 1)
        _validate_lengths(df + 1, knots=self.knots)
        self.positions = self._rescale_values(self.knots)
        is_increasing = np.diff(self.positions, prepend=-1) > 1e-30
        is_increasing &= self.knots[-1] > self.knots[0]
        validate_entries(is_increasing, self.knots, "knots", "they must increase")
        super().__init__(["spline", self.knots.tolist()], range(1, df + 1))

    @classmethod
    def fit(cls, values: Floats, df: int) -> SplineBasis:
        probabilities = np.linspace(0, 1, df + 1)
        knots = np.quantile(values, probabilities)
        if not (np.diff(knots) > 0).all():  # One value is so frequent that knots coincide.
            knots = np.quantile(np.unique(values), probabilities)
        return cls(df, knots)

    def _rescale_values(self, values: Floats) -> Floats:
        return np.asarray((values - self.knots[0]) / (self.knots[-1] - self.knots[0]))

    @cached_property
    def _spline(self) -> Any:
        from scipy.interpolate import CubicSpline

        spline = CubicSpline(self.positions, np.eye(len(self.knots))[:, 1:], bc_type="natural")
        for end, outside in (0, -1.0), (1, 2.0):  # Linear pieces, which extrapolation continues.
            slope, start = spline(end, 1), min(end, outside)
            coefficients = [0 * slope, 0 * slope, slope, spline(end) + (start - end) * slope]
            spline.extend(np.array(coefficients)[:, None], np.array([outside]))
        return spline

    def evaluate(self, values: Floats) -> Floats:
        return np.asarray(self._spline(self._rescale_values(values[0])).T)


class PeriodicBasis(Basis):
    """The sine and the cosine of 2 pi x / period."""

    def __init__(self, period: float) -> None:
        self.period = period
        super().__init__(["periodic"], ["sin", "cos"])

    def evaluate(self, values: Floats) -> Floats:
        # The remainder is exact, so a large offset costs no precision.
        angles = np.fmod(values[0], self.period) * (2 * np.pi / self.period)
        return np.array([np.sin(angles), np.cos(angles)])


def _validate_lengths(expected: int, **arrays: Floats) -> None:
    for name, array in arrays.items():
        if len(array) != expected:
            raise ValueError(f"{name} has {len(array)} entries, but must have {expected}")


def _compute_moments(values: Floats) -> tuple[Floats, Floats]:
    """The mean and the mean absolute deviation, which unlike a variance does not overflow."""
    centers = values[..., 0] + np.mean(values - values[..., :1], axis=-1)
    scales = np.mean(np.abs(values - centers[..., None]), axis=-1)
    if not np.isfinite(scales).all():
        raise ValueError("its values overflow float64: rescale the covariate")
    return centers, np.where(scales > 0, scales, 1.0)


def fit_numeric_basis(expression: Expression, values: Floats, is_matrix: bool) -> Basis:
    """Fit the basis of an expression that is not a factor to finite `values` of shape (K, n)."""
    if expression.function is None:
        return LinearBasis("matrix" if is_matrix else "number", *_compute_moments(values))
    if expression.function == "periodic":
        return PeriodicBasis(expression.argument)
    size, points = int(expression.argument), values[0]
    if len(np.unique(points[:1000])) <= size and (count := len(np.unique(points))) <= size:
        problem = "it is constant" if count == 1 else "its columns are collinear"
        raise ValueError(f"{problem}: it requires {size + 1} distinct values, but has {count}")
    return (PolynomialBasis if expression.function == "poly" else SplineBasis).fit(points, size)


def fit_factor_basis(levels: list[Level]) -> FactorBasis:
    """Validate the levels that occur in the fitted rows."""
    if len(levels) == 1:
        raise ValueError(f"it is constant: its only level is {levels[0]!r}")
    if len(levels) > MAX_LEVEL_COUNT:
        raise ValueError(f"it has {len(levels):,} levels, but the limit is {MAX_LEVEL_COUNT:,}")
    return FactorBasis(levels)


def decode_basis(expression: Expression, record: object) -> Basis:
    """Validate a basis's `record` against the expression that it belongs to."""
    size = int(expression.argument)
    match expression.function, record:
        case None, ["number" | "matrix" as kind, centers, scales]:
            return LinearBasis(kind, centers, scales)
        case None | "factor", ["factor", levels] if not expression.log_count:
            return FactorBasis(levels)
        case "poly", ["poly", center, shifts, norms, row_count]:
            return PolynomialBasis(size, center, shifts, norms, row_count)
        case "spline", ["spline", knots]:
            return SplineBasis(size, knots)
        case "periodic", ["periodic"]:
            return PeriodicBasis(expression.argument)
    raise ValueError("its entry of bases has the wrong kind or length")
