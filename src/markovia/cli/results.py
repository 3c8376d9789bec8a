"""The command's tables of results. `models.columns` has the columns that `Partitions` shares."""

from collections.abc import Iterable

import numpy as np

import markovia as mk

from ..core.arrays import Array, Floats, Integers, as_matrix
from ..data.frames import get_default_names
from ..formats.observations import LoadedData
from ..models import columns as shared
from ..models.columns import Columns
from ..models.forecast import Forecast
from ..models.segments import Grouping, Segments


def build_step_columns(
    grouping: Grouping, loaded: LoadedData, path: mk.Path, posteriors: Floats, is_typed: bool
) -> Columns:
    """The input's columns, then the results, which get a prefix if any name collides.

    If `is_typed`, input columns that were read as text are converted to numbers where possible.
    """
    import polars as pl

    from ..data.frame_writer import add_prefix

    states = pl.Series(list(grouping.vocabulary.symbols), strict=False).gather(
        grouping.map_path(path.indices)
    )
    posteriors = grouping.sum_columns(posteriors)
    results = shared.build_state_columns(grouping.vocabulary, states, posteriors)
    sequences, table = loaded.sequences, loaded.table
    if table is None:
        index_columns = shared.build_index_columns(sequences, "sequence", None)
        return {**index_columns, "symbol": sequences.values, **results}
    columns = _get_input_columns(loaded, table.frame.columns, is_typed)
    return columns | add_prefix(results, list(columns))


def _get_input_columns(loaded: LoadedData, names: Iterable[str], is_typed: bool) -> Columns:
    from ..formats.columns import infer_column_type

    table, is_inferred = loaded.table, is_typed and loaded.format != "parquet"
    assert table is not None
    return {
        name: infer_column_type(table, name) if is_inferred else table.frame[name] for name in names
    }


def build_filter_columns(stream: mk.Stream, probabilities: Floats) -> Columns:
    """One row for each step of the stream's latest update, which returned `probabilities`."""
    steps = np.arange(stream.steps - len(probabilities), stream.steps)
    states = stream.model.decode_states(probabilities.argmax(axis=1))
    state_columns = shared.build_state_columns(stream.model.vocabulary, states, probabilities)
    return {"step": steps, **state_columns, "surprise": stream.surprise}


def build_segment_columns(segments: Segments, loaded: LoadedData) -> Columns:
    """One row for each segment. `from` and `to` are its bounds in the order column, if any."""
    names = "sequence", "state", "start", "end"
    columns: Columns = {name: getattr(segments, name) for name in names}
    sequences = loaded.sequences
    if loaded.table and sequences.schema.order:
        order_column = loaded.table.frame[sequences.schema.order]
        for name, steps in zip(("from", "to"), segments.find_boundary_steps(), strict=True):
            rows = steps if sequences.rows is None else sequences.rows[steps]
            columns[name] = order_column.gather(rows).to_numpy()
    return columns | {"confidence": segments.confidence}


def parse_genomic_positions(loaded: LoadedData) -> Integers:
    """Return the order column's value at each step of a table, as a BED coordinate."""
    sequences, schema = loaded.sequences, loaded.sequences.schema
    if loaded.table and schema.sequence and schema.order:
        values = loaded.read_times(schema.order)
        if values.dtype.kind in "iuf" and (values == values.round().clip(0, 2**53)).all():
            return values.astype(np.int64)[... if sequences.rows is None else sequences.rows]
    raise ValueError(
        "BED requires genomic coordinates: FASTA input, or a table with --sequence for the "
        "chromosome and --order for a column of non-negative integer positions"
    )


def build_bed_columns(segments: Segments, positions: Integers | None) -> Columns:
    """One row for each segment, with the confidence as a BED score from 0 to 1000.

    If there are `positions`, each step is a bin that starts at its position. The bin width is the
    greatest common divisor of the distances within sequences, so irregular positions have width 1.
    """
    columns: Columns = dict(zip(segments._fields, segments, strict=True))
    if positions is not None:
        first_steps, last_steps = segments.find_boundary_steps()
        distances = np.delete(np.diff(positions, prepend=0), first_steps[segments.start == 0])
        width = np.gcd.reduce(distances) or 1
        columns |= {"start": positions[first_steps], "end": positions[last_steps] + width}
    return columns | {"confidence": np.rint(1000 * segments.confidence).astype(int)}


def build_forecast_columns(forecast: Forecast, sequences: mk.Sequences, level: float) -> Columns:
    """One row for each future step of each sequence, which the first column identifies."""
    columns = forecast.build_columns(level)
    if sequences.is_batch:
        del columns[next(iter(columns))]
    keys = np.repeat(shared.get_sequence_keys(sequences), forecast.states.shape[-2])
    native = {
        name: each.to_native() if hasattr(each, "to_native") else each
        for name, each in columns.items()
    }
    return {"sequence": keys, "ahead": native.pop("ahead", None)} | shared.rename_collisions(
        native, ["sequence"]
    )


def build_sample_columns(model: object, states_or_times: Array, data: mk.Sequences) -> Columns:
    """One row for each simulated step.

    Args:
        model: The HMM or chain that was sampled.
        states_or_times: An HMM's hidden states, or a continuous-time chain's jump times.
        data: An HMM's observations, or a chain's states.
    """
    columns: Columns = {}
    if len(data) > 1:
        name = str(getattr(model, "sequence", None) or "sequence")
        columns[name] = np.repeat(np.arange(len(data)), data.lengths)
    if isinstance(model, mk.HMM):
        names = _get_observation_names(model)
        columns.update(zip(names, as_matrix(data.values).T, strict=True))
        return columns | {"true_state" if "state" in names else "state": states_or_times}
    if isinstance(model, mk.ContinuousChain):
        columns["time"] = states_or_times
    return columns | {"state": data.values}


def add_covariate_columns(
    columns: Columns, loaded: LoadedData, rows: Integers, is_typed: bool
) -> Columns:
    """Put the keys, the order and the covariates of `rows` of the table before sampled `columns`.

    If the table has several sequences, their keys replace the first of `columns`.
    """
    data, table = loaded.sequences, loaded.table
    assert table is not None
    names = [*filter(None, [data.schema.order]), *map(table.find_column, data.covariates)]
    if len(data) > 1:
        names, columns = [data.schema.sequence, *names], dict(list(columns.items())[1:])
    inputs = _get_input_columns(loaded, names, is_typed)
    results = {f"true_{name}" if name in inputs else name: columns[name] for name in columns}
    return {name: column.gather(rows) for name, column in inputs.items()} | results


def _get_observation_names(model: mk.HMM) -> list[str]:
    if model.columns:
        return list(map(str, model.columns))
    return get_default_names(model.emission.n_columns)
