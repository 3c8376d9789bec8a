"""Observations: one sequence, or many in one flat array."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import (
    Array,
    Floats,
    Integers,
    as_matrix,
    compute_group_ranks,
    concatenate_ranges,
    make_read_only,
)
from ..core.frozen import Frozen
from ..core.validation import validate_shape
from .conversion import as_steps, validate_step_shape
from .covariates import (
    NO_COVARIATES,
    CovariateData,
    Covariates,
    as_covariates,
    concatenate_covariates,
    wrap_series,
)
from .frames import (
    NO_SOURCE,
    ColumnSchema,
    DataFrame,
    FrameSource,
    as_names,
    find_column_indices,
    is_frame,
    sort_by_time_index,
)
from .tensors import (
    concatenate_tensors,
    copy_to_device,
    copy_to_host,
    is_gpu_tensor,
    is_tensor,
    validate_tensor,
)
from .times import convert_times

if TYPE_CHECKING:
    from torch import Tensor

type Observations = Sequences | DataFrame | ArrayLike | Sequence[object]
"""Observed data: `Sequences`, a pandas or Polars data frame, or a single sequence.

A single sequence is an array, tensor, series, list or tuple of shape (T,) or (T, D), or a `str` or
`bytes` with one symbol per character. NaN, None and masked entries are missing values.
"""

_DEFAULT_SCHEMA = ColumnSchema()


class Sequences(Frozen):
    """An immutable batch of S sequences, whose T steps are concatenated in one array.

    `len` gives S. Indexing and iteration give the values of each sequence.

    Args:
        values: Shape (T,) or (T, D). A contiguous array is not copied, so it may be memory-mapped.
            A pandas object with a time index is sorted by it within each sequence. A tensor on a
            GPU stays there.
        lengths: Shape (S,): positive integers that sum to T.
        covariates: The inputs that formulas read, in the row order of `values`: arrays of shape
            (T,) or (T, K) by name, a data frame, or one array, whose name is then `x`. Later
            changes to those arrays have no effect.
        times: Shape (T,): the time of each step, which increases within a sequence. Dates and
            durations are converted to days. `fit` then estimates a model in continuous time.

    Attributes:
        lengths: The number of steps in each sequence, of shape (S,).
        covariates: A read-only mapping from name to an array of T rows, in the order of `values`.
        times: The time of each step as a number, in the order of `values`; or None.
        keys: The name of each sequence, of shape (S,); None if they have no names.
        labels: The known states of each step, as passed to `labelled`; or None.
        rows: The input row of each step, of shape (T,); None if the input was in order.
        schema: The columns from which a data frame was read.
        is_batch: False for a single bare sequence, whose per-sequence results are scalars.
        locate: Describes the source of an input row in error messages; or None.
        device: The GPU that runs the passes over these sequences; None for the CPU.
        tensor: The observations, if they were passed on a GPU. Results are then tensors too.

    Raises:
        ValueError: `values` is empty or ragged, `lengths` does not partition it, a covariate
            does not have T rows, or a time is missing or does not increase.
    """

    lengths: Integers
    covariates: Covariates = NO_COVARIATES
    times: Floats | None = None
    keys: Array | None = None
    labels: Array | None = None
    rows: Integers | None = None
    schema = _DEFAULT_SCHEMA
    source: FrameSource = NO_SOURCE
    is_batch = True
    has_default_columns = False  # Whether a formula may take some of them as its covariates.
    locate: Callable[[int], str] | None = None
    device: str | None = None
    tensor: Tensor | None = None
    #: All the observed columns, if `values` holds only those of one part of a product.
    parent_columns: tuple[Hashable, ...] | None = None

    def __init__(
        self,
        values: Observations,
        lengths: ArrayLike,
        covariates: CovariateData | None = None,
        times: ArrayLike | None = None,
    ) -> None:
        if is_gpu_tensor(values):
            validate_tensor(values)
            validate_step_shape(values.shape)
            self._set_fields(tensor=values, device=str(values.device))
        else:
            self._set_fields(values=as_steps(values))
        lengths = copy_to_host(lengths) if is_gpu_tensor(lengths) else np.asarray(lengths)
        if lengths.ndim != 1 or lengths.dtype.kind not in "iuf" or len(lengths) == 0:
            raise ValueError("lengths must be a list of integers, one for each sequence")
        if not lengths.min() >= 1 or lengths.dtype.kind == "f":
            for index in np.flatnonzero((lengths < 1) | (lengths != np.floor(lengths)))[:1]:
                requirement = "it must be a positive integer"
                raise ValueError(f"sequence {index} has length {lengths[index]}, but {requirement}")
        if (total := lengths.sum(dtype=np.float64)) != self.shape[0]:
            raise ValueError(f"lengths sum to {total:.0f}, but there are {self.shape[0]} steps")
        self._set_fields(lengths=lengths.astype(np.int64))
        if covariates is not None:
            self._set_fields(covariates=as_covariates(covariates, self.shape[0]))
        self._set_labels(values)
        if times is not None:
            self._set_times(times)

    @functools.cached_property
    def values(self) -> Array:
        """The read-only observations, of shape (T,) or (T, D). A `tensor` is copied lazily."""
        return make_read_only(as_steps(self.tensor))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `values`."""
        return (self.values if self.tensor is None else self.tensor).shape

    def _set_labels(self, data: object) -> None:
        """Remember `data` if it is a series or a frame, and sort by any time index of it."""
        if type(data) is not np.ndarray:
            self._set_row_order(sort_by_time_index(data, self.lengths))
            self._set_fields(source=FrameSource.from_parts([data], data))

    def _set_row_order(self, rows: Integers | None) -> None:
        if rows is not None:
            covariates = self.covariates.select_rows(rows)
            self._set_fields(values=self.values[rows], covariates=covariates, rows=rows)

    def _set_times(self, times: ArrayLike, name: str = "times") -> None:
        """Validate `times`, which are in input row order."""
        values = convert_times(times, name)
        validate_shape(values.shape, self.shape[:1], name, "the steps")
        values = values if self.rows is None else values[self.rows]
        for step in np.flatnonzero(~np.isfinite(values))[:1].tolist():
            raise ValueError(
                f"the time at {self.format_step(step)} is {values[step]}, but must be finite"
            )
        is_unordered = (values[1:] <= values[:-1]) & ~self.first_step_mask[1:]
        for step in np.flatnonzero(is_unordered)[:1].tolist():
            raise ValueError(
                f"times must increase, but the time at {self.format_step(step + 1)} is "
                f"{values[step + 1]:.10g} and the one before it is {values[step]:.10g}"
            )
        self._set_fields(times=values)

    @classmethod
    def of(cls, sequences: Iterable[Observations]) -> Sequences:
        """Concatenate separate sequences into a batch.

        Args:
            sequences: S non-empty sequences, each of shape (length,) or (length, D). An item that
                is `Sequences` contributes all of its sequences.

        Returns:
            A batch that holds a copy of their values, and the covariates that all of them have.
            Those of a data frame are its columns.

        Raises:
            ValueError: There is no sequence, one is empty, or their column counts differ.
        """
        sequences, parts, row_orders = list(sequences), [], {}
        if sequences and all(map(is_gpu_tensor, sequences)):
            tensors: list[Any] = sequences
            if len({each.shape[1:] for each in tensors}) == 1 and tensors[0].ndim:
                return cls(concatenate_tensors(tensors), list(map(len, tensors)))
        if any(isinstance(sequence, Sequences) for sequence in sequences):
            return _concatenate_batches(sequences)
        for index, sequence in enumerate(sequences):
            try:
                parts.append(as_steps(sequence))
                if type(sequence) is not np.ndarray:
                    row_orders[index] = sort_by_time_index(sequence, _get_lengths(len(parts[-1])))
            except ValueError as error:
                raise ValueError(f"sequence {index}: {error}") from None
        if not parts:
            raise ValueError("the data is empty: there are no sequences")
        batch = cls(_concatenate_values(parts), [len(part) for part in parts])
        batch._set_fields(source=FrameSource.from_parts(sequences, sequences[0]))
        if all(map(is_frame, sequences)):
            frames: list[Any] = sequences
            with suppress(ValueError):  # A lazy frame, or one with duplicate names, has none.
                covariates = [as_covariates(frame, len(frame)) for frame in frames]
                batch._set_fields(covariates=concatenate_covariates(covariates))
        if row_orders := {index: rows for index, rows in row_orders.items() if rows is not None}:
            rows = compute_group_ranks(batch.lengths)
            for index, sequence_rows in row_orders.items():
                rows[batch.offsets[index] :][: len(sequence_rows)] = sequence_rows
            batch._set_row_order(rows + batch.offsets.repeat(batch.lengths))
        return batch

    @classmethod
    def from_frame(
        cls,
        frame: DataFrame,
        columns: Hashable | Iterable[Hashable] = None,
        *,
        sequence: Hashable = None,
        order: Hashable = None,
        time: Hashable = None,
        labels: Hashable = None,
        locate: Callable[[int], str] | None = None,
    ) -> Sequences:
        """Read a pandas or Polars data frame.

        Every column, and a named pandas index, is also a covariate, which is converted only if a
        formula reads it.

        Args:
            frame: An in-memory frame with one row per step.
            columns: The observation column or columns. By default, all that have no other role,
                here or in the formulas of a fit.
            sequence: The column that names each row's sequence. A sequence's rows need not be
                adjacent. By default, the frame is a single sequence.
            order: The column of numbers or times that sorts each sequence. By default, a pandas
                time index if there is one, or else the row order.
            time: The column of observation times, for a model in continuous time. It also
                sorts each sequence. Dates and durations are converted to days.
            labels: The column of known states, as in `labelled`.
            locate: Maps a row index to its description in error messages.

        Returns:
            The sequences, in order of first appearance. Per-step results that are computed from
            them are in the frame's row order.

        Raises:
            ValueError: A column does not exist, `sequence`, `order` or `time` has a missing
                value, or one of the last two has a duplicate within a sequence.
        """
        from .frame_reader import FrameReader  # Deferred, because Narwhals is slow to import.

        if None not in (order, time) and order != time:
            raise ValueError(f"time is {time!r}, which also sorts the rows, so omit order")
        reader, order = FrameReader(frame, locate), order if time is None else time
        if has_default_columns := columns is None:
            columns = [name for name in reader.names if name not in (sequence, order, labels)]
        names = as_names(columns)
        values = as_steps(reader.read_columns(names))
        rows, lengths, keys = reader.group_rows(sequence, order)
        batch = cls(values, lengths)
        batch._set_fields(covariates=wrap_series(reader.snapshot_columns()))
        batch._set_row_order(rows)
        schema = ColumnSchema(names, sequence, order)
        batch._set_fields(schema=schema, keys=keys, locate=locate, is_batch=sequence is not None)
        batch._set_fields(has_default_columns=has_default_columns, source=reader.get_source(names))
        if time is not None:
            batch._set_times(reader.read_times(time), f"column {time!r}")
        return batch if labels is None else labelled(batch, reader.read_column(labels))

    @property
    def offsets(self) -> Integers:
        """The index in `values` of each sequence's first step, of shape (S,)."""
        return self._offsets

    @functools.cached_property
    def _offsets(self) -> Integers:
        return make_read_only(np.cumsum(self.lengths) - self.lengths)

    @property
    def first_step_mask(self) -> Array:
        """Whether each step in `values` is the first of its sequence, of shape (T,)."""
        return self._first_step_mask

    @functools.cached_property
    def _first_step_mask(self) -> Array:
        mask = np.zeros(self.shape[0], bool)
        mask[self.offsets] = True
        return make_read_only(mask)

    @property
    def last_indices(self) -> Integers:
        """The index in `values` of each sequence's last step, of shape (S,)."""
        return self.offsets + self.lengths - 1

    @property
    def columns(self) -> tuple[Any, ...] | None:
        """The names of the D columns; None unless the values came from a data frame."""
        return self.schema.columns

    def split(self, steps: Array) -> list[Array]:
        """Split a per-step result by sequence.

        Args:
            steps: Shape (T, ...), in input row order, as methods such as `HMM.smooth` return it.

        Returns:
            S arrays, each in time order.
        """
        if len(steps) != self.shape[0]:
            raise ValueError(f"steps has {len(steps)} rows, but the data has {self.shape[0]}")
        if is_tensor(steps) and self.rows is None:
            return list(steps.split(self.lengths.tolist()))
        return np.split(steps if self.rows is None else steps[self.rows], self.offsets[1:])

    def move_to_input_device[A](self, results: A) -> A:
        """Convert a numeric array `results` to a tensor beside `tensor`, if there is one."""
        return results if self.tensor is None else copy_to_device(results, self.tensor)

    def restore_row_order(self, results: Array) -> Array:
        """Reorder per-step results from the order of `values` to that of the input rows.

        Args:
            results: Shape (T, ...).

        Returns:
            An array of the same shape; `results` itself if the input was in order.
        """
        if self.rows is None:
            return self.move_to_input_device(results)
        reordered = np.empty_like(results)
        reordered[self.rows] = results
        return reordered

    def unwrap_single(self, results: Floats) -> float | Floats:
        """Convert per-sequence results to the form that public methods return.

        Args:
            results: Shape (S,).

        Returns:
            `results` if `is_batch`, and otherwise its only element as a Python scalar.
        """
        if self.tensor is not None:
            results = self.move_to_input_device(results)
            return results if self.is_batch else results[0]
        return results if self.is_batch else results.item()

    def select_ranges(self, starts: Integers, lengths: Integers) -> Sequences:
        """Copy ranges of steps, with their covariates, times, labels and keys.

        Args:
            starts: The index in `values` at which each range starts.
            lengths: The number of steps in each range.

        Returns:
            A batch with one sequence per range.
        """
        rows = concatenate_ranges(starts, lengths)
        labels = None if self.labels is None else self.labels[rows]
        keys = None if self.keys is None else self.keys[np.searchsorted(self.last_indices, starts)]
        batch = self._replace_fields(values=self.values[rows], lengths=lengths, labels=labels)
        batch._set_fields(covariates=self.covariates.select_rows(rows), keys=keys, is_batch=True)
        times = None if self.times is None else self.times[rows]
        batch._set_fields(times=times, rows=None, locate=None, device=None, tensor=None)
        batch._set_fields(source=self.source.drop_parts())
        return batch

    def with_values(self, values: Array, columns: tuple[Hashable, ...] | None = None) -> Sequences:
        """Replace the observations, without validation.

        Args:
            values: Shape (T,) or (T, D), in the order of the current `values`.
            columns: The names of the new columns, if they have any.

        Returns:
            A copy with the same lengths, covariates, keys, labels and row order.
        """
        schema = self.schema._replace(columns=columns)
        return self._replace_fields(values=values, schema=schema, tensor=None)

    def with_source(self, source: FrameSource) -> Sequences:
        """Return a copy whose input rows are those of `source`."""
        return self._replace_fields(source=source)

    def drop_values(self) -> Sequences:
        """Return a copy for labelling results, which does not keep the observations alive."""
        zeros = np.broadcast_to(np.int8(0), self.shape[:1])
        return self._replace_fields(
            values=zeros, tensor=None, labels=None, covariates=NO_COVARIATES, locate=None
        )

    def with_covariates(self, covariates: CovariateData | None) -> Sequences:
        """Replace all the covariates.

        Args:
            covariates: As in the constructor, in input row order. An array from the current
                `covariates` stays aligned. None removes them all.

        Returns:
            A copy with the same values, lengths, keys, labels and row order.

        Raises:
            ValueError: A covariate does not have T rows.
        """
        columns = self.covariates.replace_columns(covariates, self.shape[0], self.rows)
        return self._replace_fields(covariates=columns)

    def with_times(self, times: ArrayLike) -> Sequences:
        """Return a copy with `times`, which are as in the constructor and in input row order."""
        copy = self._replace_fields()
        copy._set_times(times)
        return copy

    def find_steps(self, times: Floats) -> Integers:
        """Find each sequence's last step at or before each of some times.

        Args:
            times: Shape (K,), or (S, K) for other times in each sequence.

        Returns:
            Shape (S, K): indices of `values`, with -1 before a sequence's first time.
        """
        indices = np.arange(len(self))  # Complex numbers sort by their real parts first.
        keys = indices.repeat(self.lengths) + 1j * np.asarray(self.times)
        steps = np.searchsorted(keys, indices[:, None] + 1j * times, side="right") - 1
        return np.where(steps < self.offsets[:, None], -1, steps)

    def select_covariates(self, names: Iterable[str]) -> Sequences:
        """Return a copy with only the covariates `names`, and no reference to a data frame."""
        covariates, source = self.covariates.select_columns(names), self.source.drop_parts()
        return self._replace_fields(covariates=covariates, source=source)

    def with_device(self, device: str | None) -> Sequences:
        """Return a copy whose passes run on the GPU `device`, or on the CPU for None."""
        if device == self.device:
            return self
        return self._replace_fields(values=self.values, device=device, tensor=None)

    def with_keys(self, keys: Array | None) -> Sequences:
        """Name the sequences.

        Args:
            keys: Shape (S,), or None to remove the names.

        Returns:
            A copy whose error messages identify a step by its sequence's key, not by `locate`.
        """
        return self._replace_fields(keys=keys, locate=None)

    def align_steps(self, steps: Observations, name: str) -> Sequences:
        """Align a per-step argument, such as a state path, with these sequences.

        Args:
            steps: T entries in input row order, or `Sequences` with the same lengths.
            name: The argument's name, for error messages.

        Returns:
            A copy whose `values` are the entries of `steps`.

        Raises:
            ValueError: The number of steps differs, in total or in a sequence.
        """
        other = as_sequences(steps)
        values, expected = other.values, len(self.values)
        if len(values) != expected:
            raise ValueError(f"{name} has {len(values)} steps, but the data has {expected}")
        if not isinstance(
            steps, Sequences
        ):  # Rows match by position, so any time index of `steps` is ignored.
            values = other.restore_row_order(values)
            return self.with_values(values if self.rows is None else values[self.rows])
        if not np.array_equal(other.lengths, self.lengths):
            index = np.argmax(other.lengths[: len(self)] != self.lengths[: len(other)])
            raise ValueError(
                f"sequence {index} has {other.lengths[index]} steps in {name}, "
                f"but {self.lengths[index]} in the data"
            )
        return self.with_values(values)

    def format_sequence(self, index: int) -> str:
        """Describe a sequence for an error message.

        Args:
            index: The index of the sequence.

        Returns:
            Text such as `sequence 2`, with the sequence's key if it has one.
        """
        return f"sequence {index if self.keys is None else repr(self.keys.item(index))}"

    def format_location(self, index: int) -> str:
        """Describe a step for an error message.

        Args:
            index: The index of the step in `values`.

        Returns:
            Text such as `sequence 2, step 0`, or the result of `locate` if that is set.
        """
        if self.locate:
            return self.locate(int(index if self.rows is None else self.rows[index]))
        sequence_index = int(np.searchsorted(self.offsets, index, side="right")) - 1
        step = f"step {index - self.offsets[sequence_index]}"
        if self.rows is not None:
            step += f" (row {self.rows[index]})"
        is_single = len(self) == 1 and self.keys is None
        return step if is_single else f"{self.format_sequence(sequence_index)}, {step}"

    def format_step(self, index: int) -> str:
        """Describe step `index` for an error message, with its sequence if there are several."""
        location = self.format_location(index)
        if not (self.locate and self.is_batch):
            return location
        sequence = self.format_sequence(int(np.searchsorted(self.last_indices, index)))
        return f"{location}, in {sequence},"

    def format_column(self, index: int) -> str:
        """Describe a column for an error message.

        Args:
            index: The index of the column in `values`.

        Returns:
            Text such as `column 'speed'`; `the data` for a single unnamed column.
        """
        if self.columns:
            return f"column {self.columns[index]!r}"
        return f"column {index}" if self.values.size > len(self.values) else "the data"

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Array]:
        return iter(np.split(self.values, self.offsets[1:]))

    def __getitem__(self, index: int) -> Array:
        start = self.offsets[index]
        return self.values[start : start + self.lengths[index]]

    def __repr__(self) -> str:
        return f"<Sequences: {len(self):,} sequences, {self.shape[0]:,} steps>"


