"""`fit`: build the candidate objectives, search them, converge the best, and sort its states."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Seed
from ..core.files import FilePath
from ..core.serialization import format_document
from ..core.validation import create_rng, validate_integer
from ..data.frames import ColumnSchema, as_names, is_frame
from ..data.sequences import Sequences
from ..emissions.base import Emission
from ..emissions.mean_switching import MeanSwitchingAutoregressive
from ..emissions.recipe import Recipe, as_recipe
from ..models.continuous_hmm import ContinuousHMM
from ..models.hmm import HMM
from ..transitions.durations import PREFIX as DURATION_PREFIX
from .candidates import Candidates, build_candidates, list_choices, validate_prior_shapes
from .checkpoint import DIGEST_VERSION, CheckpointFile
from .constraints import Fixed, ParameterConstraints
from .dataset import InMemoryDataset, TrainingData
from .em import EMRun
from .formulas import add_effects, fit_designs, prepare_dataset, select_device
from .loop import TrainingLoop
from .monitor import Callback, TrainingMonitor
from .objective import Objective
from .priors import JointPrior, Priors, Pseudocounts, extend_support
from .refitting import build_refit_template, validate_refit_options, validate_timing
from .result import Fit
from .search import restore_full_data, search_candidates, transfer_model
from .state_order import are_states_exchangeable, sort_states
from .template import States, TopologyLike, build_template_model, resolve_state_names
from .timing import (
    add_durations,
    allow_stays,
    as_duration_recipe,
    convert_to_continuous,
    create_durations,
    fix_exact_emissions,
    validate_exact_entries,
)


class FitOptions(TypedDict, total=False):
    """The keyword arguments that `choose_states` and `Classifier.fit` pass to `fit`."""

    initial: HMM | None
    seed: Seed
    transition_formula: str | None
    start_formula: str | None
    durations: type[Emission] | Recipe | None
    exact_states: Hashable | Iterable[Hashable]
    topology: TopologyLike | None
    end: bool
    stationary: bool
    tied: ArrayLike | None
    fixed: Fixed | None
    prior: Priors | None
    pseudocounts: Pseudocounts | None
    sticky: float
    min_stay: float
    weights: ArrayLike | None
    restarts: int | None
    iterations: int
    tolerance: float | None
    checkpoint: FilePath | None
    progress: Callback
    device: str | None


def fit(
    data: TrainingData,
    *,
    states: States | None = None,
    emission: type[Emission] | Recipe | None = None,
    initial: HMM | None = None,
    seed: Seed = 0,
    transition_formula: str | None = None,
    start_formula: str | None = None,
    durations: type[Emission] | Recipe | None = None,
    exact_states: Hashable | Iterable[Hashable] = (),
    topology: TopologyLike | None = None,
    end: bool = False,
    stationary: bool = False,
    tied: ArrayLike | None = None,
    fixed: Fixed | None = None,
    prior: Priors | None = None,
    pseudocounts: Pseudocounts | None = None,
    sticky: float = 0.0,
    min_stay: float = 1.0,
    weights: ArrayLike | None = None,
    restarts: int | None = None,
    iterations: int = 500,
    tolerance: float | None = 1e-9,
    checkpoint: FilePath | None = None,
    progress: Callback = None,
    device: str | None = None,
) -> Fit:
    """Fit an HMM by multi-start EM, under a weak prior that keeps unobserved events possible.

    Args:
        data: One sequence of shape (T,) or (T, D), S `Sequences`, or `Partitions`. If it has
            `times`, the model is a `ContinuousHMM`.
        states: The number of states N, or their names.
        emission: A family such as `Gaussian`, or a recipe such as `Gaussian.recipe(...)`.
        initial: An initial model, which replaces the search. It supplies `states`, `emission`
            and the topology, and the result keeps its state order.
        seed: The same seed gives the same model. None uses a random seed.
        transition_formula: The covariates of the transitions' multinomial logits, such as
            `"depth + periodic(hour, 24)"`. Row t drives the transition into step t. In continuous
            time, they act on the log rates from row t until the next row.
        start_formula: The same for the first state, from each sequence's first row.
        durations: `Poisson`, `NegativeBinomial` or `Categorical`: a stay lasts 1 step plus a draw
            from that family. A stay begins at each first step, and the last is right-censored.
        exact_states: In continuous time, the absorbing states whose rows are at the moment of
            entry, such as death. See `ContinuousHMM`.
        topology: "full" (the default), "left-to-right", "banded", "cyclic", a `Topology`, or a
            mask of shape (N, N).
        end: Whether to estimate end probabilities, which model the sequence lengths.
        stationary: Whether the start is the stationary distribution of the transitions.
        tied: Shape (N,): the index of the emission distribution of each state, from 0.
        fixed: By parameter name, values to fix, with NaN for free entries. With `initial`, also
            names or boolean masks, which fix its values.
        prior: By parameter name, a `DirichletPrior`, `GammaPrior` or `NormalWishartPrior`, which
            replaces that parameter's default prior.
        pseudocounts: Counts added to each entry of every probability parameter, or of named
            parameters, instead of the default prior's. 0 gives maximum likelihood.
        sticky: A pseudocount added to each self-transition.
        min_stay: A lower bound on the mean duration of each state, in steps.
        weights: Shape (S,): the weight of each sequence.
        restarts: The number of initializations. The default depends on the problem size.
        iterations: The maximum number of SQUAREM iterations of the best run.
        tolerance: The run has converged when an iteration improves the objective by at most this
            much per step. None runs every iteration.
        checkpoint: A file that is updated periodically after the search. The same call resumes
            from it.
        progress: Called with a `Progress` during the search and after each final iteration.
        device: "cpu", "cuda" or a GPU such as "cuda:1". The default is where `data` is.

    Returns:
        The fitted model and its diagnostics. States that no label or constraint distinguishes are
        sorted by their emission parameters.

    Raises:
        ValueError: If an argument is invalid, or `checkpoint` is of other data or options.
        ImpossibleSequenceError: If the constraints give a sequence probability 0.
        FitInterrupted: On Ctrl-C.
    """
    loop, rng = TrainingLoop(iterations, tolerance, accelerated=True), create_rng(seed)
    if restarts is not None:
        restarts = validate_integer(restarts, "restarts", 1, 100_000)
    fixed = validate_refit_options(initial, fixed, restarts)
    recipe = None if initial is not None and emission is None else as_recipe(emission)
    schema = ColumnSchema(recipe.columns if recipe else None)
    schema = initial.schema if initial and initial.columns else schema
    formulas = {"start": start_formula, "transitions": transition_formula}
    logit_formulas = {name: text for name, text in formulas.items() if text is not None}
    emission_formulas = (
        [each.formula for each in initial.designs] if initial else recipe and recipe.formulas
    )
    duration_recipe = None if durations is None else as_duration_recipe(durations)
    exact_states = as_names(exact_states)
    data = initial.read_sequences(data) if initial and initial.variant and is_frame(data) else data
    has_times = isinstance(data, Sequences) and data.times is not None
    timing = validate_timing(initial, duration_recipe, has_times, exact_states)
    has_histories = recipe is not None and issubclass(recipe.family, MeanSwitchingAutoregressive)
    emission_variant = "a mean-switching emission" if has_histories else None
    variant = initial.variant if initial else timing or emission_variant
    dataset = prepare_dataset(
        data,
        weights,
        schema,
        [*logit_formulas.values(), *(emission_formulas or ())],
        select_device(device, variant),
    )
    sample = dataset.get_representative_sample()
    designs = fit_designs(logit_formulas, dataset, initial)
    initial = initial and add_effects(initial, designs)
    use_default_prior = not (isinstance(pseudocounts, Real) and pseudocounts == 0)
    explicit_pseudocounts = {} if pseudocounts is None else pseudocounts

    def build_objective(template: HMM) -> Objective:
        dataset_copy, fixed_values = dataset.copy_uncached(), fixed
        observation_count = dataset_copy.map_reduce(InMemoryDataset.count_observed, template)
        if not observation_count:
            raise ValueError("every observation is missing from data")
        if use_default_prior:
            template, added_parameters = extend_support(template, observation_count)
            fixed_values = added_parameters | fixed
        if isinstance(template, ContinuousHMM):
            fixed_values = fix_exact_emissions(template, sample) | fixed_values
        constraints = ParameterConstraints(template, fixed_values, stationary, min_stay)
        validate_exact_entries(constraints.template, sample)
        joint = JointPrior(constraints, explicit_pseudocounts, sticky, use_default_prior, prior)
        return Objective(dataset_copy, constraints, joint)

    geometric_model = None
    if initial is not None:
        template = build_refit_template(initial, sample, states, recipe, topology, end, tied, fixed)
        candidates: Candidates = {build_objective(template): {}}
    else:
        assert recipe is not None
        names = resolve_state_names(states, sample)
        if len(names) > (step_count := dataset.step_count):
            raise ValueError(f"there are more states ({len(names)}) than steps ({step_count})")
        step_topology = allow_stays(topology) if timing else topology
        if duration_recipe:  # The search is far quicker with geometric stays.
            prefixes = DURATION_PREFIX, "transitions"
            geometric_fixed = {k: x for k, x in fixed.items() if not k.startswith(prefixes)}
            geometric_model = fit(
                dataset,
                states=names,
                emission=recipe,
                seed=seed or 0,
                topology=step_topology,
                tied=tied,
                fixed=geometric_fixed,
                restarts=restarts,
            ).model
            template_durations = create_durations(duration_recipe, geometric_model, sample)

        def build_template(alternative: Recipe) -> HMM:
            model = build_template_model(sample, names, alternative, end, step_topology, tied)
            model = add_durations(model, template_durations) if duration_recipe else model
            if has_times:
                model = convert_to_continuous(model, sample, topology, exact_states)
            return add_effects(model, designs)

        validate_prior_shapes(prior, recipe, sample)
        candidates = build_candidates(
            recipe, sample, lambda each: build_objective(build_template(each))
        )

    objectives, monitor = list(candidates), TrainingMonitor(progress)
    if checkpoint:
        search_options = {  # Its repr is digested, so it is part of the checkpoint format.
            "rng": None if seed is None else rng.bit_generator.state,
            "restarts": restarts,
            "min_stay": float(min_stay),
            "candidates": list(candidates.values()),
            "initial": initial and format_document(initial, DIGEST_VERSION),
        }
        monitor.checkpoint = CheckpointFile(checkpoint, objectives, repr(search_options))

    def create_run() -> EMRun:
        if initial is None:
            return search_candidates(objectives, restarts, rng, monitor, geometric_model)
        return EMRun.from_model(objectives[0], transfer_model(initial, objectives[0]))

    keeps_order = initial is not None or sample.labels is not None or tied is not None
    build_result = partial(_build_result, candidates, keeps_order)
    with np.errstate(under="ignore"):  # Negligible posteriors underflow.
        return loop.run_interruptibly(create_run, build_result, monitor)


def _build_result(candidates: Candidates, keeps_order: bool, run: EMRun, converged: bool) -> Fit:
    run = restore_full_data(run, candidates)
    objective = run.objective
    result = replace(Fit.from_run(run, converged), choices=list_choices(candidates, objective))
    return result if keeps_order or not are_states_exchangeable(objective) else sort_states(result)
