"""Supervised training, for data in which every state is known."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from ..backends.statistics import SufficientStatistics
from ..backends.symbols import SymbolObservations
from ..core.arrays import Integers
from ..core.validation import validate_integer, validate_length, validate_non_negative
from ..data.frames import ColumnSchema
from ..data.sequences import Observations, labelled
from ..emissions.base import Emission
from ..emissions.recipe import Recipe, as_recipe
from ..models.hmm import HMM
from ..models.labels import find_label_names
from ..models.trellis import sum_path_scores
from .candidates import build_candidates, select_by_bic
from .constraints import ParameterConstraints
from .dataset import Dataset, InMemoryDataset, TrainingData
from .formulas import prepare_dataset
from .loop import refine_model
from .objective import EStep, Objective
from .priors import JointPrior, smooth_start_counts
from .template import build_template_model

_MAX_STATE_COUNT = 8192  # The transition counts are dense.


def fit_labelled(
    data: TrainingData,
    labels: Observations | None = None,
    *,
    emission: type[Emission] | Recipe,
    smoothing: float | None = None,
    states: Iterable[Hashable] | None = None,
    end: bool = False,
    weights: ArrayLike | None = None,
) -> HMM:
    """Estimate an HMM from data whose states are all known.

    Args:
        data: One sequence, S `Sequences`, or `Partitions`, with T steps in total.
        labels: Shape (T,): the state name of each step. None uses the labels of `data`.
        emission: A family such as `Gaussian`, or a recipe. BIC selects among its alternatives.
        smoothing: A pseudocount for every start, transition and symbol. By default only start
            counts that include a zero are smoothed.
        states: The state names, in order. The default is the sorted labels.
        end: Whether to estimate end probabilities.
        weights: Shape (S,): the weight of each sequence.

    Returns:
        The model. Without `smoothing` or `end`, a state with no outgoing transition is absorbing.

    Raises:
        ValueError: If an argument is invalid, or a step has no label.
    """
    if labels is not None:
        if isinstance(data, Dataset):
            raise ValueError("labels must be None for Partitions: set their labels column instead")
        data = labelled(data, labels)
    recipe = as_recipe(emission)
    dataset = prepare_dataset(data, weights, ColumnSchema(recipe.columns), recipe.formulas)
    sample = dataset.get_representative_sample()
    if sample.times is not None:
        raise ValueError(
            "fit_labelled counts steps, but data has times: use fit(labelled(data, labels), ...)"
        )
    names = tuple(find_label_names(sample) if states is None else validate_length(states, "states"))
    if sample.labels is None or not names:
        raise ValueError("there are no labels: labels must give the state of every step")
    validate_integer(len(names), "the number of states", 1, _MAX_STATE_COUNT)
    pseudocounts = 0.0 if smoothing is None else validate_non_negative(smoothing, "smoothing")

    def build_objective(alternative: Recipe) -> Objective:
        constraints = ParameterConstraints(build_template_model(sample, names, alternative, end))
        prior = JointPrior(constraints, pseudocounts)
        e_step = EStep(_count_and_score_labels, is_marginal=False)
        return Objective(dataset.copy_uncached(), constraints, prior, e_step)

    objectives = list(build_candidates(recipe, sample, build_objective))
    models = [_estimate_model(objective, smoothing) for objective in objectives]
    return models[select_by_bic(objectives, models, _score_emissions)]


def _estimate_model(objective: Objective, smoothing: float | None) -> HMM:
    data, constraints = objective.data, objective.constraints
    statistics = data.map_reduce(_count_labels, constraints.template)
    counts = statistics.transitions
    if not smoothing and constraints.template.end is None:
        counts.edges += np.diag(counts.edges.sum(axis=1) == 0)
    model = objective.run_m_step(constraints.template, statistics)
    if model.emission.has_iterative_update or model.emission.state_lag_count:
        sample = data.get_representative_sample()
        emission = model.emission.perturb_parameters(sample, np.random.default_rng(0))
        model = constraints.apply_values(model, emission.parameters)
        model = refine_model(objective, model, iterations=500)
    if smoothing is None:
        model = constraints.apply_values(model, {"start": smooth_start_counts(counts.starts)})
    return model


def _encode_labels(part: InMemoryDataset, model: HMM) -> Integers:
    labels = part.sequences.with_values(np.asarray(part.sequences.labels))
    hint = "; for partly labelled data, use fit(labelled(data, labels), ...)"
    observations = SymbolObservations(labels, model.vocabulary, "state")
    return observations.compute_complete_codes(hint)


def _score_emissions(part: InMemoryDataset, model: HMM) -> float:
    """The log-likelihood of the observations, conditional on their labels."""
    source = part.bind_observations(model)
    return part.sum_weighted(sum_path_scores(model, source, _encode_labels(part, model)))


def _count_labels(part: InMemoryDataset, model: HMM) -> SufficientStatistics:
    return part.count_path(model, _encode_labels(part, model))


def _count_and_score_labels(part: InMemoryDataset, model: HMM) -> SufficientStatistics:
    return part.count_path(model, _encode_labels(part, model), _score_emissions(part, model))
