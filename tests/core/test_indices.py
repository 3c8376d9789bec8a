"""Validation of the indices that kernels use without bounds checks."""

import numpy as np
import pytest

from markovia.core.validation import validate_indices


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([0, 3], r"groups\[1\] is 3, but it must be from 0 to 2"),
        ([[0, 1], [-1, 9]], r"groups\[1, 0\] is -1,"),
        (np.array([2**32], np.uint64), r"groups\[0\] is 4294967296,"),
        ([0.5], "groups must be integers from 0 to 2, not float64"),
    ],
)
def test_error_names_parameter_and_entry(values, message):
    with pytest.raises(ValueError, match=message):
        validate_indices(values, 3, "groups")


def test_empty_range_is_rejected():
    with pytest.raises(ValueError, match=r"states\[0\] is 0"):
        validate_indices([0], 0)
