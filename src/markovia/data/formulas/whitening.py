"""The triangular matrix that decorrelates a design's columns, and the test of their rank."""

from collections.abc import Iterable

import numpy as np

from ...core.arrays import Floats
from ..vocabulary import format_names
from .layout import ColumnLayout

_COLLINEARITY_TOLERANCE = 1e-7  # Relative to a column's standard deviation.
_ROUNDING_TOLERANCE = 1e-14  # Relative to its magnitude before centering.


def compute_whitening(blocks: Iterable[Floats], layout: ColumnLayout, row_count: int) -> Floats:
    """Invert the R of a blockwise QR decomposition, which does not square the condition number.

    Args:
        blocks: The standardized columns of the fitted rows, each of shape (P, n).
        layout: Describes the columns.
        row_count: The sum of n, which is at least P.

    Raises:
        ValueError: A column is constant, or a linear combination of earlier ones.
    """
    size = len(layout.names)
    triangle = np.zeros((size, size))
    for block in blocks:
        triangle = np.linalg.qr(np.hstack([triangle.T, block]).T, mode="r")
    triangle *= np.where(np.diag(triangle) < 0, -1, 1)[:, None] / np.sqrt(row_count)
    deviations = np.linalg.norm(triangle[1:], axis=0)
    magnitudes = np.linalg.norm(triangle, axis=0).clip(1) * layout.compute_offset_ratios()
    errors = _COLLINEARITY_TOLERANCE * deviations + _ROUNDING_TOLERANCE * magnitudes
    whitening = np.eye(size)
    for index in range(1, size):
        # Minus the coefficients of this column's regression on the earlier ones, and then 1.
        weights = np.append(-whitening[:index, :index] @ triangle[:index, index], 1)
        if not triangle[index, index] > np.abs(weights) @ errors[: index + 1]:
            is_constant = deviations[index] <= errors[index]
            contributions = np.abs(weights[:-1]) * deviations[:index] * (not is_constant)
            raise ValueError(_describe_dependence(layout, index, contributions, row_count))
        whitening[: index + 1, index] = weights / triangle[index, index]
    return whitening


def _describe_dependence(
    layout: ColumnLayout, index: int, contributions: Floats, row_count: int
) -> str:
    term, name = layout.terms[index], layout.names[index]
    subject = f"term {term!r}" if name == term else f"term {term!r}: its column {name!r}"
    indices = np.flatnonzero(contributions > 1e-4 * contributions.max())
    others = format_names(tuple(layout.names[other] for other in indices))
    problem = f"is collinear with {others}" if others else "is constant"
    return f"{subject} {problem} in the {row_count:,} fitted rows: remove the term"
