"""The command's observation times, topologies and exact states."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

import markovia as mk

from ..core.arrays import Floats
from ..data.frames import FrameSource
from ..data.times import convert_times
from ..data.vocabulary import format_names
from ..formats.observations import LoadedData
from .console import print_notice
from .options import ReadOptions

_MAX_INTERVAL_DEVIATION = 0.15  # From the median, so that calendar months count as even.
_MIN_EVEN_FRACTION = 0.6  # Business days have more.


def order_by_time(options: ReadOptions, time: str | None) -> ReadOptions:
    """The column of `--time` also sorts the rows."""
    if time and options.order not in (None, time):
        raise ValueError(f"--time is {time}, which also sorts the rows, so omit --order")
    return replace(options, order=time or options.order)


def read_times(loaded: LoadedData, column: object) -> Floats:
    """The column as numbers, in the file's order. Dates and durations are in days."""
    if loaded.table is None:
        raise ValueError(f"--time requires a single table, but the format is {loaded.format}")
    times = loaded.read_times(column, is_exact=True)
    if times.dtype.kind in "mM":
        print_notice(f"The unit of {column!r} is the day.")
    return convert_times(times)


def add_times(loaded: LoadedData) -> LoadedData:
    """Give the sequences the times in their order column."""
    if loaded.table and not loaded.sequences.schema.order:
        raise ValueError("the model is in continuous time: name the column of times with --order")
    times = read_times(loaded, loaded.sequences.schema.order)
    return replace(loaded, sequences=loaded.sequences.with_times(times))


def drop_ambiguous_dates(loaded: LoadedData) -> mk.Sequences:
    """The sequences, without the values of their order column if those have two readings."""
    data = loaded.sequences
    if loaded.table and data.schema.order and data.source.parts:
        try:
            loaded.read_times(data.schema.order, is_exact=True)
        except ValueError as error:
            print_notice(f"The result has no dates, because {error}.")
            frame = data.source.parts[0].drop(data.schema.order)
            return data.with_source(FrameSource.from_parts([frame]))
    return data


def report_irregular_order(loaded: LoadedData) -> None:
    """Print a notice if the steps of the order column are far from evenly spaced."""
    data = loaded.sequences
    if not (loaded.table and data.schema.order):
        return
    times = convert_times(loaded.read_times(data.schema.order))
    intervals = np.diff(times if data.rows is None else times[data.rows])[~data.first_step_mask[1:]]
    median = np.median(intervals) if len(intervals) else 0.0
    is_even = np.abs(intervals - median) <= _MAX_INTERVAL_DEVIATION * median
    if is_even.sum() < _MIN_EVEN_FRACTION * len(intervals):
        print_notice(
            f"The intervals of {data.schema.order!r} vary from {intervals.min():.4g} to "
            f"{intervals.max():.4g}, but each row counts as one step. --time uses the intervals."
        )


def parse_mask(text: str, option: str) -> list[list[int]]:
    """Rows of 0 and 1, such as 110,011,101."""
    rows = text.split(",")
    if not set(text) <= set("01,") or {len(row) for row in rows} != {len(rows)}:
        raise ValueError(f"{option} must be a square mask such as 110,011,101, not {text!r}")
    return [list(map(int, row)) for row in rows]


def parse_topology(text: str, reach: int = 1) -> mk.Topology | list[list[int]] | str:
    """Return a topology or a mask. The library validates any other text."""
    if text in ("left-to-right", "banded", "cyclic"):
        topology: mk.Topology = getattr(mk.Topology, text.replace("-", "_"))(reach)
        return topology
    return parse_mask(text, "--topology") if set(text) <= set("01,") else text


def find_states(
    texts: Iterable[str], states: Sequence[Hashable], option: str = "--exact"
) -> list[Hashable]:
    """The states that `option` names."""
    by_text = {str(state): state for state in states}
    for text in texts:
        if text not in by_text:
            raise ValueError(
                f"{option} is {text!r}, but the states are {format_names(tuple(states))}"
            )
    return [by_text[text] for text in texts]
