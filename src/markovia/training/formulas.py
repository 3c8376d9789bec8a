"""The formulas of a fit: which columns they read, and their designs."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import format_argument, format_parameter, prefix_errors
from ..data.formulas import Design, parse_formula
from ..data.frames import ColumnSchema, is_frame
from ..data.sequences import Sequences
from ..emissions.recipe import Recipe
from ..models.hmm import HMM
from ..transitions.effects import Effects
from ..transitions.logistic import PREFIXES, get_required_rows
from ..transitions.visits import get_interval_starts
from .dataset import Dataset, TrainingData, as_dataset


def prepare_dataset(
    data: TrainingData,
    weights: ArrayLike | None,
    schema: ColumnSchema,
    formulas: Iterable[str],
    device: str | None = None,
) -> Dataset:
    """`as_dataset`, with the covariates that `formulas` read.

    By default, a frame's observations are its other columns or, if it has none, those that the
    formulas read only as lags.
    """
    parsed = list(map(parse_formula, formulas))
    if not (names := list(dict.fromkeys(name for each in parsed for name in each.variables))):
        return as_dataset(data, weights, schema, device).with_covariates(())
    if device not in (None, "cpu"):
        argument = format_argument("device", device)
        raise ValueError(f"{argument} is given, but a model with covariates trains on the CPU")
    is_default = (
        data.has_default_columns if isinstance(data, Sequences) else not isinstance(data, Dataset)
    )
    if is_default and is_frame(data) and not schema.columns:
        unlagged = {name for each in parsed for name in each.unlagged_variables}
        others = [column for column in data.columns if str(column) not in unlagged]
        columns = [column for column in others if str(column) not in names] or others
        schema = schema._replace(columns=tuple(columns))
    lag_count = max(each.lag_count for each in parsed)
    return as_dataset(data, weights, schema, "cpu").with_covariates(names, lag_count)


def prepare_model_dataset(
    data: TrainingData, weights: ArrayLike | None, model: HMM, device: str | None = None
) -> Dataset:
    """`prepare_dataset`, for the columns and formulas of `model`."""
    formulas = [design.formula for design in model.designs]
    data = model.read_sequences(data) if model.variant and is_frame(data) else data
    device = select_device(device, model.variant)
    return prepare_dataset(data, weights, model.schema, formulas, device)


def select_device(device: str | None, variant: str | None) -> str | None:
    """The device of a fit, for a model with this `HMM.variant`."""
    if variant and device not in (None, "cpu"):
        argument = format_argument("device", device)
        raise ValueError(f"{argument} is given, but a model with {variant} trains on the CPU")
    return "cpu" if variant else device


def fit_designs(
    formulas: Mapping[str, str], dataset: Dataset, initial: HMM | None
) -> dict[str, Design]:
    """By parameter name, the design of each formula that has terms and that `initial` lacks."""
    designs = {}
    for name, formula in formulas.items():
        argument = format_parameter(f"{PREFIXES[name]}_formula")
        if initial and (effects := initial.transition_model.effects.get(name)):
            if parse_formula(effects.design.formula).terms != parse_formula(formula).terms:
                raise ValueError(
                    f"{argument} is {formula!r}, but initial has {effects.design.formula!r}"
                )
            continue
        if (response := parse_formula(formula).response) is not None:
            raise ValueError(f"{argument} takes no response: remove {response!r} before the ~")
        sample = (
            dataset.get_start_sample() if name == "start" else dataset.get_representative_sample()
        )
        required = get_required_rows(sample, name)
        if sample.times is not None:
            if name == "start":
                raise ValueError(f"{argument} does not apply to a model with continuous time")
            required = get_interval_starts(sample)
        with prefix_errors(f"in {argument}, "):
            designs[name] = Design.fit(formula, sample, required)
            designs[name].build_matrix(sample, required)
    return {name: design for name, design in designs.items() if len(design.names) > 1}


def validate_formulas(recipe: Recipe, sample: Sequences) -> None:
    """Fit the designs of `recipe`, so that an error names the argument of their formulas."""
    if recipe.formulas:
        with prefix_errors(f"in {format_parameter('formula')}, "):
            recipe.create_emission(sample, 1)


def add_effects(model: HMM, designs: Mapping[str, Design]) -> HMM:
    """An equivalent model with slopes of 0 on each of `designs`."""
    arguments = {}
    for name, design in designs.items():
        shape = (model.n_states,) * (1 if name == "start" else 2) + (len(design.names) - 1,)
        arguments[f"{PREFIXES[name]}_effects"] = Effects(design, np.zeros(shape))
    return model.changed(**arguments) if arguments else model
