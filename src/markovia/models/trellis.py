"""Running a model's two components on a backend, through any expansion of its states."""

from dataclasses import replace

import numpy as np

from ..backends.densities import PrecomputedDensity
from ..backends.interface import LikelihoodSource, Recursion, WeightedPath
from ..backends.observations import LOG_SCORES, NumericObservations
from ..backends.selection import get_backend
from ..backends.statistics import SufficientStatistics
from ..backends.table import TransitionTable
from ..chains.passage import validate_table_size
from ..core.arrays import Floats, Integers, group_indices
from ..core.special import logsumexp
from ..emissions.base import Emission
from ..emissions.tied import Tied
from ..inference.paths import compute_path_log_probability
from ..transitions.component import Purpose
from ..transitions.expansion import (
    NO_EXPANSION,
    Expansion,
    HistoryExpansion,
    StateExpansion,
    TrellisInputs,
    get_history_expansion,
)
from .interface import HiddenModel


def get_emission_expansion(emission: Emission) -> HistoryExpansion | None:
    """The expansion that an emission needs if it depends on earlier states."""
    lag_count = emission.state_lag_count
    return get_history_expansion(emission.n_states, lag_count) if lag_count else None


def expand_emission(emission: Emission, expansion: Expansion) -> Emission:
    """The emission of the trellis states."""
    if isinstance(expansion, HistoryExpansion):
        return emission.expand_histories(expansion.histories)
    return Tied(emission, expansion.states) if isinstance(expansion, StateExpansion) else emission


def _expand_histories(emission: Emission, inputs: TrellisInputs) -> TrellisInputs:
    if not (expansion := get_emission_expansion(emission)):
        return inputs
    density = emission.describe_histories(expansion.histories)
    source = expansion.expand_source(inputs.source, density)
    return TrellisInputs(expansion.expand_table(inputs.table), source, expansion)


def bind_trellis(
    model: HiddenModel,
    source: LikelihoodSource,
    purpose: Purpose = Purpose.POSTERIOR,
    horizon: int = 0,
) -> TrellisInputs:
    """What a backend runs on, from the `source` of the model's own states."""
    inputs = model.transition_model.bind_source(source, purpose, horizon)
    return _expand_histories(model.emission, inputs) if model.emission.state_lag_count else inputs


def run_e_step(
    model: HiddenModel,
    source: LikelihoodSource,
    weights: Floats | None = None,
    emission_size: int | None = None,
) -> SufficientStatistics:
    """The statistics that the components' M-steps take."""
    if not (expansion := get_emission_expansion(model.emission)):
        return model.transition_model.run_e_step(source, weights, emission_size)
    inputs = model.transition_model.bind_source(source)
    table, trellis_source, _ = _expand_histories(model.emission, inputs)
    statistics = get_backend().run_e_step(table, trellis_source, weights, emission_size)
    counts = expansion.collapse_statistics(statistics.transitions, inputs.table, source.sequences)
    return replace(statistics, transitions=counts)


def _bind_emission_path(
    model: HiddenModel, source: LikelihoodSource, path: Integers
) -> tuple[LikelihoodSource, Integers]:
    if not (expansion := get_emission_expansion(model.emission)):
        return source, path
    density = model.emission.describe_histories(expansion.histories)
    return expansion.expand_source(source, density), expansion.expand_path(path, source.sequences)


def count_path(
    model: HiddenModel, source: LikelihoodSource, path: Integers, weights: Floats | None = None
) -> SufficientStatistics:
    """The statistics of the known states `path`, with a log-likelihood of 0."""
    counts, data = model.transition_model.count_path(path, source, weights), source.sequences
    source, path = _bind_emission_path(model, source, path)
    step_weights = None if weights is None else weights.repeat(data.lengths)
    statistics = get_backend(data).compute_statistics(source, WeightedPath(path, step_weights))
    return SufficientStatistics(0.0, counts, statistics)


def sum_path_scores(model: HiddenModel, source: LikelihoodSource, path: Integers) -> Floats:
    """log P(O given Q) of each sequence, for the states `path`."""
    inputs = _bind_emission_path(model, source, path)
    scores = get_backend(source.sequences).compute_path_scores(*inputs)
    return np.add.reduceat(scores, source.sequences.offsets)


def compute_log_joint(model: HiddenModel, source: LikelihoodSource, path: Integers) -> Floats:
    """log P(O, Q) of each sequence, for the states `path`."""
    data = source.sequences
    table, bound_source, expansion = model.transition_model.bind_path(source, path)
    log_priors = compute_path_log_probability(table, expansion.expand_path(path, data), data)
    source = bound_source if expansion is NO_EXPANSION else source
    return sum_path_scores(model, source, path) + log_priors


def compute_log_messages(inputs: TrellisInputs, recursion: Recursion) -> Floats:
    """Log alpha or beta. That of a model state sums or averages those of its trellis states."""
    table, source, expansion = inputs

    def run_recursion(kind: Recursion) -> Floats:
        backend = get_backend(source.sequences)
        return backend.compute_log_messages(table, source, kind, allow_impossible=True).add_shifts()

    if not isinstance(expansion, StateExpansion):
        return run_recursion(recursion)
    validate_table_size(source.sequences.shape[0], table.state_count)
    groups = group_indices(expansion.states, len(expansion.entries))

    def sum_groups(logs: Floats) -> Floats:
        return np.stack([logsumexp(logs[:, columns]) for columns in groups], axis=1)

    totals = sum_groups(alphas := run_recursion(Recursion.FORWARD))
    if recursion is Recursion.FORWARD:
        return totals
    return sum_groups(alphas + run_recursion(recursion)) - np.nan_to_num(totals, neginf=0.0)


def compute_expanded_pairs(
    table: TransitionTable, source: LikelihoodSource, expansion: StateExpansion
) -> Floats:
    """As `compute_pair_posteriors`, summed over the edges of each pair of model states."""
    backend = get_backend()
    steps, (sources, targets) = np.flatnonzero(~source.sequences.first_step_mask), expansion.pattern
    validate_table_size(len(steps), len(sources))
    alphas, betas = (
        backend.compute_log_messages(table, source, kind).rows
        for kind in (Recursion.FORWARD, Recursion.BACKWARD)
    )
    betas += backend.compute_scores(source)
    log_weights = table.compute_step_log_weights(steps)
    logs = alphas[steps - 1][:, sources] + log_weights + betas[steps][:, targets]
    return expansion.collapse_edges(np.exp(logs - logsumexp(logs)[:, None]))


def compute_posterior_path(source: LikelihoodSource, inputs: TrellisInputs) -> Integers:
    """Among the paths of nonzero probability, the one with the greatest sum of posteriors."""
    (table, trellis_source, expansion), backend = inputs, get_backend(source.sequences)
    gammas = backend.run_forward_backward(table, trellis_source, expansion.projection)[0]
    log_scores = backend.compute_scores(trellis_source if expansion is NO_EXPANSION else source)
    gammas[log_scores == -np.inf] = -np.inf
    initial, weights, final = (
        np.where(logs > -np.inf, 1.0, 0.0)
        for logs in (table.log_initial, table.log_weights, table.log_final)
    )
    support = TransitionTable(initial, weights, final, table.pattern, table.matrix_indices)
    scores = NumericObservations(source.sequences.with_values(gammas), None, LOG_SCORES)
    source = LikelihoodSource(PrecomputedDensity(gammas.shape[1]), scores)
    source = expansion.expand_source(source) if isinstance(expansion, StateExpansion) else source
    return expansion.collapse_path(backend.run_viterbi(support, source)[0])
