"""Scoring the blocks of a likelihood source, whose data stays on the device between passes."""

from dataclasses import dataclass

import numpy as np
import torch

from ..densities import Density, LinearDensity
from ..interface import Backend, LikelihoodSource
from .blocks import Block, plan_blocks
from .densities import Evaluation, Evaluator, Scores
from .device import get_buffer_size, upload_array
from .readers import read_block


def _count_data_columns(density: Density) -> int:
    """The float64 values that one observation occupies, in the forms that `density` derives."""
    if isinstance(density, LinearDensity):
        return (len(density.coefficients) + 2) * int(density.coefficients.shape[2])
    for name in "means", "rates":
        if hasattr(density, name):
            return 3 * int(getattr(density, name).shape[1])
    return sum(map(_count_data_columns, _list_parts(density))) or 3


def _count_score_columns(density: Density) -> int:
    """The widest score buffer, such as that of a mixture's components."""
    return max([density.state_count, *map(_count_score_columns, _list_parts(density))])


def _list_parts(density: Density) -> list[Density]:
    members = [*vars(density).values(), *getattr(density, "parts", ())]
    return [member for member in members if isinstance(member, Density)]


@dataclass
class Scorer:
    source: LikelihoodSource
    device: torch.device
    host: Backend

    def __post_init__(self) -> None:
        self._last: tuple[Block, Evaluation] | None = None
        self._buffer_size = get_buffer_size(self.device)
        sequences, density = self.source.sequences, self.source.density
        self._data_width = max(_count_data_columns(density), *sequences.shape[1:], 1)
        is_resident = self._data_width * sequences.shape[0] <= 4 * self._buffer_size
        self._cache = self.source.observations.cache if is_resident else None

    def plan_blocks(self, min_width: int = 0) -> list[list[Block]]:
        """The blocks whose buffers, of at least `min_width` columns, fit in memory."""
        width = max(_count_score_columns(self.source.density), self._data_width, min_width)
        key, cache = (self.device, self._buffer_size // width), self.source.observations.cache
        if key not in cache:
            cache[key] = plan_blocks(self.source.sequences, key[1], self.device)
        groups: list[list[Block]] = cache[key]
        return groups

    def evaluate_block(self, block: Block) -> Evaluation:
        if self._last is None or self._last[0] is not block:
            self._last = None  # Frees the previous block's scores first.
            cache = {} if self._cache is None else self._cache
            if block not in cache:
                cache[block] = read_block(self.source.observations, block.rows, self.device)
            evaluation = Evaluator(self.device, self.host).evaluate_density(
                self.source.density, cache[block]
            )
            self._last = (
                block,
                evaluation._replace(scores=self._apply_mask(block, evaluation.scores)),
            )
        return self._last[1]

    def _apply_mask(self, block: Block, scores: Scores) -> Scores:
        if (mask := self.source.mask) is None:
            return scores
        rows, states = (
            upload_array(each[block.rows], self.device) for each in (mask.rows, mask.states)
        )
        is_allowed = upload_array(mask.table > 0, self.device)[rows]
        is_allowed |= states[:, None] == torch.arange(is_allowed.shape[1], device=self.device)
        return Scores(scores.to_dense().where(is_allowed, -np.inf))
