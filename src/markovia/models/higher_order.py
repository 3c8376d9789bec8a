"""The observable Markov chain of any order."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..backends.routines.sampling import sample_context_chain
from ..backends.symbols import SymbolObservations
from ..chains.passage import validate_table_size
from ..core.arrays import Floats, Integers, Seed, compute_group_ranks, log
from ..core.labels import Axis, ParameterLabels
from ..core.validation import create_rng, validate_distributions, validate_indices
from ..data.sequences import Observations, Sequences
from ..transitions.validation import validate_lengths
from .base import Model
from .chain_forecast import (
    create_chain_forecast,
    validate_horizon,
)
from .forecast import Forecast
from .parameter_tables import build_parameter_columns
from .results import Sample
from .summary import Summary, format_matrix, format_probability


def _validate_order(order: int, state_count: int) -> None:
    """Check that a context and its next state fit in an int64 key."""
    if (state_count + 1) ** min(order + 1, 64) >= 2**63:
        raise ValueError(f"order is {order}, which gives {state_count:,} states too many contexts")


def compute_context_keys(path: Integers, lengths: Integers, size: int, order: int) -> Integers:
    """Encode each step's context in base `size` + 1, with digit 0 for steps before the start."""
    _validate_order(order, size)
    keys, steps = np.zeros(len(path), np.int64), compute_group_ranks(lengths)
    for lag in range(min(order, len(path) - 1), 0, -1):
        keys *= size + 1
        keys[lag:] += (path[:-lag] + 1) * (steps[lag:] >= lag)
    return keys


