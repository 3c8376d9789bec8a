"""Results as data frames, in the library and with the labels of the input, through Narwhals."""

from collections.abc import Hashable, Mapping
from importlib.util import find_spec
from typing import Any

import narwhals as nw
import numpy as np

from ..core.arrays import Array, Integers, as_matrix
from .frames import FrameSource, get_default_names, is_series, is_time_index
from .sequences import Sequences


def get_library(source: FrameSource) -> Any:
    """The library of `source`. For arrays, it is pandas if that is installed, or else Polars."""
    return source.library or ("pandas" if find_spec("pandas") else "polars")


def _create_series(name: Any, values: Any, library: Any) -> nw.Series[Any]:
    if isinstance(values, nw.Series):
        return nw.maybe_reset_index(values).alias(name)
    if isinstance(values, np.ndarray) and values.dtype != object:
        return nw.new_series(name, np.ascontiguousarray(values), backend=library)
    values = values.tolist() if isinstance(values, np.ndarray) else list(values)
    types = set(map(type, values)) - {type(None)}
    if library == "pandas":  # Otherwise, integer names beside None would become floats.
        dtype = object if None in values and types != {str} else None
        return nw.new_series(name, np.array(values, object) if dtype else values, backend=library)
    if len(types) != 1:  # A column of Arrow has one type.
        text = [None if value is None else str(value) for value in values]
        return nw.new_series(name, text, nw.String, backend=library)
    return nw.new_series(name, values, backend=library)


def build_frame(columns: Mapping[Hashable, Any], source: FrameSource) -> Any:
    """A native frame of `columns`: arrays, lists, or series of the library of `source`."""
    return _create_frame(columns, source).to_native()


def _create_frame(columns: Mapping[Hashable, Any], source: FrameSource) -> nw.DataFrame[Any]:
    library = get_library(source)
    series = [_create_series(name, each, library) for name, each in columns.items()]
    # `from_dict` would drop a time zone of pandas.
    return nw.concat([each.to_frame() for each in series], how="horizontal")


def get_input_frame(source: FrameSource) -> nw.DataFrame[Any] | None:
    """The input rows, with every column and any index; None if they were not labelled."""
    frames = [
        nw.from_native(
            part.to_frame(part.name or "value") if is_series(part) else part, eager_only=True
        )
        for part in source.parts
    ]
    return nw.concat(frames, how="diagonal") if frames[1:] else next(iter(frames), None)


def _get_input_rows(data: Sequences) -> nw.DataFrame[Any]:
    """The input frame or, for arrays, one of the sequence keys and the observations."""
    if (frame := get_input_frame(data.source)) is not None:
        return frame
    table = as_matrix(data.restore_row_order(data.values))
    names = data.columns or get_default_names(table.shape[1])
    columns: dict[Hashable, Array] = dict(zip(names, table.T, strict=True))
    if data.is_batch:
        keys = np.arange(len(data)) if data.keys is None else data.keys
        keys = data.restore_row_order(keys.repeat(data.lengths))
        columns = {data.schema.sequence or "sequence": keys, **columns}
    return _create_frame(columns, data.source)


def set_columns(
    data: Sequences,
    results: Mapping[Any, Any],
    *,
    rows: Integers | None = None,
    keep_inputs: bool = False,
) -> Any:
    """The input rows, or those at `rows`, with `results` in place of or beside their namesakes."""
    frame, library = _get_input_rows(data), get_library(data.source)
    frame = frame if rows is None else frame[rows]
    results = add_prefix(results, frame.columns) if keep_inputs else results
    series = [_create_series(name, values, library) for name, values in results.items()]
    return frame.with_columns(*series).to_native()


def add_prefix[T](results: Mapping[Hashable, T], input_names: list[Any]) -> dict[Hashable, T]:
    """Add "decoded_" to the names of all `results`, until none is among `input_names`."""
    while not results.keys().isdisjoint(input_names):
        results = {f"decoded_{name}": values for name, values in results.items()}
    return dict(results)


def read_step_labels(data: Sequences) -> nw.Series[Any] | None:
    """The order column, or else a pandas index of times or numbers, in the order of the steps."""
    if (frame := get_input_frame(data.source)) is None:
        return None
    if data.schema.order is not None and data.schema.order in frame.columns:
        labels = frame.get_column(data.schema.order)
    elif (index := nw.maybe_get_index(frame)) is not None:
        levels = list(map(index.get_level_values, range(index.nlevels)))
        times = list(filter(is_time_index, levels))
        # An index of numbers without a name only counts the rows of some earlier frame.
        numbers = [each for each in levels if each.dtype.kind in "iuf" and each.name is not None]
        if len(candidates := times or numbers[-1:]) != 1:
            return None
        series = candidates[0].to_series(name=candidates[0].name or "time")
        labels = nw.from_native(series.reset_index(drop=True), series_only=True)
    else:
        return None
    return labels if data.rows is None else labels[data.rows]
