"""A block of observations on the device, with the forms of it that need no parameters."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..observations import (
    LaggedObservations,
    NumericObservations,
    OffsetObservations,
    ProductObservations,
    ValidatedObservations,
)
from ..symbols import SymbolObservations
from .device import upload_array


class ObservationBlock:
    """`values` has shape (T, D) and NaN for missing, or has T symbol codes."""

    def __init__(self, values: Tensor) -> None:
        self.values = values
        self._derived: dict[str, Any] = {}

    def get_derived[T](self, name: str, compute: Callable[[], T]) -> T:
        """The result of `compute`, which later passes over the same data reuse."""
        if name not in self._derived:
            self._derived[name] = compute()
        result: T = self._derived[name]
        return result

    @cached_property
    def missing_counts(self) -> Tensor:
        """The number of missing columns in each row."""
        return self.values.isnan().sum(1)

    @cached_property
    def incomplete_rows(self) -> Tensor:
        return self.missing_counts.nonzero()[:, 0]

    @cached_property
    def filled_values(self) -> Tensor:
        """`values` with 0 for NaN."""
        return self.values.nan_to_num() if len(self.incomplete_rows) else self.values


def read_block(observations: ValidatedObservations, rows: slice, device: torch.device) -> Any:
    """An `ObservationBlock` or, for `ProductObservations`, a list with the block of each part."""
    match observations:
        case NumericObservations():
            if observations.needs_finite_test:
                observations.validate_support()
                observations.needs_finite_test = False
            tensor = observations.sequences.tensor
            table = observations.table if tensor is None else tensor.reshape(len(tensor), -1)
            return ObservationBlock(upload_array(table[rows], device).double())
        case SymbolObservations():
            return ObservationBlock(_read_codes(observations, rows, device))
        case LaggedObservations():
            start = max(rows.start - observations.lag_count, 0)
            table = upload_array(observations.table[start : rows.stop], device).double()
            steps = torch.arange(rows.start - start, len(table), device=device)
            lags = torch.arange(-observations.lag_count, 1, device=device)
            windows = table[(steps[:, None] + lags).clamp(min=0)].flatten(1)
            is_missing = upload_array(observations.is_missing[rows], device)
            return ObservationBlock(windows.masked_fill_(is_missing[:, None], np.nan))
        case ProductObservations():
            return [read_block(part, rows, device) for part in observations.parts]
        case OffsetObservations():
            shifted = slice(rows.start + observations.offset, rows.stop + observations.offset)
            return read_block(observations.observations, shifted, device)
    raise TypeError(f"there is no reader for {type(observations).__name__}")


def _read_codes(observations: SymbolObservations, rows: slice, device: torch.device) -> Tensor:
    """As `look_up_codes` does on the host."""
    keys = observations.values if observations.tensor is None else observations.tensor
    values = upload_array(keys[rows], device).reshape(-1)
    lookup, unknown_index = observations.lookup, len(observations.lookup) - 2
    indices = (values.long() - observations.min_value).clamp_(-1, unknown_index)
    if values.is_floating_point():
        indices.masked_fill_(~(values.frac() == 0) | (values.abs() > 2.0**62), unknown_index)
        indices.masked_fill_(values.isnan(), unknown_index + 1)
    # The last entry is for the index -1.
    codes = upload_array(np.append(lookup, lookup[unknown_index]).astype(np.int32), device)[indices]
    if codes.min().item() < 0:
        observations.raise_unknown_symbol()
    return codes
