"""`markovia explain`."""

import math
import re
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

import markovia as mk

from ...formats.destination import get_format_suffix, write_output
from ..console import print_json, print_sections
from ..options import CovariatesPath, JsonFlag, ModelPath, OutputPath, ReadOptions

if TYPE_CHECKING:
    from ...formats.column_types import ColumnType

MAX_STEPS = 200
MISSING = "?"
TABLE_TITLES = {
    "forward": "Forward: alpha = P(the observations so far, and this state)",
    "backward": "Backward: beta = P(the later observations, given this state)",
    "viterbi": "Viterbi: the probability of the best path to this state",
    "posterior": "Posterior: gamma = alpha * beta / P(observations)",
}


def _reject_options(_: object, tokens: list[str]) -> None:
    """An observation may start with a hyphen, as -1,2 does, so unknown options arrive here."""
    for token in tokens:
        if re.fullmatch(r"--?[a-z]\S*", token):
            raise ValueError(f"unknown option {token}")


def run_explain(
    model_path: ModelPath,
    observations: Annotated[
        list[str], Parameter(allow_leading_hyphen=True, validator=_reject_options)
    ],
    /,
    *,
    covariates_path: CovariatesPath = None,
    output: OutputPath | None = None,
    as_json: JsonFlag = False,
    read_options: ReadOptions = ReadOptions(),
) -> None:
    """Print the forward, backward, Viterbi and posterior tables, and one Baum-Welch step.

    Args:
        observations: A short sequence, such as 3 1 3.
            '?' is a missing step, and commas separate columns.
        covariates_path: A table with the model's covariates at each step.
        output: Also draw the trellis, in this image file.
    """
    from ...models.summary import Summary, Table, escape_name, format_log_probability
    from .. import covariates, inputs, learning

    model = inputs.load_hmm(model_path)
    values = _parse_observations(model, " ".join(observations).split())
    loaded = covariates.load_covariates(model, covariates_path, read_options)
    x = covariates.attach_covariates(values, loaded.sequences) if loaded else values
    log_likelihood, (log_scores, pointers) = model.log_likelihood(x), model.trellis(x)
    log_tables = {"forward": model.forward(x), "backward": model.backward(x), "viterbi": log_scores}
    path = model.viterbi(x) if log_likelihood > -math.inf else None
    # With covariates or durations, the M-step is not the textbook's ratio of counts.
    is_textbook = path and not (model.variant or model.designs)
    update = learning.run_learning_step(model, x) if is_textbook else None
    if output:
        from ... import plots

        image_format = get_format_suffix(output)[1:] or "png"
        size = plots.get_trellis_size(model, len(values))
        image = plots.render_figure(lambda ax: plots.trellis(model, x, ax=ax), image_format, size)
        write_output([image], output)
    if as_json:
        document: dict[str, object] = {"log_likelihood": log_likelihood}
        document |= {f"log_{name}": table for name, table in log_tables.items()}
        document |= {"pointers": pointers, "path": path and path.states}
        document |= {"gamma": model.smooth(x)} if path else {}
        return print_json(document | (learning.serialize_learning_step(update) if update else {}))

    names = list(map(escape_name, model.states))
    cells = {
        name: [list(map(format_log_probability, row)) for row in table]
        for name, table in log_tables.items()
    }
    for step, state in zip(*(pointers >= 0).nonzero(), strict=True):
        cells["viterbi"][step][state] += f" from {names[pointers[step, state]]}"
    lines = [f"P(observations) = {format_log_probability(log_likelihood)}"]
    if path:
        cells["posterior"] = [[f"{p:.6f}" for p in row] for row in model.smooth(x)]
        path_names = " ".join(map(escape_name, path.states))
        probability = format_log_probability(path.log_probability)
        lines.append(f"Best path: {path_names}, with probability {probability}")
    labels = [MISSING if value is None else escape_name(value) for value in values]
    tables = []
    for name, table_cells in cells.items():
        rows = [[str(step + 1), labels[step], *row] for step, row in enumerate(table_cells)]
        tables.append(Table(TABLE_TITLES[name], ["t", "observation", *names], rows))
    sections = learning.summarize_learning_step(model, update) if update else []
    print_sections(Summary(lines, tables), *sections)


def _parse_observations(model: mk.HMM, steps: list[str]) -> list[object]:
    """Convert each step to a value, or to a list of values if there are several columns."""
    from ...formats.column_types import get_column_types

    types = get_column_types(model.emission)
    match steps, types:
        case [token], [tuple() as symbols] if token not in map(str, symbols):
            steps = token.split(",") if "," in token else list(token)  # 3,1,3 or ACGT.
    if len(steps) > MAX_STEPS:
        raise ValueError(f"explain accepts up to {MAX_STEPS} steps, got {len(steps)}; use decode")
    if len(types) == 1:
        return [_parse_value(step, types[0]) for step in steps]
    rows: list[object] = []
    for step in steps:
        tokens = [MISSING] * len(types) if step == MISSING else step.split(",")
        if len(tokens) != len(types):
            raise ValueError(f"each step needs {len(types)} comma-separated values, got {step!r}")
        rows.append(list(map(_parse_value, tokens, types, strict=True)))
    return rows


def _parse_value(token: str, column_type: ColumnType) -> object:
    """Return an invalid token unchanged, because the model's error message locates it."""
    if isinstance(column_type, tuple):
        return {MISSING: None, **{str(symbol): symbol for symbol in column_type}}.get(token, token)
    try:
        return None if token == MISSING else float(token)
    except ValueError:
        return token