def as_sequences(
    data: Observations, schema: ColumnSchema = _DEFAULT_SCHEMA, *, keep_tensor: bool = False
) -> Sequences:
    """Convert data to `Sequences`, selecting and ordering any named columns as in `schema`.

    Passes over a GPU tensor run on its GPU. Their results are tensors only with `keep_tensor`.
    """
    if isinstance(data, Sequences):
        if data.tensor is not None and not keep_tensor:
            return data.with_values(data.values)
        if not schema.columns or data.columns in (None, schema.columns):
            return data
        indices = find_column_indices(schema.columns, data.columns)
        return data.with_values(as_steps(as_matrix(data.values)[:, indices]), schema.columns)
    if type(data) is not np.ndarray:
        if is_frame(data):
            sequence, order = (name if name in list(data.columns) else None for name in schema[1:])
            return Sequences.from_frame(data, schema.columns, sequence=sequence, order=order)
        if is_gpu_tensor(data):
            single = Sequences(data, data.shape[:1])._replace_fields(is_batch=False)
            return as_sequences(single, keep_tensor=keep_tensor)
    values = as_steps(data)
    single, lengths = object.__new__(Sequences), _get_lengths(len(values))  # Skips validation.
    single.__dict__.update(values=make_read_only(values), lengths=lengths, is_batch=False)
    if values is not data:
        single._set_labels(data)
    return single


