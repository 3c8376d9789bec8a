"""Named inputs of each step, which formulas read."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array, Integers, make_read_only
from .conversion import as_steps
from .factors import Factor, as_level, concatenate_factors, encode_factor
from .frames import DataFrame, find_column_indices, is_frame

type CovariateData = Mapping[str, Any] | DataFrame | ArrayLike
"""Covariates: arrays by name, a data frame, or one array, whose name is then `x`.

An array has shape (T,) or (T, K), and holds numbers, booleans, text or categoricals.
"""

#: Numbers and booleans, a factor, or an array that no formula accepts, such as one of dates.
type Column = Array | Factor


class Covariates(Mapping[str, Array]):
    """A read-only mapping from name to an array of T rows, in step order.

    Args:
        columns: By name, the column, or None if `read` supplies it on first use.
        read: Converts one column of a data frame.
    """

    def __init__(
        self, columns: Mapping[str, Column | None], read: Callable[[str], Column] | None = None
    ) -> None:
        self._columns, self._read = dict(columns), read
        self._arrays: dict[str, Array] = {}

    def get_column(self, name: str) -> Column:
        """Return a column, with text as a `Factor`. An unknown name raises `ValueError`."""
        if name not in self._columns:
            if not self._columns:
                raise ValueError(
                    f"there is no column {name!r}, because the data has no covariates: pass a "
                    "data frame, or Sequences(values, lengths, covariates=...)"
                )
            find_column_indices([name], self._columns)
        if (column := self._columns[name]) is None:
            assert self._read is not None
            column = self._columns[name] = self._read(name)
        return column

    def select_columns(self, names: Iterable[str]) -> Covariates:
        """Keep only `names`, with no reference to a data frame."""
        return Covariates({name: self.get_column(name) for name in names})

    def select_rows(self, rows: Integers) -> Covariates:
        """Copy the rows at the indices `rows`."""
        return _derive_covariates(self, [self], lambda name: self.get_column(name)[rows])

    def replace_columns(
        self, data: CovariateData | None, row_count: int, rows: Integers | None
    ) -> Covariates:
        """Validate `data`, and sort it into step order by the input row of each step, `rows`.

        An array from this mapping, as in `{**covariates, "z": z}`, keeps its order and levels.
        """
        covariates = as_covariates(data, row_count)
        if rows is not None and not isinstance(data, Covariates):
            covariates = covariates.select_rows(rows)
        names = {id(array): name for name, array in self._arrays.items()}
        for name, values in data.items() if isinstance(data, dict) else [("x", data)]:
            if id(values) in names:
                covariates._columns[str(name)] = self.get_column(names[id(values)])
        return covariates

    def __getitem__(self, name: str) -> Array:
        if name not in self._columns:
            raise KeyError(name)
        if name not in self._arrays:
            column = self.get_column(name)
            values = column.decode_values() if isinstance(column, Factor) else column
            self._arrays[name] = make_read_only(values)
        return self._arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __reduce__(self) -> tuple[type[Covariates], tuple[dict[str, Column]]]:
        """Pickle the selected rows and columns, not the frame from which they came."""
        return Covariates, ({name: self.get_column(name) for name in self},)

    def __repr__(self) -> str:
        return f"<Covariates: {', '.join(self) or 'none'}>"


NO_COVARIATES = Covariates({})


def _derive_covariates(
    names: Iterable[str], sources: list[Covariates], read: Callable[[str], Column]
) -> Covariates:
    """Defer `read` only if a source does, so that a copy of arrays releases the originals."""
    if not (columns := dict.fromkeys(names)):
        return NO_COVARIATES
    if any(source._read for source in sources):
        return Covariates(columns, read)
    return Covariates({name: read(name) for name in columns})


def as_covariates(data: CovariateData | None, row_count: int) -> Covariates:
    """Validate covariates of `row_count` rows. The columns of a frame are read on first use."""
    if data is None:
        return NO_COVARIATES
    if is_frame(data):
        from .frame_reader import FrameReader  # Deferred, because Narwhals is slow to import.

        reader = FrameReader(data, None)
        _validate_row_count("covariates", len(reader.frame), row_count)
        return wrap_series(reader.snapshot_columns())
    columns = {}
    for name in data if isinstance(data, Mapping) else ["x"]:
        if isinstance(data, Covariates):
            column = data.get_column(name)
        else:
            column = _validate_column(name, data[name] if isinstance(data, Mapping) else data)
        _validate_row_count(f"covariate {name!r}", column.shape[0], row_count)
        columns[str(name)] = column
    return Covariates(columns)


def _validate_column(name: str, data: Any) -> Column:
    subject = f"covariate {name!r}"
    shape = () if data is None or np.isscalar(data) else tuple(getattr(data, "shape", [1]))
    if len(shape) not in (1, 2):
        raise ValueError(f"{subject} must have shape (T,) or (T, K), not {shape}")
    try:
        column = _as_column(data)
    except ValueError as error:  # Its advice, after a semicolon, is about observations.
        problem = str(error).partition(";")[0].replace("observations", "its values")
        raise ValueError(f"{subject}: {problem}") from None
    # Design matrices are cached, so a view of the caller's array could come to differ from them.
    return column if isinstance(column, Factor) else column.copy()


def _validate_row_count(subject: str, actual: int, expected: int) -> None:
    if actual != expected:
        raise ValueError(f"{subject} has {actual} rows, but the data has {expected} steps")


def wrap_series(getters: Mapping[Hashable, Callable[[], Any]]) -> Covariates:
    """Expose the columns of a frame, given a function that returns the series of each."""
    by_name = {str(name): getter for name, getter in getters.items()}
    return Covariates(dict.fromkeys(by_name), partial(_read_series, by_name))


def _read_series(getters: Mapping[str, Callable[[], Any]], name: str) -> Column:
    series = getters[name]()
    try:
        return _as_column(series)
    except ValueError:  # Such as ragged lists, which are an error only in a formula.
        return np.fromiter(series, object)


def _as_column(data: Any) -> Column:
    dtype = getattr(data, "dtype", None)
    if hasattr(dtype, "ordered") and hasattr(dtype, "categories"):  # A categorical of pandas.
        categorical = getattr(data, "array", data)
        levels = tuple(map(as_level, categorical.categories))
        return Factor(np.array(categorical.codes, np.int32), levels, is_categorical=True)
    if getattr(dtype, "kind", "") in ("M", "m") or (
        hasattr(dtype, "is_temporal") and dtype.is_temporal()  # type: ignore[union-attr]
    ):
        return np.asarray(data)
    dtype_name = type(dtype).__name__  # The names below are those of Polars.
    values = as_steps(data.cast(float) if dtype_name.endswith("Int128") else data)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.dtype.kind in "biuf":
        return values
    if values.dtype == object:
        types = set(map(type, values.flat))
        if not all(issubclass(cls, str | Real | None) for cls in types):
            return values
    factor = encode_factor(values)
    if dtype_name == "Enum":  # A `Categorical` has no order of its own.
        levels = tuple(data.dtype.categories)
        return Factor(factor.map_levels(levels)[factor.codes], levels, is_categorical=True)
    return replace(factor, is_categorical=dtype_name == "Categorical")


def concatenate_covariates(parts: list[Covariates]) -> Covariates:
    """Concatenate the rows of the covariates that all `parts` have."""

    def read(name: str) -> Column:
        columns = [part.get_column(name) for part in parts]
        arrays = [column for column in columns if isinstance(column, np.ndarray)]
        if len({column.shape[1:] for column in columns}) > 1:
            raise ValueError(f"covariate {name!r} has a different column count in some sequences")
        if any(array.dtype.kind not in "biuf" for array in arrays):
            is_uniform = len(arrays) == len(parts) and len({a.dtype.kind for a in arrays}) == 1
            values = [part[name] if is_uniform else part[name].astype(object) for part in parts]
            return np.concatenate(values)
        if len(arrays) == len(parts):
            return np.concatenate(arrays)
        return concatenate_factors(list(map(encode_factor, columns)))

    names = [name for name in parts[0] if all(name in part for part in parts)]
    return _derive_covariates(names, parts, read)
