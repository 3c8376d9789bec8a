"""Argument types and option groups that several commands share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter, Token

MAX_RANGE_LENGTH = 1000


def _parse_integer(_: object, tokens: Sequence[Token]) -> int:
    """Unlike the default converter, reject 2.5 and do not round it."""
    return int(tokens[0].value)


def _parse_range(_: object, tokens: Sequence[Token]) -> int | range:
    text = tokens[0].value
    if text.isdecimal():
        return int(text)
    first, _, last = text.partition("..")
    if first.isdecimal() and last.isdecimal() and 0 <= int(last) - int(first) < MAX_RANGE_LENGTH:
        return range(int(first), int(last) + 1)
    raise ValueError(f"expected an integer such as 3 or a range such as 2..6, got {text!r}")


def _parse_separator(_: object, tokens: Sequence[Token]) -> str:
    if not (text := tokens[0].value):
        raise ValueError("expected a character, tab or space")
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)


# A path stays a string, because `Path` would normalize a URL or "./-". Cyclopts converts to the
# first member of a union, and completes file names only if some member is `Path`.
if TYPE_CHECKING:
    PathString = str
else:
    PathString = Annotated[str | Path, Parameter(metavar="PATH")]

type Integer = Annotated[int, Parameter(converter=_parse_integer)]
type IntegerOrRange = Annotated[int | range, Parameter(converter=_parse_range, metavar="N|M..N")]
type ModelPath = Annotated[PathString, Parameter(help="A model file.")]
type DataPath = Annotated[
    PathString,
    Parameter(
        help="A table, FASTA or text file; a Parquet directory; - for standard input; "
        "or example:nile."
    ),
]
type OutputPath = Annotated[PathString, Parameter(alias="-o")]
type CovariatesPath = Annotated[PathString | None, Parameter("--covariates")]
type JsonFlag = Annotated[bool, Parameter("--json", help="Print the result as JSON.")]
type Encoding = Annotated[
    str | None, Parameter(help="The text encoding, such as cp1252. By default, Unicode.")
]
type NearNames = Annotated[
    Literal["same", "apart"] | None,
    Parameter(help="Whether names that differ only in case are the same name."),
]
type ExactStates = Annotated[
    tuple[str, ...] | None,
    Parameter(
        metavar="STATE", help="An absorbing state, such as death, whose rows have its exact time."
    ),
]
type Horizon = Annotated[
    float | None,
    Parameter(help="Show the transition matrix over this many steps, or over this time."),
]
type Device = Annotated[
    str | None, Parameter(metavar="NAME", help="cpu (the default), cuda, or a GPU such as cuda:1.")
]
type Scheduler = Annotated[
    str | None,
    Parameter(metavar="ADDRESS", help="A Dask scheduler, to process a Parquet directory."),
]


@Parameter(name="*", group="Reading the data")
@dataclass(frozen=True)
class ReadOptions:
    """How to read observations from a file."""

    columns: Annotated[tuple[str, ...] | None, Parameter(("--column", "-c"))] = None
    """A column of observations. Repeat the option for more."""
    sequence: str | None = None
    """The column that identifies each row's sequence."""
    order: str | None = None
    """The column of numbers or dates that sorts the rows."""
    labels: str | None = None
    """A column of known states, blank where unknown."""
    coordinates: Annotated[tuple[str, str] | None, Parameter(metavar="X Y")] = None
    """Two columns of positions, from which step_length and turning_angle are computed."""
    degrees: Annotated[bool | None, Parameter(negative="--projected")] = None
    """The coordinates are longitude and latitude. By default, their names or range must tell."""
    format: Literal["table", "excel", "parquet", "fasta", "letters", "words"] | None = None
    """By default, from the suffix or the model. In letters and words, each line is a sequence."""
    wide: Annotated[bool | None, Parameter(negative="--no-wide")] = None
    """Each row of the table is a sequence, with a column for each step."""
    header: Annotated[Integer | None, Parameter(metavar="LINE")] = None
    """The line of the column names, or 0 if there is none. By default, detected."""
    na: Literal["missing", "symbol"] | None = None
    """What NA, N/A, NaN and null are in a column of symbols."""
    blank_rows: Literal["missing", "skip"] | None = None
    """How to treat empty rows in a one-column file."""
    near_names: NearNames = None
    separator: Annotated[str | None, Parameter(converter=_parse_separator)] = None
    """Between cells or words: a character, tab or space. By default, detected."""
    decimal: Literal[".", ","] | None = None
    """The decimal separator, where numbers are ambiguous."""
    date_format: str | None = None
    """A format such as %d/%m/%Y, or number, where dates are ambiguous."""
    encoding: Encoding = None
    sheet: str | None = None
    """The sheet of a workbook."""
