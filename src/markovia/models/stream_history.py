"""The last steps of a stream, which the lags of later steps read."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..backends.interface import LikelihoodSource
from ..backends.observations import OffsetObservations
from ..backends.selection import get_backend
from ..core.arrays import Array, Floats
from ..data.sequences import Sequences, concatenate_sequences
from .covariates import count_covariate_lags, list_step_designs, prepare_covariate_data
from .interface import HiddenModel
from .labels import build_state_mask


class BoundBlock(NamedTuple):
    """A block of T steps, conditioned on the steps before it."""

    source: LikelihoodSource
    features: Floats  #: The design rows of the transitions; shape (T, 0) if those are constant.
    last_steps: Sequences | None  #: What the history holds once the block is accepted.


class StreamHistory:
    """`last_steps` has up to `length` steps, with the covariates `names` that every step needs."""

    def __init__(self, model: HiddenModel) -> None:
        self.model, self.designs = model, list_step_designs(model)
        self.length = max(model.emission.lag_count, count_covariate_lags(model))
        self.names = sorted({name for design in self.designs for name in design.variables})
        self.last_steps: Sequences | None = None

    def bind_block(self, data: Sequences, first_step: int) -> BoundBlock:
        """Validate `data`, whose first step has the index `first_step` in the stream."""
        model, step_count = self.model, len(data.values)
        features = np.empty((step_count, 0))
        if not (self.length or self.names):
            return BoundBlock(model.bind_observations(data), features, None)
        joined = data = prepare_covariate_data(model, data).select_covariates(self.names)
        if self.last_steps is not None:
            joined = concatenate_sequences([self.last_steps, data])
            lengths = np.array(joined.shape[:1])
            joined = joined._replace_fields(lengths=lengths, keys=None, labels=None)
        offset = len(joined.values) - step_count
        if first_step:
            joined = joined._replace_fields(locate=partial(_format_step, first_step - offset))
        source = model.bind_observations(joined)
        if offset:
            observations = OffsetObservations(source.observations, offset)
            mask = build_state_mask(data, model.vocabulary)
            source = LikelihoodSource(source.density, observations, mask)
        if effects := model.transition_model.effects.get("transitions"):
            required = np.arange(len(joined.values)) >= offset + (not first_step)
            features = np.nan_to_num(effects.design.build_matrix(joined, required)[offset:])
        lengths = np.minimum(joined.lengths, self.length)
        last_steps = (
            joined.select_ranges(joined.lengths - lengths, lengths) if self.length else None
        )
        return BoundBlock(source, features, last_steps)

    def export_steps(self) -> tuple[Array | None, list[Array]]:
        """The observations, and each covariate. None stands for NaN."""
        if (steps := self.last_steps) is None:
            return None, []
        arrays = steps.values, *(steps.covariates[name] for name in self.names)
        values, *covariates = (np.where(each == each, each, np.array(None)) for each in arrays)
        return values, covariates

    def restore_steps(self, values: Any, covariates: Sequence[Any], step_count: int) -> None:
        """Validate and set the result of `export_steps`, for a stream of `step_count` steps."""
        length, names = (0, []) if values is None else (len(values), self.names)
        if length != (expected := min(step_count, self.length)):
            raise ValueError(f"the history has {length} observations, but must have {expected}")
        if len(covariates) != len(names):
            raise ValueError(f"the history has {len(covariates)} covariates, not {len(names)}")
        if values is not None:
            data = Sequences(values, [length], dict(zip(names, covariates, strict=True)))
            self.last_steps = data = data.with_values(data.values, self.model.schema.columns)
            get_backend().compute_scores(self.model.bind_observations(data))
            for design in self.designs:
                design.build_matrix(data, ignore_lags=True)


def _format_step(first_step: int, row: int) -> str:
    return f"step {first_step + row} of the stream"
