"""Structural constraints: which start and transition probabilities may be nonzero."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array
from ..core.validation import (
    validate_choice,
    validate_integer,
    validate_non_negative_array,
    validate_shape,
)
from .validation import MatrixLike


class Masks(NamedTuple):
    """Boolean arrays of shape (N,) and (N, N), true where a probability may be nonzero."""

    start: Array
    transitions: Array


@dataclass(frozen=True)
class Topology:
    """The allowed initial states and transitions. Create one with a class method.

    Attributes:
        build_masks: Maps the state count N to boolean masks of shape (N,) and (N, N).
    """

    build_masks: Callable[[int], Masks]

    @classmethod
    def left_to_right(cls, reach: int = 1) -> Topology:
        """Start in state 0, and allow transitions from state i to states i through i + `reach`.

        Args:
            reach: The upper bandwidth of the transition matrix.
        """
        reach = validate_integer(reach, "reach", 1)
        return cls(partial(_build_band_masks, 0, reach, starts_at_zero=True))

    @classmethod
    def banded(cls, reach: int = 1) -> Topology:
        """Start in any state, and allow transitions from i to i - `reach` through i + `reach`.

        Args:
            reach: The lower and upper bandwidth of the transition matrix.
        """
        return cls(partial(_build_band_masks, -validate_integer(reach, "reach", 1), reach))

    @classmethod
    def cyclic(cls, reach: int = 1, *, stay: bool = True) -> Topology:
        """Start in any state, and allow transitions from i to i through i + `reach`, modulo N.

        Args:
            reach: The maximum number of states by which a transition advances.
            stay: Whether to allow self-transitions.
        """
        reach = validate_integer(reach, "reach", 1)
        return cls(partial(_build_band_masks, int(not stay), reach, is_cyclic=True))

    @classmethod
    def of(cls, transitions: MatrixLike, start: ArrayLike | None = None) -> Topology:
        """Create a topology for exactly N states from masks, in which nonzero means allowed.

        Args:
            transitions: Shape (N, N), dense or sparse.
            start: Shape (N,). By default every initial state is allowed.

        Raises:
            ValueError: If `start`, or a row of `transitions`, has no nonzero entry.
        """
        dense: Any = transitions.toarray() if hasattr(transitions, "toarray") else transitions
        mask = validate_non_negative_array(dense, "topology", 2) > 0
        validate_shape(mask.shape, (len(mask), len(mask)), "topology", "its rows")
        start = np.ones(len(mask)) if start is None else start
        start_mask = validate_non_negative_array(start, "start", 1) > 0
        validate_shape(start_mask.shape, (len(mask),), "start", "the topology")
        for row in np.flatnonzero(~mask.any(axis=1))[:1]:
            raise ValueError(f"row {row} of the topology allows no transition")
        if not start_mask.any():
            raise ValueError("start is all zeros, so the topology allows no initial state")
        return cls(partial(_validate_masks, Masks(start_mask, mask)))


def _build_band_masks(
    lower: int, upper: int, size: int, *, is_cyclic: bool = False, starts_at_zero: bool = False
) -> Masks:
    """Allow the transitions from i to j with `lower` <= j - i <= `upper`."""
    offsets = np.arange(size) - np.arange(size)[:, None] - lower
    if is_cyclic:
        offsets %= size
    start_mask = np.arange(size) < (1 if starts_at_zero else size)
    return Masks(start_mask, (offsets >= 0) & (offsets <= upper - lower))


def _validate_masks(masks: Masks, size: int) -> Masks:
    validate_shape(masks.transitions.shape, (size, size), "topology", "the number of states")
    return masks


NAMED_TOPOLOGIES = {
    "full": Topology(lambda size: Masks(np.ones(size, bool), np.ones((size, size), bool))),
    "left-to-right": Topology.left_to_right(),
    "banded": Topology.banded(),
    "cyclic": Topology.cyclic(),
}


def as_masks(topology: Topology | str | MatrixLike, state_count: int) -> Masks:
    """The masks of a `Topology`, of a key of `NAMED_TOPOLOGIES`, or of an (N, N) matrix."""
    if isinstance(topology, str):
        topology = NAMED_TOPOLOGIES[validate_choice(topology, "topology", *NAMED_TOPOLOGIES)]
    elif not isinstance(topology, Topology):
        topology = Topology.of(topology)
    return topology.build_masks(state_count)