def wrap_padded_rows(rows: Array | Tensor, offsets: Integers, lengths: Integers) -> Sequences:
    """Sequences at ascending `offsets` in `rows`, unvalidated. Recursions skip the other rows."""
    batch = object.__new__(Sequences)
    fields = (
        {"tensor": rows, "device": str(rows.device)} if is_gpu_tensor(rows) else {"values": rows}
    )
    batch._set_fields(_offsets=offsets, lengths=lengths, **fields)
    return batch


@functools.lru_cache(maxsize=256)
def _get_lengths(step_count: int) -> Integers:
    """Return the `lengths` of a single sequence, cached to save an allocation in short calls."""
    return make_read_only(np.array([step_count]))


def _concatenate_values(parts: list[Array]) -> Array:
    if len({part.shape[1:] for part in parts}) > 1:
        parts = [as_matrix(part) for part in parts]
        expected = parts[0].shape[1]
        for index, part in enumerate(parts):
            if (count := part.shape[1]) != expected:
                raise ValueError(
                    f"sequence {index} has {count} columns, but sequence 0 has {expected}"
                )
    # Without dtype=object, NumPy would convert numbers to strings to concatenate the two.
    is_mixed = len({part.dtype.kind == "U" for part in parts}) > 1
    return np.concatenate(parts, dtype=object if is_mixed else None)


