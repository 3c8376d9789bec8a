"""The result types of a model's methods, for T steps, S sequences and N states."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ..core.arrays import Array, Floats, Integers
from ..data.sequences import Sequences
from ..data.tensors import copy_to_device, copy_to_host, is_tensor
from ..data.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Path:
    """A state for every step.

    Attributes:
        indices: Shape (T,): each step's state, from 0 to N - 1.
        log_probability: log P(O, Q): a float or, for several sequences, shape (S,).
    """

    indices: Integers
    log_probability: float | Floats
    _vocabulary: Vocabulary = field(repr=False)

    @cached_property
    def states(self) -> Array:
        """Shape (T,): each step's state name."""
        if not is_tensor(self.indices):
            return self._vocabulary.decode_codes(self.indices)
        names = self._vocabulary.decode_codes(copy_to_host(self.indices))
        states: Array = copy_to_device(names, self.indices)
        return states

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        return f"Path(states={self.states!r}, log_probability={self.log_probability!r})"


class Trellis(NamedTuple):
    """The tables of the Viterbi algorithm.

    Attributes:
        log_scores: Shape (T, N): the maximum of log P(o_1..t, q_1..t) over paths with q_t = j.
        pointers: Shape (T, N): the previous state index on that path, or -1 if there is none.
    """

    log_scores: Floats
    pointers: Integers


class Sample[Values = Array | Sequences](NamedTuple):
    """Simulated states and observations.

    Attributes:
        states: Shape (T,): state names. Those of several sequences are concatenated.
        observations: Shape (T,) or (T, D) for one sequence, and `Sequences` for several.
    """

    states: Array
    observations: Values
