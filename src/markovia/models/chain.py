"""The observable Markov chain in discrete time."""

import math
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..backends.selection import get_backend
from ..backends.symbols import SymbolObservations
from ..chains import classes, passage
from ..core.arrays import Floats, Integers, Seed
from ..core.domains import Domain
from ..core.validation import create_rng, validate_integer
from ..data.sequences import Observations, labelled
from ..inference.paths import compute_path_log_probability
from ..inference.sampling import create_uniform_source
from ..transitions.component import HomogeneousTransitions
from ..transitions.validation import Matrix, MatrixLike, validate_table
from .chain_forecast import (
    create_chain_forecast,
    find_last_states,
    propagate_rows,
    validate_horizon,
)
from .forecast import Forecast
from .labels import build_state_mask
from .observable import ObservableChain
from .parameter_tables import build_parameter_columns, list_transition_arrays
from .results import Sample
from .summary import Summary, format_chain_tables

# Costs of `distribution`, in multiplications.
_STEP_OVERHEAD = 3000
_MAX_COST = 2e10


class MarkovChain(ObservableChain):
    """An immutable Markov chain in discrete time, with N observed states.

    Args:
        transitions: Shape (N, N), dense or a SciPy sparse array. Each row sums to 1.
        start: Shape (N,): the distribution of the first state. The default is uniform.
        states: N distinct names, each text or a number. The default is 0 to N - 1.
        columns: The name of a data frame's column of states, alone or in a list.
        sequence: The name of the column that identifies each row's sequence.
        order: The name of the column that sorts the rows of a sequence.
        file_format: How the command reads a file for this model, if its suffix does not say:
            "letters", "words", "fasta" or "wide".
        separator: What separates the words of such a file. The default is whitespace.

    Attributes:
        transition_model: The component that holds the probabilities.
        end: Always None, because the sequence length is not modeled.
    """

    transition_model: HomogeneousTransitions
    file_format: str | None
    separator: str | None
    end = None

    def __init__(
        self,
        transitions: MatrixLike,
        *,
        start: ArrayLike | None = None,
        states: Iterable[Hashable] | None = None,
        columns: Iterable[Hashable] | None = None,
        sequence: Hashable = None,
        order: Hashable = None,
        file_format: str | None = None,
        separator: str | None = None,
    ) -> None:
        self._set_file_format(file_format, separator)
        self._set_schema(columns, sequence, order)
        super().__init__(validate_table(start, transitions, None), states)
        self._set_fields(transition_model=HomogeneousTransitions(self.table))

    @property
    def transitions(self) -> Matrix:
        """Shape (N, N): P(next state j given state i). Sparse if the argument was."""
        return self.transition_model.matrix

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor arguments that recreate this chain."""
        names = "start", "transitions", "states", "file_format", "separator"
        return {name: getattr(self, name) for name in names} | self.schema._asdict()

    @property
    def parameters(self) -> dict[str, Floats]:
        """The arrays "start" and "transitions". A sparse matrix is given as its stored entries."""
        return self.transition_model.parameters

    @property
    def domains(self) -> dict[str, Domain]:
        """The domain of each of `parameters`."""
        return self.transition_model.domains

    def log_likelihood(self, x: Observations) -> float | Floats:
        """Compute the log probability of a path. Missing steps are marginalized.

        Args:
            x: One sequence of state names, a data frame, or S sequences as `Sequences`.

        Returns:
            A float, or shape (S,).
        """
        data = self.read_sequences(x)
        path = SymbolObservations(data, self.vocabulary, "state").compute_codes()
        if path.max() < self.n_states:
            return data.unwrap_single(compute_path_log_probability(self.table, path, data))
        mask = build_state_mask(labelled(data, data), self.vocabulary)
        source = create_uniform_source(data, self.n_states, mask)
        return data.unwrap_single(get_backend().run_forward(self.table, source))

    def forecast(self, x: Observations, steps: int = 1) -> Forecast:
        """Predict the states that follow each sequence.

        Args:
            x: The states so far, as for `log_likelihood`.
            steps: The horizon H.

        Returns:
            A forecast whose `states` has shape (H, N), or (S, H, N).
        """
        data = self.read_sequences(x)
        steps = validate_horizon(self, data, steps)
        rows, last_steps = find_last_states(self, data)
        for index in np.flatnonzero(gaps := data.last_indices - last_steps).tolist():
            rows[index] = self.distribution(int(gaps[index]), rows[index])
        return create_chain_forecast(self, data, propagate_rows(rows, self.transitions, steps))

    def sample(self, length: int | Iterable[int], *, seed: Seed = None) -> Sample:
        """Simulate the chain.

        Args:
            length: The length of one sequence, or of each of several.
            seed: An integer or a NumPy generator.

        Returns:
            The state names, as both `states` and `observations`.
        """
        paths = self.transition_model.sample_paths(length, create_rng(seed))
        names = self.decode_states(paths.values)
        return Sample(names, paths.with_values(names) if isinstance(length, Iterable) else names)

    def distribution(self, steps: int, start: Hashable | ArrayLike = None) -> Floats:
        """Compute the state distribution after a number of transitions.

        Args:
            steps: The number of transitions.
            start: A state name, or a distribution of shape (N,). The default is the chain's.

        Returns:
            Shape (N,).
        """
        table, probabilities = self.table, self._resolve_start(start)
        steps = validate_integer(steps, "steps", 0)
        iteration_cost = steps * (table.weights.size + _STEP_OVERHEAD)
        if iteration_cost > self.n_states**3 / 4 * steps.bit_length():  # Squaring is cheaper.
            return probabilities @ self.transition_matrix(steps)
        if iteration_cost > _MAX_COST:
            raise ValueError(f"steps is {steps:,}, which is too many for {self.n_states:,} states")
        matrix = table.weights if table.pattern is None else classes.build_sparse_matrix(table)
        for _ in range(steps):
            probabilities = probabilities @ matrix
        return np.asarray(probabilities / probabilities.sum())

    def transition_matrix(self, steps: int) -> Floats:
        """Compute `transitions` to the power `steps`, as a dense array of shape (N, N)."""
        passage.validate_table_size(self.n_states, self.n_states)
        return passage.compute_matrix_power(self.table.matrix, validate_integer(steps, "steps", 0))

    def expected_stays(self) -> Floats:
        """Compute each state's mean sojourn time in steps, with shape (N,); inf if it absorbs."""
        return self.transition_model.compute_expected_stays()

    def periods(self) -> Integers:
        """Compute each state's period, with shape (N,); 0 if the chain cannot return to it."""
        labels = classes.classify_states(self.table).labels
        return classes.compute_periods(self.table, labels)[labels]

    def period(self) -> int:
        """Compute the least common multiple of the closed classes' periods; 1 if aperiodic."""
        labels, closed = classes.classify_states(self.table)
        return math.lcm(*np.unique(classes.compute_periods(self.table, labels)[closed]).tolist())

    def entropy_rate(self) -> float:
        """Compute the entropy of the next state under `stationary_distribution`, in nats."""
        sources, _, probabilities = classes.get_nonzero_edges(self.table)
        flows = self.stationary_distribution()[sources] * probabilities
        return float(0.0 - np.sum(flows * np.log(probabilities)))  # Negation could give -0.0.

    def summary(self) -> Summary:
        """Return tables of the start probabilities, mean sojourn times and transitions."""
        tables = format_chain_tables(self.transition_model, self.states)
        return Summary(
            [f"Markov chain with {self.n_states:,} state(s)"],
            tables,
            lambda: build_parameter_columns(
                list_transition_arrays(self.transition_model, self.states)
            ),
        )
