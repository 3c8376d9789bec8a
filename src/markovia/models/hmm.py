"""The hidden Markov model."""

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from ..backends.interface import LikelihoodSource, Recursion
from ..backends.selection import get_backend
from ..backends.statistics import SufficientStatistics
from ..backends.table import TransitionTable
from ..chains.classes import build_sparse_matrix
from ..chains.passage import validate_table_size
from ..chains.stationary import compute_stationary_distributions
from ..core.arrays import (
    Array,
    Floats,
    Integers,
    Seed,
    as_matrix,
    iterate_row_blocks,
    make_read_only,
)
from ..core.differences import complete_gradients
from ..core.domains import Domain
from ..core.validation import create_rng, validate_indices, validate_integer
from ..data.covariates import CovariateData
from ..data.formulas import Design
from ..data.sequences import Observations, Sequences, as_sequences
from ..emissions.base import Emission
from ..emissions.builtin import BuiltinEmission
from ..inference.decoding import compute_trellis
from ..inference.k_best import compute_k_best_paths
from ..inference.posteriors import compute_expected_log_joint, compute_pair_posteriors
from ..inference.sampling import sample_posterior_paths
from ..transitions.component import HomogeneousTransitions, Purpose
from ..transitions.durations import DurationTransitions
from ..transitions.effects import Effects
from ..transitions.expansion import NO_EXPANSION, Expansion, StateExpansion
from ..transitions.logistic import LogisticTransitions
from ..transitions.validation import Matrix, MatrixLike, to_user_matrix, validate_table
from .base import Model
from .chain import MarkovChain
from .columns import build_state_columns
from .covariates import prepare_covariate_data, read_covariates
from .durations import build_equivalent_chain, validate_durations
from .forecast import Forecast, exclude_states, set_rows_missing
from .labels import build_state_mask
from .prediction import create_forecast
from .residuals import compute_residuals
from .results import Path, Sample, Trellis
from .segments import Segments, StateGroups, create_segments, find_runs, resolve_groups
from .simulation import sample_with_covariates
from .stream import Stream
from .summary import Summary, summarize_model
from .trellis import (
    bind_trellis,
    compute_expanded_pairs,
    compute_log_joint,
    compute_log_messages,
    compute_posterior_path,
    get_emission_expansion,
    run_e_step,
    sum_path_scores,
)