class HigherOrderChain(Model):
    """An immutable chain with N observed states, in which each depends on the previous `order`.

    Args:
        contexts: Shape (C, order). Each row holds the indices of consecutive states, oldest first,
            with -1 for steps before the start.
        probabilities: Shape (C, N): the distribution of the next state after each context. After
            a context that is not listed, it is uniform.
        states: N distinct names, each text or a number. The default is 0 to N - 1.
        columns: The name of a data frame's column of states, alone or in a list.
        sequence: The name of the column that identifies each row's sequence.
        order_column: The name of the column that sorts the rows of a sequence.
        file_format: How the command reads a file for this model, if its suffix does not say:
            "letters", "words", "fasta" or "wide".
        separator: What separates the words of such a file. The default is whitespace.

    Attributes:
        contexts: Shape (C, order).
        probabilities: Shape (C, N).
        order: The length of a context.
    """

    contexts: Integers
    probabilities: Floats
    order: int
    file_format: str | None
    separator: str | None

    def __init__(
        self,
        contexts: ArrayLike,
        probabilities: ArrayLike,
        *,
        states: Iterable[Hashable] | None = None,
        columns: Iterable[Hashable] | None = None,
        sequence: Hashable = None,
        order_column: Hashable = None,
        file_format: str | None = None,
        separator: str | None = None,
    ) -> None:
        self._set_file_format(file_format, separator)
        self._set_schema(columns, sequence, order_column)
        rows, array = validate_distributions(probabilities, "probabilities", 2), np.array(contexts)
        if array.ndim != 2 or len(array) != len(rows):
            raise ValueError(f"contexts must have shape ({len(rows)}, order), not {array.shape}")
        super().__init__(states, rows.shape[1])
        digits = array + 1 if array.size else array.astype(int)
        digits = validate_indices(digits, self.n_states + 1, "(contexts + 1)")
        self._set_fields(contexts=digits - 1, probabilities=rows, order=array.shape[1])
        _validate_order(self.order, self.n_states)
        if (np.diff(self._lookup_table[0]) == 0).any():
            raise ValueError("contexts must not contain duplicate rows")

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor arguments that recreate this chain."""
        names = (
            "contexts",
            "probabilities",
            "states",
            "columns",
            "sequence",
            "file_format",
            "separator",
        )
        return {name: getattr(self, name) for name in names} | {"order_column": self.schema.order}

    @cached_property
    def _lookup_table(self) -> tuple[Integers, Floats]:
        """The sorted context keys and their distributions. The last entry is for other contexts."""
        size = self.n_states
        keys = (self.contexts + 1) @ (size + 1) ** np.arange(self.order, dtype=np.int64)[::-1]
        rows = np.vstack([self.probabilities[np.argsort(keys)], np.full(size, 1 / size)])
        return np.append(np.sort(keys), np.iinfo(np.int64).max), rows

    def _find_context_rows(self, path: Integers, lengths: Integers) -> Integers:
        """The index in `_lookup_table` of each step's context."""
        return self._find_key_rows(compute_context_keys(path, lengths, self.n_states, self.order))

    def _find_key_rows(self, keys: Integers) -> Integers:
        sorted_keys = self._lookup_table[0]
        rows = np.searchsorted(sorted_keys, keys)
        return np.where(sorted_keys[rows] == keys, rows, len(sorted_keys) - 1)

    def _encode_path(self, data: Sequences) -> Integers:
        observations = SymbolObservations(data, self.vocabulary, "state")
        return observations.compute_complete_codes(": split the sequence there")

    def log_likelihood(self, x: Observations) -> float | Floats:
        """Compute the log probability of a path.

        Args:
            x: One sequence of state names, or S sequences as `Sequences`. No step may be missing.

        Returns:
            A float, or shape (S,).
        """
        data = self.read_sequences(x)
        path = self._encode_path(data)
        probabilities = self._lookup_table[1][self._find_context_rows(path, data.lengths), path]
        return data.unwrap_single(np.add.reduceat(log(probabilities), data.offsets))

    def following(self, history: Observations) -> Floats:
        """Return the distribution of the next state.

        Args:
            history: The state names so far, oldest first. No step may be missing.

        Returns:
            Shape (N,).
        """
        path = np.append(self._encode_path(self.read_sequences(history))[-self.order - 1 :], 0)
        rows = self._find_context_rows(path, np.array([len(path)]))
        return np.array(self._lookup_table[1][rows[-1]])

    def forecast(self, x: Observations, steps: int = 1) -> Forecast:
        """Predict the states that follow each sequence.

        Args:
            x: The states so far, as for `log_likelihood`.
            steps: The horizon H.

        Returns:
            A forecast whose `states` has shape (H, N), or (S, H, N).
        """
        from scipy.sparse import csr_array

        data, size = self.read_sequences(x), self.n_states
        steps, path = validate_horizon(self, data, steps), self._encode_path(data)
        key_count = (size + 1) ** self.order
        keys = compute_context_keys(path, data.lengths, size, self.order)[data.last_indices]
        keys = (keys * (size + 1) + path[data.last_indices] + 1) % key_count
        keys, starts = np.unique(keys, return_inverse=True)
        weights, states = np.eye(len(keys)), []  # From each last context, to each current one.
        for _ in range(steps):
            validate_table_size(weights.size, size)
            rows = self._lookup_table[1][self._find_key_rows(keys)]
            states.append((weights @ rows)[starts])
            sources, symbols = np.nonzero(rows)
            following = (keys[sources] * (size + 1) + symbols + 1) % key_count
            keys, targets = np.unique(following, return_inverse=True)
            weights = weights @ csr_array(
                (rows[sources, symbols], (sources, targets)), (len(rows), len(keys))
            )
        return create_chain_forecast(self, data, np.stack(states, axis=1))

    def sample(self, length: int | Iterable[int], *, seed: Seed = None) -> Sample:
        """Simulate the chain.

        Args:
            length: The length of one sequence, or of each of several.
            seed: An integer or a NumPy generator.

        Returns:
            The state names, as both `states` and `observations`.
        """
        lengths, (keys, rows) = validate_lengths(length), self._lookup_table
        path, key_count = np.empty(lengths.sum(), np.int32), (self.n_states + 1) ** self.order
        uniforms = create_rng(seed).random(len(path))
        sample_context_chain(keys, np.cumsum(rows, axis=1), key_count, lengths, uniforms, path)
        names = self.decode_states(path)
        return Sample(names, Sequences(names, lengths) if isinstance(length, Iterable) else names)

    def label_transitions(self) -> ParameterLabels:
        """Return the labels of `probabilities`, in which "^" marks a step before the start."""
        names = [*map(str, self.states), "^"]
        contexts = [" ".join(names[i] for i in row) for row in self.contexts.tolist()]
        return ParameterLabels(
            "probabilities", [Axis("state", contexts), Axis("to_state", self.states)]
        )

    def summary(self) -> Summary:
        """Return a table of `probabilities`, in which "^" marks a step before the start."""
        labels = self.label_transitions()
        title = "Next state, after each context"
        table = format_matrix(
            title, labels.axes[0].names, self.states, self.probabilities, format_probability
        )
        return Summary(
            [f"Chain of order {self.order} with {self.n_states:,} state(s)"],
            [table],
            lambda: build_parameter_columns([(labels, self.probabilities)]),
        )
