"""Formatting of models and results as tables, for a terminal or a notebook."""

import shutil
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsFloat

import numpy as np

from ..core.arrays import Floats
from ..data.frames import NO_SOURCE, FrameSource

if TYPE_CHECKING:  # SciPy and Numba are slow to import, and formatting needs neither.
    from scipy.sparse import csc_array, csr_array

    from ..emissions.base import Emission
    from ..transitions.component import HomogeneousTransitions
    from .interface import HiddenModel

MAX_ROW_COUNT = MAX_COLUMN_COUNT = 100
_DEFAULT_WIDTH = 120  # Characters, if the output is not a terminal.


class Table(NamedTuple):
    """A table of formatted cells.

    Attributes:
        title: The caption.
        header: The name of each column.
        rows: The cells of each row, of which the first is the row's name.
    """

    title: str
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True, repr=False)
class Summary:
    """A report that prints as text, and displays as HTML in a notebook.

    Attributes:
        lines: The text above the tables.
        tables: The tables, in display order.
    """

    lines: list[str]
    tables: list[Table]
    _build_columns: Callable[[], Mapping[Hashable, object]] = field(default=dict, compare=False)
    _source: FrameSource = field(default=NO_SOURCE, compare=False)

    def to_frame(self) -> Any:
        """Return the unrounded numbers as a data frame, in the library of the data.

        A model has a row for each entry of each parameter, with the columns `parameter`, `state`,
        `to_state`, `column`, `term` and `estimate`. Without a data frame to follow, the library is
        pandas if it is installed, and otherwise Polars.
        """
        from ..data.frame_writer import build_frame

        return build_frame(self._build_columns(), self._source)

    def __repr__(self) -> str:
        blocks = ["\n".join(self.lines)] if self.lines else []
        return "\n\n".join([*blocks, *map(_render_text_table, self.tables)])

    def _repr_html_(self) -> str:
        blocks = [f"<p>{'<br>'.join(map(escape, self.lines))}</p>"] if self.lines else []
        return "\n".join([*blocks, *map(_render_html_table, self.tables)])


class SummaryMixin:
    """Makes a result display as its `summary`."""

    def summary(self) -> Summary:
        """Return tables that display in a terminal and in a notebook."""
        raise NotImplementedError

    def to_frame(self) -> Any:
        """Return the numbers of `summary` as a data frame, as `Summary.to_frame` describes."""
        return self.summary().to_frame()

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _render_html_table(table: Table) -> str:
    def render_row(names: Iterable[str], values: Iterable[str] = ()) -> str:
        cells = [f"<th>{escape(name)}</th>" for name in names]
        cells += [f"<td>{escape(value)}</td>" for value in values]
        return f"<tr>{''.join(cells)}</tr>"

    head = f"<caption>{escape(table.title)}</caption><thead>{render_row(table.header)}</thead>"
    body = "".join(render_row(row[:1], row[1:]) for row in table.rows)
    return f"<table>{head}<tbody>{body}</tbody></table>"


def _render_text_table(table: Table) -> str:
    from rich.cells import cell_len

    rows, lines = [table.header, *table.rows], [table.title]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for index, columns in enumerate(_split_columns(widths)):
        lines += [""] * bool(index)
        for row in rows:
            cells = [" " * (widths[i] - cell_len(row[i])) + row[i] for i in columns]
            name = row[0] + " " * (widths[0] - cell_len(row[0]))
            lines.append("  ".join(["", name, *cells]).rstrip())
    return "\n".join(lines)


def _split_columns(widths: list[int]) -> list[list[int]]:
    """Group the columns after the first, so that each group fits the terminal beside the first."""
    available = shutil.get_terminal_size((_DEFAULT_WIDTH, 0)).columns - widths[0] - 2
    groups: list[list[int]] = [[]]
    for index in range(1, len(widths)):
        if groups[-1] and sum(widths[i] + 2 for i in (*groups[-1], index)) > available:
            groups.append([])
        groups[-1].append(index)
    return groups


def escape_name(name: object) -> str:
    """Convert `name` to text, with any control characters escaped."""
    return text if (text := str(name)).isprintable() else repr(text)


def format_number(value: SupportsFloat) -> str:
    """Format with five significant digits, but with all integer digits below 1e15."""
    return f"{value:,.1f}" if 1e4 <= abs(float(value)) < 1e15 else f"{value:.5g}"


def format_probability(value: float) -> str:
    """Format with four decimals, or in scientific notation between 1e-9 and 1e-3."""
    return f"{value:.1e}" if 1e-9 < value < 1e-3 else f"{value:.4f}"


def format_log_probability(value: SupportsFloat) -> str:
    """Format exp(`value`), even where it would underflow or overflow."""
    if abs(value := float(value)) < 690 or value == -np.inf:
        return f"{np.exp(value):.6g}"
    exponent, log_mantissa = divmod(value / np.log(10), 1)
    return f"{10**log_mantissa:.5f}e{exponent:+.0f}"


