"""Validation of observations, for the families of positive numbers."""

import numpy as np

from ..backends.observations import NumericObservations, SupportConstraint
from ..core.arrays import Floats
from ..data.sequences import Sequences

ZERO_HINT = "to allow zeros, use ZeroInflated.recipe(family) or --emission zero-inflated-FAMILY"
POSITIVE_SUPPORT = SupportConstraint(
    lambda x: (x <= 0) | (x == np.inf), f"it must be finite and positive; {ZERO_HINT}"
)


def read_positive_values(data: Sequences, support: SupportConstraint = POSITIVE_SUPPORT) -> Floats:
    """Shape (T, D): the values of `data`, if they are in `support` and no column lacks one."""
    table = NumericObservations(data, None, support).table
    for column in np.flatnonzero(~(np.fmax.reduce(table) > 0))[:1]:
        raise ValueError(f"{data.format_column(column)} has no positive value")
    return np.asarray(table, np.float64)