class HMM(Model):
    """An immutable hidden Markov model with N states.

    Every inference method takes observations `x`: one sequence of shape (T,) or (T, D), a data
    frame, or S sequences as `Sequences`, with T steps in total. A result for each step is flat, in
    the row order of `x`. A result for each sequence has shape (S,), or is a float for one sequence
    that is not part of a batch. O denotes the observations and Q the states. Methods that need a
    path or a posterior raise `ImpossibleSequenceError` if a sequence has probability 0. For a
    tensor on a GPU, results for steps and sequences are tensors on that GPU.

    Args:
        start: Shape (N,): the distribution of the first state.
        transitions: Shape (N, N), dense or a SciPy sparse array: P(next state j given state i).
        emission: The distribution of an observation in each state, such as `Poisson([1, 5])`.
        end: Shape (N,): the probability that the sequence ends after each state. With it, each row
            of `transitions` plus its end probability sums to 1.
        durations: A `Poisson`, `NegativeBinomial` or `Categorical` with N states. A stay then lasts
            1 step plus a draw from it, and `transitions` gives the next state. Its diagonal must
            be 0, or 1 for an absorbing state.
        transition_effects: How covariates change `transitions`, which then holds at their mean.
        start_effects: The same for `start`, from the covariates of each sequence's first step.
        states: N distinct names, each text or a number. The default is 0 to N - 1.
        columns: The names of the D observation columns of a data frame.
        sequence: The name of the column that identifies each row's sequence.
        order: The name of the column that sorts the rows of a sequence.
        file_format: How the command reads a file for this model, if its suffix does not say:
            "letters", "words", "fasta" or "wide".
        separator: What separates the words of such a file. The default is whitespace.

    Attributes:
        transition_model: The component that holds `start`, `transitions` and `end`.
        emission: The emission component.
        covariate_names: The covariates that the model reads, which `x` must then have.
        variant: "explicit durations", "continuous time" or "a mean-switching emission"; None for
            a model whose emission and transitions depend on the current state alone.
        schema: `columns`, `sequence` and `order`, which are also attributes themselves.
    """

    transition_model: HomogeneousTransitions
    emission: Emission
    covariate_names: tuple[str, ...]
    variant: str | None
    order: Hashable
    file_format: str | None
    separator: str | None
    #: In variational training, the expected number of steps in the posterior of each parameter.
    posterior_counts: Mapping[str, Floats] | None = None

    def __init__(
        self,
        start: ArrayLike,
        transitions: MatrixLike,
        emission: Emission,
        *,
        end: ArrayLike | None = None,
        durations: Emission | None = None,
        transition_effects: Effects | None = None,
        start_effects: Effects | None = None,
        states: Iterable[Hashable] | None = None,
        columns: Iterable[Hashable] | None = None,
        sequence: Hashable = None,
        order: Hashable = None,
        file_format: str | None = None,
        separator: str | None = None,
    ) -> None:
        self._set_file_format(file_format, separator)
        table = validate_table(start, transitions, end)
        effects = {"start": start_effects, "transitions": transition_effects}
        component = HomogeneousTransitions(table)
        if present := {name: each for name, each in effects.items() if each is not None}:
            component = LogisticTransitions(table, present)
        if durations is not None:
            component = DurationTransitions(table, validate_durations(durations, component))
        self._set_components(component, emission, states, columns, sequence, order)

    def _set_components(
        self,
        component: HomogeneousTransitions,
        emission: Emission,
        states: Iterable[Hashable] | None,
        columns: Iterable[Hashable] | None,
        sequence: Hashable,
        order: Hashable,
    ) -> None:
        table = component.table
        if not isinstance(emission, Emission):
            expected = "a family with its parameters, such as Poisson([1, 5])"
            raise ValueError(f"emission must be {expected}, not {emission!r}")
        if emission.n_states != table.state_count:
            counts = f"{emission.n_states} states, but transitions has {table.state_count}"
            raise ValueError(f"the emission has {counts}")
        super().__init__(states, table.state_count)
        column_count = emission.n_columns if isinstance(emission, BuiltinEmission) else None
        self._set_schema(columns, sequence, order, column_count)
        variant = component.timing
        if get_emission_expansion(emission):
            if variant or "start" in component.effects:
                raise ValueError(
                    f"a mean-switching emission excludes {variant or 'covariates on the start'}"
                )
            variant = "a mean-switching emission"
        self._set_fields(transition_model=component, emission=emission, variant=variant)
        self._set_fields(order=order)
        variables = (name for design in self.designs for name in design.variables)
        self._set_fields(covariate_names=tuple(dict.fromkeys(variables)))
        for each in component.effects.values():
            for name in set(each.design.unlagged_variables) & set(map(str, self.columns or ())):
                raise ValueError(
                    f"{name!r} is an observation, so the state that emits it cannot depend on it: "
                    f"use lag({name}, 1), or select the observation columns"
                )

    # Parameters

    @property
    def table(self) -> TransitionTable:
        """`start`, `transitions` and `end`, in the form that backends take."""
        return self.transition_model.table

    @property
    def start(self) -> Floats:
        """Shape (N,): the distribution of the first state."""
        return make_read_only(self.table.initial)

    @property
    def transitions(self) -> Matrix:
        """Shape (N, N): P(next state j given state i). Sparse if the argument was."""
        return self.transition_model.matrix

    @property
    def end(self) -> Floats | None:
        """Shape (N,): P(the sequence ends given state i); None if its length is not modeled."""
        return None if self.table.final is None else make_read_only(self.table.final)

    @property
    def durations(self) -> Emission | None:
        """The distribution of each state's stay minus 1; None if the stays are geometric."""
        return getattr(self.transition_model, "durations", None)

    @property
    def transition_effects(self) -> Effects | None:
        """The slopes of the transitions on covariates, if they have any."""
        return self.transition_model.effects.get("transitions")

    @property
    def start_effects(self) -> Effects | None:
        """The slopes of the start on covariates, if it has any."""
        return self.transition_model.effects.get("start")

    @property
    def transition_coefficients(self) -> dict[str, Floats]:
        """By design column, shape (N, N): the log odds of each transition against staying.

        They are in the units of the covariates. Without `transition_effects`, there are none.
        """
        return self.transition_model.list_coefficients("transitions")

    @property
    def start_coefficients(self) -> dict[str, Floats]:
        """By design column, shape (N,): the log odds of each first state against the first one."""
        return self.transition_model.list_coefficients("start")

    @property
    def designs(self) -> list[Design]:
        """The fitted formulas of the start, the transitions and the emission."""
        return [
            *(each.design for each in self.transition_model.effects.values()),
            *self.emission.designs,
        ]

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor arguments that recreate this model."""
        names = (
            "start",
            "transitions",
            "states",
            "end",
            "durations",
            "emission",
            "transition_effects",
            "start_effects",
            *self.schema._fields,
            "file_format",
            "separator",
        )
        return {name: getattr(self, name) for name in names}

    @property
    def parameters(self) -> dict[str, Floats]:
        """The arrays that training estimates, by name. "transitions" includes `end`."""
        return self.transition_model.parameters | self.emission.parameters

    @property
    def domains(self) -> dict[str, Domain]:
        """The domain of each of `parameters`."""
        return self.transition_model.domains | dict(self.emission.domains)

    def replace_unchecked(self, parameters: Mapping[str, Floats]) -> HMM:
        """Return a copy with new values for all its `parameters`, without validating them."""
        values = dict(parameters)
        own_values = {name: values.pop(name) for name in self.transition_model.parameter_names}
        component = self.transition_model.replace_unchecked(**own_values)
        return self.replace_components(component, self.emission.replace_unchecked(**values))

    def replace_components(self, transitions: HomogeneousTransitions, emission: Emission) -> HMM:
        """Return a copy with the components `transitions` and `emission`, without validation."""
        return self._replace_fields(transition_model=transitions, emission=emission)

    def reordered(self, order: ArrayLike, states: Iterable[Hashable] | None = None) -> HMM:
        """Return an equivalent model with permuted states.

        Args:
            order: Shape (N,): for each new state, its index in this model.
            states: N new names. By default each state keeps its name.
        """
        rows = validate_indices(order, self.n_states, "order")
        if sorted(rows.tolist()) != list(range(self.n_states)):
            raise ValueError(f"order must be a permutation of 0 to {self.n_states - 1}, not {rows}")
        arguments: dict[str, Any] = {
            "states": [self.states[row] for row in rows] if states is None else states
        }
        for name, value in self.arguments.items():
            if isinstance(value, Emission | Effects):
                arguments[name] = value.select_states(rows)
            elif hasattr(value, "ndim"):
                arguments[name] = value[rows] if value.ndim == 1 else value[rows][:, rows]
        return self.changed(**arguments)

    def expected_stays(self) -> Floats:
        """Compute each state's mean sojourn time in steps, with shape (N,); inf if it absorbs."""
        return self.transition_model.compute_expected_stays()

    def compute_transitions(self, covariates: CovariateData | Sequences) -> Floats:
        """Compute the transition matrix at each of R rows of covariates.

        Args:
            covariates: Arrays or scalars by name, or a data frame. A lag reads its own row.

        Returns:
            Shape (R, N, N).
        """
        data, table = self._bind_covariate_rows(covariates, "transitions")
        return data.restore_row_order(
            np.exp(table.compute_step_log_matrices(np.arange(data.shape[0])))
        )

    def compute_starts(self, covariates: CovariateData | Sequences) -> Floats:
        """Compute the first state's distribution, of shape (R, N), at R rows of `covariates`."""
        data, table = self._bind_covariate_rows(covariates, "start")
        return data.restore_row_order(np.exp(table.compute_log_starts(np.arange(data.shape[0]))))

    def compute_occupancy(self, covariates: CovariateData | Sequences) -> Floats:
        """Compute the long-run fraction of steps in each state, if the covariates stayed constant.

        Args:
            covariates: R rows, as for `compute_transitions`.

        Returns:
            Shape (R, N): the stationary distribution of each row's transition matrix.
        """
        if self.end is not None:
            raise ValueError("a model with end probabilities has no long-run occupancy")
        if self.durations is not None:
            row_count = len(self.compute_starts(covariates))
            return np.tile(self.chain.stationary_distribution(), (row_count, 1))
        return compute_stationary_distributions(self.compute_transitions(covariates))

    def _bind_covariate_rows(
        self, covariates: CovariateData | Sequences, name: str
    ) -> tuple[Sequences, TransitionTable]:
        data, features = read_covariates(self, covariates), {}
        validate_table_size(data.shape[0], self.n_states**2)
        if effects := self.transition_model.effects.get(name):
            required = np.ones(data.shape[0], bool)
            features[name] = effects.design.build_matrix(data, required, ignore_lags=True)
        return data, self.transition_model.bind_features(features)

    @property
    def chain(self) -> MarkovChain:
        """The hidden chain, at the mean of any covariates. `end` adds an absorbing state, "end".

        With `durations`, it has geometric stays of the same means. So it has the same long-run
        occupancy and absorption probabilities, and the same mean passage times from a stay's start.
        """
        return self._chain

    @cached_property
    def _chain(self) -> MarkovChain:  # The underscore excludes it from copies and pickles.
        if self.durations is not None:
            return build_equivalent_chain(self.transition_model, self.states)
        if self.end is None:
            return MarkovChain(self.transitions, start=self.start, states=self.states)
        from scipy.sparse import block_array, coo_array

        upper_blocks = [build_sparse_matrix(self.table), coo_array(self.end[:, None])]
        matrix, name = block_array([upper_blocks, [None, coo_array([[1.0]])]]), "end"
        while name in self.states:
            name += "'"
        transitions = matrix if self.table.pattern else matrix.toarray()
        return MarkovChain(transitions, start=np.append(self.start, 0), states=[*self.states, name])

    def summary(self) -> Summary:
        """Return tables of the start, transition, end and emission parameters."""
        return summarize_model(self)

    # Inference

    def read_sequences(self, x: Observations) -> Sequences:
        """Convert the observations `x` to `Sequences`, by the model's column names."""
        return as_sequences(x, self.schema, keep_tensor=True)

    def bind_observations(self, x: Observations) -> LikelihoodSource:
        """Validate `x`, and pair it with the emission's density and the mask of any labels."""
        return self._bind_data(x)[1]

    def _bind_data(self, x: Observations) -> tuple[Sequences, LikelihoodSource]:
        data = self.read_sequences(x)
        if self.covariate_names or self.variant:
            data = prepare_covariate_data(self, data)
        observations = self.emission.validate_observations(data)
        mask = None if data.labels is None else build_state_mask(data, self.vocabulary)
        return data, LikelihoodSource(self.emission.density, observations, mask)

    def _build_inputs(
        self, x: Observations, purpose: Purpose = Purpose.POSTERIOR
    ) -> tuple[Sequences, TransitionTable, LikelihoodSource, Expansion]:
        """Validate `x`. Return it as `Sequences`, with the fields of its `TrellisInputs`."""
        data, source = self._bind_data(x)
        if not self.variant:  # Short calls would notice the cost of `bind_trellis`.
            return data, self.transition_model.build_table(data), source, NO_EXPANSION
        return data, *bind_trellis(self, source, purpose)

    @property
    def unobservable_mask(self) -> Array | None:
        """The mask of any states in which nothing is observed."""
        return None

    def require_markov(self, operation: str) -> None:
        """Raise a ValueError that names `operation`, unless the states are a chain in steps."""
        if self.variant:
            raise ValueError(f"{operation} does not apply to a model with {self.variant}")

    def log_likelihood(self, x: Observations) -> float | Floats:
        """Compute log P(O) for the observations `x`, by the forward algorithm.

        Returns:
            A float, or shape (S,); -inf for an impossible sequence.
        """
        data, table, source, _ = self._build_inputs(x)
        return data.unwrap_single(get_backend(data, allow_tensors=True).run_forward(table, source))

    def filter(self, x: Observations) -> Floats:
        """Compute the filtered state probabilities of the observations `x`.

        Returns:
            Shape (T, N): P(q_t given o_1..t). No row is conditioned on the sequence ending.
        """
        data, table, source, expansion = self._build_inputs(x, Purpose.POSTERIOR | Purpose.FILTER)
        backend = get_backend(data, allow_tensors=True)
        return data.restore_row_order(backend.run_filter(table, source, None, expansion.projection))

    def smooth(self, x: Observations) -> Floats:
        """Compute the posterior state probabilities of the observations `x`, by forward-backward.

        Returns:
            Shape (T, N): gamma, P(q_t given the whole sequence).
        """
        data, table, source, expansion = self._build_inputs(x)
        backend = get_backend(data, allow_tensors=True)
        posteriors, _ = backend.run_forward_backward(table, source, expansion.projection)
        return data.restore_row_order(posteriors)

    def forward(self, x: Observations) -> Floats:
        """Compute the log forward variables of the observations `x`.

        Returns:
            Shape (T, N): log alpha, log P(o_1..t, q_t).
        """
        return self._compute_log_messages(x, Recursion.FORWARD)

    def backward(self, x: Observations) -> Floats:
        """Compute the log backward variables of the observations `x`.

        Returns:
            Shape (T, N): log beta, log P(o_t+1..T given q_t), including any end probability. In
            a `variant` whose future also depends on the past, it is given o_1..t too.
        """
        return self._compute_log_messages(x, Recursion.BACKWARD)

    def _compute_log_messages(self, x: Observations, kind: Recursion) -> Floats:
        data, source = self._bind_data(x)
        inputs = bind_trellis(self, source, Purpose.POSTERIOR | Purpose.FILTER)
        return data.restore_row_order(compute_log_messages(inputs, kind))

    def pair_posteriors(self, x: Observations) -> Floats:
        """Compute the posterior probabilities of consecutive states for the observations `x`.

        Returns:
            Shape (T - S, N, N): xi, P(q_t = i, q_t+1 = j given the sequence), for each step but the
            last of each sequence in turn.
        """
        data, table, source, expansion = self._build_inputs(x)
        if isinstance(expansion, StateExpansion):
            return compute_expanded_pairs(table, source, expansion)
        return data.move_to_input_device(compute_pair_posteriors(table, source))

    def expected_transitions(self, x: Observations) -> Matrix:
        """Compute the expected transition counts of the observations `x`.

        Returns:
            Shape (N, N): xi summed over steps and sequences. Sparse if `transitions` is.
        """
        data, source = self._bind_data(x)
        counts = run_e_step(self, source).transitions
        return data.move_to_input_device(
            to_user_matrix(self.table, counts.edges.reshape(self.table.shape))
        )

    def expected_log_joint(self, x: Observations, candidate: HMM) -> float:
        """Compute Baum's Q function, which the M-step maximizes.

        Args:
            x: The observations.
            candidate: An HMM with the same states.

        Returns:
            The mean of the candidate's log P(O, Q) under this model's posterior, summed over
            sequences.
        """
        if not isinstance(candidate, HMM) or candidate.states != self.states:
            raise ValueError("candidate must be an HMM with the same states, in the same order")
        for model in self, candidate:
            model.require_markov("expected_log_joint")
        _, table, source, _ = self._build_inputs(x)
        _, candidate_table, candidate_source, _ = candidate._build_inputs(x)
        return compute_expected_log_joint(table, source, candidate_table, candidate_source)

    def compute_gradients(self, x: Observations) -> dict[str, Floats]:
        """Differentiate the log-likelihood of the observations `x`, by one forward-backward pass.

        Entries are independent: a distribution is not renormalized, and equal copies are not
        summed. A covariance matrix has the symmetric gradient, and a probability or rate of 0 has
        0. A custom family without `compute_gradients` takes several more passes for each entry.

        Returns:
            The partial derivatives for each of `parameters`, by name, summed over sequences.
        """
        data, source = self._bind_data(x)
        size = sum(values.size for values in self.emission.parameters.values())
        statistics = run_e_step(self, source, emission_size=size)

        def compute_total(parameters: Mapping[str, Floats]) -> float:
            inputs = self.replace_unchecked(parameters)._build_inputs(data)[1:3]
            return float(get_backend(data).run_forward(*inputs).sum())

        gradients = self.compute_analytic_gradients(statistics)
        return complete_gradients(gradients, compute_total, self.parameters, self.domains)

    def compute_analytic_gradients(self, statistics: SufficientStatistics) -> dict[str, Floats]:
        """Merge the gradients that the components derive from an E-step's `statistics`."""
        gradients = self.transition_model.compute_gradients(statistics.transitions)
        return gradients | self.emission.compute_gradients(statistics.emission)

    # Paths

    def viterbi(self, x: Observations) -> Path:
        """Find the most probable path for the observations `x`.

        Ties go to the lowest last state, then to the lowest state before it, and so on.

        Returns:
            The T states, and log P(O, Q) of each sequence.
        """
        data, table, source, expansion = self._build_inputs(x, Purpose.VITERBI)
        indices, totals = get_backend(data, allow_tensors=True).run_viterbi(table, source)
        indices = data.restore_row_order(expansion.collapse_path(indices))
        return Path(indices, data.unwrap_single(totals), self.vocabulary)

    def trellis(self, x: Observations) -> Trellis:
        """Compute Viterbi's log scores and backpointers for `x`, each of shape (T, N)."""
        data, table, source, expansion = self._build_inputs(x, Purpose.VITERBI)
        if expansion is not NO_EXPANSION:
            self.require_markov("trellis")
        return Trellis(*map(data.restore_row_order, compute_trellis(table, source)))

    def n_best(self, x: Observations, k: int) -> list[Path] | list[list[Path]]:
        """Find the most probable paths.

        Args:
            x: The observations.
            k: The maximum number of paths. Paths of probability 0 are omitted.

        Returns:
            A list of paths, most probable first or, for S sequences, S such lists.
        """
        data, table, source, expansion = self._build_inputs(x, Purpose.POSTERIOR | Purpose.VITERBI)
        validate_table_size(validate_integer(k, "k", 1, 1_000_000), len(data.values))
        _validate_trellis_size(data, expansion)
        results = [
            [(expansion.collapse_path(path), total) for path, total in paths]
            for paths in compute_k_best_paths(table, source, k)
        ]
        vocabulary = self.vocabulary
        if data.is_batch:
            return [[Path(*path, vocabulary) for path in paths] for paths in results]
        return [Path(data.restore_row_order(path), total, vocabulary) for path, total in results[0]]

    def posterior_path(self, x: Observations) -> Path:
        """Find the possible path that maximizes the expected number of correct states for `x`.

        Returns:
            The T states, and log P(O, Q) of each sequence.
        """
        source = self._bind_data(x)[1]
        return self._score_path(source, compute_posterior_path(source, bind_trellis(self, source)))

    def sample_paths(self, x: Observations, count: int = 1, *, seed: Seed = None) -> list[Path]:
        """Sample paths from the posterior P(Q given O).

        Args:
            x: The observations.
            count: The number of samples.
            seed: An integer or a NumPy generator.

        Returns:
            `count` paths, each with all T steps.
        """
        data, source = self._bind_data(x)
        validate_table_size(validate_integer(count, "count", 1), len(data.values))
        table, trellis_source, expansion = bind_trellis(self, source)
        _validate_trellis_size(data, expansion)
        paths = sample_posterior_paths(table, trellis_source, count, create_rng(seed))
        return [self._score_path(source, expansion.collapse_path(path)) for path in paths]

    def _score_path(self, source: LikelihoodSource, path: Integers) -> Path:
        data, totals = source.sequences, compute_log_joint(self, source, path)
        return Path(data.restore_row_order(path), data.unwrap_single(totals), self.vocabulary)

    def log_joint(self, x: Observations, states: Observations) -> float | Floats:
        """Compute log P(O, Q).

        Args:
            x: The observations O.
            states: The path Q: a state name for each of the T steps.

        Returns:
            A float, or shape (S,).
        """
        data, source = self._bind_data(x)
        return self._score_path(source, self.encode_states(states, data)).log_probability

    def log_conditional(self, x: Observations, states: Observations) -> float | Floats:
        """Compute log P(O given Q).

        Args:
            x: The observations O.
            states: The path Q: a state name for each of the T steps.

        Returns:
            A float, or shape (S,).
        """
        data, source = self._bind_data(x)
        return data.unwrap_single(sum_path_scores(self, source, self.encode_states(states, data)))

    def segments(
        self,
        x: Observations,
        path: Path | Observations | None = None,
        *,
        groups: StateGroups | None = None,
    ) -> Segments:
        """Split a path into runs of one state.

        Args:
            x: The observations.
            path: A `Path`, or a state name for each of the T steps. The default is Viterbi's.
            groups: By group name, the states that count as one; or a group name for each state.
                A state that is not listed keeps its name.

        Returns:
            The location, state and mean posterior probability of each run.
        """
        grouping = resolve_groups(self, groups)
        purpose = Purpose.POSTERIOR | Purpose.VITERBI if path is None else Purpose.POSTERIOR
        data, table, source, expansion = self._build_inputs(x, purpose)
        if path is None:
            indices = expansion.collapse_path(get_backend(data).run_viterbi(table, source)[0])
        elif isinstance(path, Path):
            indices = data.align_steps(path.indices, "path").values
            indices = validate_indices(indices, self.n_states, "path")
        else:
            indices = self.encode_states(path, data)
        runs = find_runs(indices, data, grouping)
        del indices  # For a genome, the path is most of the memory in use.
        return create_segments(data, table, source, runs, grouping, expansion.projection)

    def decode(self, x: Observations, *, groups: StateGroups | None = None) -> Any:
        """Label each row with its Viterbi state and its posterior probabilities.

        Args:
            x: The observations.
            groups: Groups of states to report in place of states, as for `segments`.

        Returns:
            A data frame with the rows, columns, index and library of `x`. It adds `state`, and
            `p_NAME` for each state. If `x` has such a name, they all get the prefix `decoded_`.
        """
        from ..data.frame_writer import set_columns

        data, grouping = as_sequences(self.read_sequences(x)), resolve_groups(self, groups)
        states = grouping.vocabulary.decode_codes(grouping.map_path(self.viterbi(data).indices))
        posteriors = grouping.sum_columns(self.smooth(data))
        return set_columns(
            data, build_state_columns(grouping.vocabulary, states, posteriors), keep_inputs=True
        )

    # Prediction and simulation

    def stream(self, *, lag: int = 0, decode: bool = False) -> Stream[HMM]:
        """Create an online filter, for one sequence whose observations arrive incrementally.

        Args:
            lag: If positive, also smooth each step once it has this many successors.
            decode: Whether to also emit the states of the Viterbi path as they become final.
        """
        return Stream(self, lag, decode)

    def forecast(
        self,
        x: Observations,
        steps: int | None = None,
        *,
        covariates: CovariateData | Sequences | None = None,
        seed: Seed = 0,
    ) -> Forecast:
        """Predict the states and observations that follow each sequence, given that it continues.

        Args:
            x: The observations so far.
            steps: The horizon H. The default is the number of rows of `covariates`, or else 1.
            covariates: The future covariates, if the model has any: H rows or scalars for all the
                sequences, H rows for each in turn, or a frame with the model's sequence column.
            seed: Used only if observations depend on earlier ones, which requires simulation.

        Returns:
            A forecast whose `states` has shape (H, N), or (S, H, N).
        """
        data, source = self._bind_data(x)
        steps = None if steps is None else validate_integer(steps, "steps", 1, 1_000_000)
        self._validate_takes_covariates(covariates)
        return create_forecast(self, data, source, steps, covariates, seed)

    def _validate_takes_covariates(self, covariates: object) -> None:
        if covariates is not None and not self.designs:
            raise ValueError("covariates is given, but the model has no formula that reads them")

    def impute(self, x: Observations) -> Array:
        """Replace each missing value in the observations `x` by its posterior mean.

        An angle gets its mean direction, and a symbol its posterior mode.

        Returns:
            Shape (T,) or (T, D).
        """
        data, table, source, expansion = self._build_inputs(x)
        posteriors, _ = get_backend(data).run_forward_backward(table, source, expansion.projection)
        posteriors = exclude_states(posteriors, self.unobservable_mask)
        matrix, blocks = as_matrix(data.values), []
        for offset, weights in iterate_row_blocks(posteriors):
            rows = slice(offset, offset + len(weights))
            blocks.append(
                self.emission.bind_covariates(data, rows).impute_values(weights, matrix[rows])
            )
        values = np.concatenate(blocks)
        if self.unobservable_mask is not None:
            is_unobservable = ~posteriors.any(axis=1)
            values = set_rows_missing(values, is_unobservable & source.observations.find_missing())
        return data.restore_row_order(values.reshape(data.values.shape))

    def residuals(self, x: Observations, *, seed: Seed = None) -> Floats:
        """Compute one-step pseudo-residuals, which are standard normal if the model is correct.

        Args:
            x: The observations.
            seed: Randomizes each count's residual within the count's probability mass. By default
                the midpoint is used.

        Returns:
            Shape (T,) or (T, D), with NaN for missing values, symbols and steps that lack lags.
        """
        data, source = self._bind_data(x)
        inputs = bind_trellis(self, source, Purpose.POSTERIOR | Purpose.FILTER, horizon=1)
        residuals = compute_residuals(inputs, self.emission, data, seed, self.unobservable_mask)
        return data.restore_row_order(residuals)

    @overload
    def sample(self, length: int | None = None, *, seed: Seed = None) -> Sample[Array]: ...
    @overload
    def sample(self, length: Iterable[int], *, seed: Seed = None) -> Sample[Sequences]: ...
    @overload
    def sample(
        self,
        length: int | Iterable[int] | None = None,
        *,
        covariates: CovariateData | Sequences | None,
        seed: Seed = None,
    ) -> Sample[Any]: ...
    def sample(
        self,
        length: int | Iterable[int] | None = None,
        *,
        covariates: CovariateData | Sequences | None = None,
        seed: Seed = None,
    ) -> Sample[Any]:
        """Simulate states and observations.

        Args:
            length: The length of one sequence, or of each of several. A model with `end` is
                conditioned on ending there or, for None, runs until it ends.
            covariates: A row for each step, if the model has covariates. They supply the default
                `length`. Lags of the observations are simulated.
            seed: An integer or a NumPy generator.

        Returns:
            The T state names, and the observations: an array, or `Sequences` for several lengths.
        """
        rng = create_rng(seed)
        self._validate_takes_covariates(covariates)
        if self.designs:
            indices, data = sample_with_covariates(self, length, covariates, rng)
            states = self.decode_states(data.restore_row_order(indices))
            return Sample(states, data if data.is_batch else data.restore_row_order(data.values))
        paths = self.transition_model.sample_paths(length, rng)
        values = self.emission.sample_sequences(paths, rng)
        states = self.decode_states(paths.values)
        return Sample(states, paths.with_values(values) if isinstance(length, Iterable) else values)


def _validate_trellis_size(data: Sequences, expansion: Expansion) -> None:
    """Refuse to keep a message of every step, if an expansion makes those too large."""
    if isinstance(expansion, StateExpansion):
        validate_table_size(data.shape[0], len(expansion.states))
