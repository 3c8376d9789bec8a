"""Feeding a `Stream` or an online learner from a table, as its lines arrive."""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import markovia as mk

from ..core.arrays import Array, Floats
from ..data.frames import ColumnSchema
from ..data.sequences import Sequences, as_sequences, concatenate_sequences
from ..formats.cells import describe_reading, iterate_tables, merge_lines, read_table
from ..formats.column_types import get_column_types, get_covariate_types, get_symbols
from ..formats.header import Expectation
from ..formats.source import InputFile
from ..formats.steps import parse_observations
from ..formats.table import RawTable
from ..models.hmm import HMM
from ..models.stream import Stream
from .console import print_notice
from .options import ReadOptions

_BLOCK_LENGTH = 1000


def _update_stream(stream: Stream, batch: Sequences) -> Floats:
    """An error names the line of the first step of `batch`, where the stream only counts steps."""
    try:
        return stream.update(batch.with_values(batch.values))  # With no column names.
    except ValueError as error:
        if (location := batch.format_location(0)) in str(error):
            raise
        raise ValueError(f"{location}: {error}") from None


def filter_lines(stream: Stream, source: InputFile, options: ReadOptions) -> Iterator[Floats]:
    """Update `stream` with each batch of available lines, and yield the filtered probabilities."""
    for result in process_lines(stream.model, source, options, partial(_update_stream, stream)):
        yield stream.update([]) if result is None else result


def process_lines[R](
    model: HMM, source: InputFile, options: ReadOptions, process: Callable[[Sequences], R]
) -> Iterator[R | None]:
    """Yield the result of `process` for each batch of available lines, or None if it is empty."""
    columns = options.columns or model.columns
    schema, column_types = ColumnSchema(columns), get_column_types(model.emission)
    covariates = get_covariate_types(model)
    expected = Expectation((*(columns or ()), *covariates), get_symbols(column_types))

    def process_rows(table: RawTable) -> Iterator[R]:
        """Bisect a batch that fails, so that all rows before the invalid one have results."""
        try:
            batch = parse_observations(table, schema, column_types, None, covariates)
            if not batch.schema.order:
                result = process(batch.select_covariates(covariates))
        except ValueError:
            if not (middle := len(table.frame) // 2):
                raise
            yield from process_rows(table.select_rows(slice(middle)))
            yield from process_rows(table.select_rows(slice(middle, None)))
            return
        if batch.schema.order:
            raise ValueError(
                f"{table.format_location(0)} starts rows that are newest first by "
                f"{batch.schema.order!r}, but they are taken as they arrive: use decode --order"
            )
        yield result

    if source.wide:
        raise ValueError("--wide does not apply to lines that are taken as they arrive")
    if (source.format or source.get_suffix_format()) in ("excel", "parquet"):
        tables: Iterable[RawTable] = [read_table(source, *source.read_contents(), *expected)]
    else:
        tables = iterate_tables(source, source.iterate_lines(), expected)
    row_count, skipped, noun = 0, dict[str, Array](), "line"
    for table in tables:
        noun = table.row_noun
        yield from process_rows(table) if len(table.frame) else [None]
        row_count, skipped = row_count + len(table.frame), merge_lines(skipped, table.skipped_lines)
    print_notice(describe_reading(source, row_count, skipped, noun))


class BlockFeeder:
    """Gives a learner blocks of a fixed length, so that its result does not depend on the batches.

    Attributes:
        learner: It has also learned the incomplete last block, which is redone as that grows.
    """

    def __init__(self, learner: mk.OnlineEM) -> None:
        self.learner = self._block_learner = learner
        self._pending: list[Sequences] = []

    def add_batch(self, batch: Sequences) -> None:
        """An error changes nothing."""
        rows = concatenate_sequences([*self._pending, batch]).values
        offset, learner = len(rows) - len(batch.values), copy.copy(self._block_learner)

        def format_row(first_row: int, row: int) -> str:
            return batch.format_location(max(first_row + row - offset, 0))

        for start in range(0, len(rows) + 1, _BLOCK_LENGTH):
            block_learner, block = copy.copy(learner), rows[start : start + _BLOCK_LENGTH]
            if len(block):
                learner.update(
                    as_sequences(block)._replace_fields(locate=partial(format_row, start))
                )
        self.learner, self._block_learner = learner, block_learner
        self._pending = [as_sequences(block)] if len(block) else []