def _concatenate_batches(items: list[Observations]) -> Sequences:
    """Concatenate items of which some are `Sequences`. Input rows are numbered consecutively."""
    schema = next(item.schema for item in items if isinstance(item, Sequences))
    parts = [as_sequences(item, schema) for item in items]
    if len({part.labels is None for part in parts}) > 1:
        raise ValueError("only some of the sequences have labels: label all of them, or none")
    if len({part.times is None for part in parts}) > 1:
        raise ValueError(
            "only some of the sequences have times: give times to all of them, or none"
        )
    batch = concatenate_sequences(parts)._replace_fields(locate=None)
    if all(part.rows is None for part in parts):
        return batch
    sizes = np.array([part.shape[0] for part in parts])
    rows = [np.arange(part.shape[0]) if part.rows is None else part.rows for part in parts]
    return batch._replace_fields(rows=np.concatenate(rows) + (sizes.cumsum() - sizes).repeat(sizes))


def concatenate_sequences(parts: list[Sequences]) -> Sequences:
    """Concatenate parts of one dataset, with their covariates, times, labels and keys.

    Errors name a step's sequence.
    """

    def concatenate_field(name: str) -> Array | None:
        arrays = [getattr(part, name) for part in parts]
        return None if any(array is None for array in arrays) else np.concatenate(arrays)

    def format_row(row: int) -> str:
        return batch.format_sequence(int(np.searchsorted(batch.last_indices, row)))

    values = _concatenate_values([part.values for part in parts])
    batch = Sequences(values, np.concatenate([part.lengths for part in parts]))
    batch._set_fields(
        schema=parts[0].schema, keys=concatenate_field("keys"), times=concatenate_field("times")
    )
    batch._set_fields(covariates=concatenate_covariates([part.covariates for part in parts]))
    batch._set_fields(source=parts[0].source.drop_parts())
    labels = concatenate_field("labels")
    # The labels of an unlabeled part are NaN, which `as_steps` converts to None among strings.
    labels = None if labels is None else as_steps(labels)
    return batch._replace_fields(labels=labels, locate=format_row)


def labelled(data: Observations, labels: Observations) -> Sequences:
    """Attach known states to data. Inference and training then allow only consistent paths.

    Args:
        data: One sequence or several, with T steps in total.
        labels: One entry per step: a state name, a set of state names, or None or NaN if the state
            is unknown. Alternatively, a boolean array of shape (T, N) of the allowed states.

    Returns:
        The data as `Sequences`, with `labels` set.

    Raises:
        ValueError: `labels` does not have one entry per step.
    """
    sequences = as_sequences(data, keep_tensor=True)
    return sequences._replace_fields(labels=sequences.align_steps(labels, "labels").values)
