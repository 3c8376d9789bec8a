"""`fit_variational`: build the bound of each candidate emission, search, and converge the best."""

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import Seed
from ...core.validation import create_rng, validate_integer
from ...data.frames import ColumnSchema
from ...emissions.base import Emission
from ...emissions.recipe import Recipe, as_recipe
from ..candidates import build_candidates, validate_prior_shapes
from ..constraints import ParameterConstraints
from ..dataset import InMemoryDataset, TrainingData
from ..em import EMRun
from ..formulas import prepare_dataset
from ..loop import TrainingLoop
from ..monitor import Callback, TrainingMonitor
from ..priors import Priors, bind_priors
from ..search import restore_full_data
from ..template import States, TopologyLike, build_template_model, resolve_state_names
from .default_priors import build_default_priors
from .objective import VariationalObjective
from .result import VariationalFit
from .search import search_posteriors


def fit_variational(
    data: TrainingData,
    *,
    states: States,
    emission: type[Emission] | Recipe,
    prior: Priors | None = None,
    topology: TopologyLike | None = None,
    weights: ArrayLike | None = None,
    seed: Seed = 0,
    restarts: int | None = None,
    iterations: int = 500,
    tolerance: float | None = 1e-9,
    progress: Callback = None,
    device: str | None = None,
) -> VariationalFit:
    """Approximate the posterior of an HMM by variational Bayes, which empties unneeded states.

    Args:
        data: One sequence of shape (T,) or (T, D), S `Sequences`, or `Partitions`.
        states: The largest number of states N, or their names.
        emission: `Categorical`, `Gaussian`, `Poisson`, a recipe of one, or a `Product` of those.
            If it leaves the covariance type open, the bound selects it.
        prior: By parameter name, a proper `DirichletPrior`, `GammaPrior` or `NormalWishartPrior`.
            The default is weak, and is scaled to the data.
        topology: The allowed transitions, as in `fit`.
        weights: Shape (S,): the weight of each sequence.
        seed: The same seed gives the same result. None uses a random seed.
        restarts: The number of initializations. The default depends on the problem size.
        iterations: The maximum number of SQUAREM iterations of the best run.
        tolerance: The run has converged when an iteration raises the bound by at most this much
            per step. None runs every iteration.
        progress: Called with a `Progress`, whose `objective` is the bound.
        device: "cpu", "cuda" or a GPU such as "cuda:1". The default is where `data` is.

    Returns:
        The posterior, its mean over the states that have data, and the bound.

    Raises:
        ValueError: If an argument is invalid, or `data` has times.
        FitInterrupted: On Ctrl-C.
    """
    loop, rng = TrainingLoop(iterations, tolerance, accelerated=True), create_rng(seed)
    if restarts is not None:
        restarts = validate_integer(restarts, "restarts", 1, 100_000)
    recipe = as_recipe(emission)
    dataset = prepare_dataset(data, weights, ColumnSchema(recipe.columns), recipe.formulas, device)
    sample = dataset.get_representative_sample()
    if sample.times is not None:
        raise ValueError("variational Bayes takes evenly spaced steps, but the data has times")
    names = resolve_state_names(states, sample)

    def build_objective(alternative: Recipe) -> VariationalObjective:
        template = build_template_model(sample, names, alternative, topology=topology)
        constraints, dataset_copy = ParameterConstraints(template), dataset.copy_uncached()
        if not dataset_copy.map_reduce(InMemoryDataset.count_observed, template):
            raise ValueError("every observation is missing from data")
        priors = build_default_priors(template, sample)
        priors |= {name: bound for name, bound, _ in bind_priors(prior or {}, constraints)}
        return VariationalObjective.from_priors(dataset_copy, constraints, priors)

    validate_prior_shapes(prior, recipe, sample)
    objectives, monitor = (
        build_candidates(recipe, sample, build_objective),
        TrainingMonitor(progress),
    )

    def create_run() -> EMRun:
        runs = [search_posteriors(each, restarts, rng, monitor) for each in objectives]
        return max(runs, key=lambda run: run.current.value)

    def build_result(run: EMRun, converged: bool) -> VariationalFit:
        return VariationalFit.from_run(restore_full_data(run, objectives), converged)

    with np.errstate(under="ignore"):  # Negligible posteriors underflow.
        return loop.run_interruptibly(create_run, build_result, monitor)
