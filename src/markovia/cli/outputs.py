"""Writing models, files and Parquet directories."""

from typing import Literal

from ..core.serialization import Serializable, format_document
from ..data.frames import ColumnSchema
from ..formats.destination import write_output
from .console import print_json, print_notice, show_progress
from .inputs import open_partitions
from .options import ReadOptions


def save_model(model: Serializable, output: str | None) -> None:
    if output:
        write_output([format_document(model)], output)
        print_notice(f"Saved {output}")


def save_application(model: Serializable, output: str, as_json: bool) -> None:
    """Save a tagger or recognizer. The file is the command's only result."""
    write_output([format_document(model)], output)
    print_notice(f"Saved {output}: {repr(model)[1:-1]}")
    if as_json:
        print_json({"model": output})


def write_partitions(
    method: Literal["score", "decode"],
    model: object,
    data_path: str,
    options: ReadOptions,
    scheduler: str | None,
    output: str | None,
) -> None:
    """Run a method of `Partitions`, which writes its results to the new directory `output`."""
    if output is None:
        raise ValueError(f"the Parquet directory {data_path} requires --output, a new directory")
    if output.lower().endswith((".bed", ".gz")):
        raise ValueError(f"--output {output} would be a Parquet directory, not a BED or gzip file")
    schema = getattr(model, "schema", ColumnSchema())
    with open_partitions(data_path, options, scheduler, schema) as data, show_progress("Writing"):
        getattr(data, method)(model, output)
    print_notice(f"Saved {output}")
