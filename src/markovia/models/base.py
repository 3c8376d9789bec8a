"""The base class of all models."""

from collections.abc import Hashable, Iterable
from typing import Self

from ..backends.symbols import SymbolObservations
from ..core.arrays import Array, Integers
from ..core.serialization import Serializable
from ..core.validation import validate_choice, validate_names
from ..data.frames import ColumnSchema, as_names
from ..data.sequences import Observations, Sequences, as_sequences
from ..data.vocabulary import Vocabulary, format_names
from .summary import Summary

FILE_FORMATS = "letters", "words", "fasta", "wide"


class Model(Serializable):
    """An immutable model with N named states.

    Attributes:
        states: The state names, in index order.
        n_states: N.
        vocabulary: The mapping between state names and indices.
    """

    states: tuple[Hashable, ...]
    n_states: int
    vocabulary: Vocabulary
    schema = ColumnSchema()
    columns: tuple[Hashable, ...] | None = None
    sequence: Hashable = None

    def __init__(self, states: Iterable[Hashable] | None, state_count: int) -> None:
        names = validate_names(states, state_count, "states")
        self._set_fields(states=names, n_states=state_count, vocabulary=Vocabulary(names))

    def _set_schema(
        self,
        columns: Iterable[Hashable] | None,
        sequence: Hashable,
        order: Hashable,
        column_count: int | None = 1,
    ) -> None:
        """Validate the names of a data frame's columns. A `column_count` of None allows any."""
        if columns is not None:
            names = as_names(columns)
            columns = validate_names(names, column_count or len(names), "columns")
        for name, column in ("sequence", sequence), ("order", order):
            if not isinstance(column, tuple | None):  # A tuple names a MultiIndex column.
                validate_names([column], 1, name)
        schema = ColumnSchema(columns, sequence, order)
        self._set_fields(schema=schema, columns=columns, sequence=sequence)

    def with_schema(self, schema: ColumnSchema) -> Self:
        """Return a copy of a chain that reads the columns of `schema`."""
        copy = self._replace_fields()
        copy._set_schema(*schema)
        return copy

    def read_sequences(self, x: Observations) -> Sequences:
        """Convert the states `x` to `Sequences`. A frame is read by the model's column names."""
        names = getattr(x, "columns", None)
        has_one_column = names is not None and len(names) == 1  # Its name does not matter.
        return as_sequences(x, ColumnSchema() if has_one_column else self.schema)

    def _set_file_format(self, file_format: str | None, separator: str | None) -> None:
        if file_format is not None:
            validate_choice(file_format, "file_format", *FILE_FORMATS)
        if not (separator is None or (isinstance(separator, str) and separator)):
            raise ValueError(f"separator must be a non-empty string, not {separator!r}")
        self._set_fields(file_format=file_format, separator=separator)

    def get_state_index(self, state: Hashable) -> int:
        """Return the index of the name `state` in `states`.

        Raises:
            ValueError: If no state has that name.
        """
        if state is None or state not in self.vocabulary.codes:
            raise ValueError(f"{state!r} is not one of the states, {format_names(self.states)}")
        return self.vocabulary.codes[state]

    def encode_states(self, states: Observations, sequences: Sequences) -> Integers:
        """Convert a path of state names to indices.

        Args:
            states: A name for each of the T steps of `sequences`, flat or as `Sequences`.
            sequences: The data that the path belongs to.

        Returns:
            Shape (T,), in the order of `sequences.values`.
        """
        path = sequences.align_steps(states, "states")
        return SymbolObservations(path, self.vocabulary, "state").compute_complete_codes()

    def decode_states(self, indices: Integers) -> Array:
        """Return the names of the states at `indices`, in an array of the same shape."""
        return self.vocabulary.decode_codes(indices)

    def summary(self) -> Summary:
        """Return the parameters as tables that display in a terminal and in a notebook."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
