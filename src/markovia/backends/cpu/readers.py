"""Gathering a block of observations into the arrays that evaluators take."""

from typing import Any

import numpy as np

from ...core.arrays import Floats, Integers
from ..observations import (
    LaggedObservations,
    NumericObservations,
    OffsetObservations,
    ProductObservations,
    ValidatedObservations,
)
from ..simd.vectors import LANES
from ..symbols import SymbolObservations
from .kernels.tiles import read_rows, read_values, set_tile_rows
from .kernels.workspace import Workspace

#: Tiles of numbers, a code for each symbol, or a list of these, as the density requires.
type ObservationBlock = Any


def read_block(
    observations: ValidatedObservations, indices: Integers, workspace: Workspace
) -> ObservationBlock:
    """Read and validate the steps at `indices`, in which padding is written as `~index`."""
    match observations:
        case NumericObservations():
            table = observations.table
            tiles = workspace.get_tiles("observations", len(indices) // LANES, table.shape[1])
            if not read_values(indices, tiles, table, observations.needs_finite_test):
                observations.validate_support()
            return tiles
        case SymbolObservations():
            codes = workspace.get_array("codes", indices.shape, np.int64)
            return observations.read_codes(indices, codes)
        case LaggedObservations():
            return _read_windows(observations, indices, workspace)
        case ProductObservations():
            parts = enumerate(observations.parts)
            return [read_block(part, indices, workspace.get_child(i)) for i, part in parts]
        case OffsetObservations():
            shifted = indices + np.where(indices < 0, -observations.offset, observations.offset)
            return read_block(observations.observations, shifted, workspace)
    raise TypeError(f"there is no reader for {type(observations).__name__}")


def _read_windows(lagged: LaggedObservations, indices: Integers, workspace: Workspace) -> Floats:
    rows, table, lag_count = np.maximum(indices, ~indices), lagged.table, lagged.lag_count
    tiles = workspace.get_tiles("windows", len(rows) // LANES, (lag_count + 1) * table.shape[1])
    if len(table) > lag_count:  # A window's rows are contiguous, so it reads as one long row.
        read_rows(table, np.maximum(rows - lag_count, 0), tiles)
    set_tile_rows(tiles, np.flatnonzero(lagged.is_missing[rows]), np.nan)
    return tiles
