"""The log messages at chunk boundaries."""

from dataclasses import dataclass

import numpy as np

from ...core.arrays import Array, Floats, Integers
from ..numerics import MIXING_TOLERANCE
from .kernels.boundaries import fill_message_distances


@dataclass
class BoundaryMessages:
    """A row for each boundary. Row 0 is the message at the start, or the end, of a sequence."""

    assumed: Floats  #: What the chunk after the boundary ran with.
    computed: Floats  #: What the chunk before the boundary produced.
    tolerance: float = MIXING_TOLERANCE

    @classmethod
    def create_uniform(
        cls, first_row: Floats, boundary_count: int, state_count: int
    ) -> BoundaryMessages:
        assumed = np.repeat(first_row, boundary_count + 1, axis=0)
        assumed[1:, :state_count] = 0.0
        return cls(assumed, assumed.copy())

    def create_input_view(self) -> BoundaryMessages:
        """The assumed messages alone, for the direction that a pass does not compute."""
        return BoundaryMessages(self.assumed, self.assumed)

    def reset_assumed(self, first_row: Floats, state_count: int) -> None:
        """Restore the assumed messages of `create_uniform`."""
        self.assumed[:1], self.assumed[1:, :state_count] = first_row, 0.0

    def assume_computed(self) -> None:
        self.assumed[1:] = self.computed[1:]

    def find_mismatches(self, boundaries: Integers | slice) -> Array:
        distances = compute_message_distances(self.assumed[boundaries], self.computed[boundaries])
        return distances > self.tolerance

    def has_mismatch(self) -> bool:
        return any(self.find_mismatches(slice(1, None)).tolist())


def compute_message_distances(first: Floats, second: Floats) -> Floats:
    """The maximum difference in each row: absolute for small logarithms, relative for large."""
    distances = np.empty(len(first))
    fill_message_distances(np.ascontiguousarray(first), np.ascontiguousarray(second), distances)
    return distances