def format_matrix(
    title: str,
    row_names: Sequence[object],
    column_names: Sequence[object],
    values: Floats | csr_array[np.float64] | csc_array[np.float64],
    formatter: Callable[[float], str] = format_number,
) -> Table:
    """Format `values`, truncated to `MAX_ROW_COUNT` rows and `MAX_COLUMN_COUNT` columns."""
    block = values[:MAX_ROW_COUNT][:, :MAX_COLUMN_COUNT]
    block = block if isinstance(block, np.ndarray) else block.toarray()
    if block.shape != values.shape:
        title += " (first {} x {} of {:,} x {:,})".format(*block.shape, *values.shape)
    named_rows = zip(row_names, block, strict=False)
    rows = [[escape_name(name), *map(formatter, row)] for name, row in named_rows]
    return Table(title, ["", *map(escape_name, column_names[:MAX_COLUMN_COUNT])], rows)


def format_chain_tables(
    transitions: HomogeneousTransitions, states: Sequence[object], occupancy: Floats | None = None
) -> list[Table]:
    """A table with a row for each state, and the transition matrix."""
    table, durations = transitions.table, transitions.compute_expected_stays()
    optional = {"start": table.initial, "end": table.final, "occupancy": occupancy}
    columns = {name: values for name, values in optional.items() if values is not None}
    header, values = [*columns, "mean duration"], np.column_stack([*columns.values(), durations])
    overview = format_matrix("States", states, header, values, format_probability)
    for row, duration in zip(overview.rows, durations, strict=False):
        row[-1] = f"{duration:,.1f}" if duration < 1e9 else f"{duration:.1e}"
        row[-1] = format_number(duration) if transitions.has_rates else row[-1]
    title = f"{transitions.matrix_title}, from row to column"
    formatter = format_number if transitions.has_rates else format_probability
    tables = [overview, format_matrix(title, states, states, transitions.matrix, formatter)]
    if transitions.effects:
        count = 1 + ("transitions" in transitions.effects)
        tables[:count] = [
            each._replace(title=f"{each.title}, at the mean covariates") for each in tables[:count]
        ]
    return tables + list(format_coefficient_tables(transitions, states))


def tabulate_coefficients(
    transitions: HomogeneousTransitions, states: Sequence[object], name: str
) -> tuple[str, list[str], list[str], Floats]:
    """The title, row names, column names and values of the coefficients of parameter `name`.

    There is a row for each design column, and a column for each outcome that is not a reference.
    """
    coefficients = transitions.list_coefficients(name)
    indices = np.argwhere(transitions.slope_domains[name].free_outcomes)
    header = [" to ".join(str(states[i]) for i in index) for index in indices]
    title = "Log odds of the first state" if name == "start" else "Log odds of transitions"
    values = np.array(list(coefficients.values()))[:, *indices.T]
    if transitions.has_rates:
        return "Hazard ratios", list(coefficients)[1:], header, np.exp(values[1:])
    return title, list(coefficients), header, values


def format_coefficient_tables(
    transitions: HomogeneousTransitions, states: Sequence[object]
) -> Iterator[Table]:
    for name in transitions.effects:
        title, terms, header, values = tabulate_coefficients(transitions, states, name)
        for start in range(0, len(header), MAX_COLUMN_COUNT):
            columns = slice(start, start + MAX_COLUMN_COUNT)
            yield format_matrix(title, terms, header[columns], values[:, columns])


def summarize_model(
    model: HiddenModel,
    lines: Sequence[str] = (),
    occupancy: Floats | None = None,
    source: FrameSource = NO_SOURCE,
) -> Summary:
    """An HMM's parameters, below `lines`. `occupancy` is the fraction of steps in each state."""
    from .parameter_tables import build_parameter_columns, list_model_arrays

    states, emission = model.vocabulary.symbols, model.emission
    tables = format_chain_tables(model.transition_model, states, occupancy)
    if (durations := model.durations) is not None:
        tables.append(_format_durations(durations, states))
    for title, names, values, are_probabilities in emission.list_tables(model.schema.columns):
        formatter = format_probability if are_probabilities else format_number
        tables.append(format_matrix(title, states, names, values, formatter))
    timing = model.transition_model.timing
    title = f"{type(emission).__name__} HMM with {len(states):,} state(s)"
    title += f" and {timing}" if timing else ""
    return Summary(
        [title, *lines],
        tables,
        lambda: build_parameter_columns(list_model_arrays(model, occupancy)),
        source,
    )


def _format_durations(durations: Emission, states: Sequence[object]) -> Table:
    _, names, values, are_probabilities = next(durations.list_tables(None))
    if are_probabilities:
        title, stays = "Probability of each stay, in steps", range(1, len(names) + 1)
        return format_matrix(title, states, stays, values, format_probability)
    title = f"Stays: 1 step plus a {type(durations).__name__} draw"
    return format_matrix(title, states, names, values)
