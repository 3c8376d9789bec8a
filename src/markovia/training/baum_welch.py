"""Baum-Welch and Viterbi training from an initial model."""

from functools import partial

from numpy.typing import ArrayLike

from ..core.files import FilePath
from ..models.hmm import HMM
from .checkpoint import CheckpointFile
from .constraints import Fixed, ParameterConstraints
from .dataset import TrainingData
from .em import EMRun
from .formulas import prepare_model_dataset
from .loop import TrainingLoop
from .monitor import Callback, TrainingMonitor
from .objective import VITERBI_E_STEP, Objective
from .priors import JointPrior, Priors, Pseudocounts
from .result import Fit


def baum_welch(
    model: HMM,
    data: TrainingData,
    *,
    iterations: int = 1000,
    tolerance: float | None = 1e-8,
    fixed: Fixed = (),
    weights: ArrayLike | None = None,
    prior: Priors | None = None,
    pseudocounts: Pseudocounts = 0.0,
    sticky: float = 0.0,
    stationary: bool = False,
    accelerated: bool = False,
    checkpoint: FilePath | None = None,
    progress: Callback = None,
    device: str | None = None,
) -> Fit:
    """Run the textbook EM algorithm from `model`, with no default prior.

    Args:
        model: The initial model. Its zero probabilities stay zero.
        data: One sequence, S `Sequences`, or `Partitions`.
        iterations: The maximum number of iterations.
        tolerance: The run has converged when an iteration improves the objective by at most this
            much per step. None runs every iteration.
        fixed: Names of parameters that keep their values in `model`. Or, by name, a boolean mask
            of such entries, or values to fix with NaN for free entries.
        weights: Shape (S,): the weight of each sequence.
        prior: By parameter name, a `DirichletPrior`, `GammaPrior` or `NormalWishartPrior`.
        pseudocounts: Counts added to each entry of every probability parameter, or of named
            parameters: a Dirichlet concentration minus 1.
        sticky: A pseudocount added to each self-transition.
        stationary: Whether the start is the stationary distribution of the transitions.
        accelerated: Whether to use SQUAREM iterations, as `fit` does.
        checkpoint: A file that is updated periodically. The same call resumes from it.
        progress: Called with a `Progress` before the first iteration and after each one.
        device: "cpu", "cuda" or a GPU such as "cuda:1". The default is where `data` is.

    Returns:
        The trained model, with its log-likelihood and convergence history.

    Raises:
        ValueError: If an argument is invalid, or `checkpoint` is of other data or options.
        ImpossibleSequenceError: If a sequence has probability 0 under `model`.
        FitInterrupted: On Ctrl-C.
    """
    constraints = ParameterConstraints(model, fixed, stationary)
    joint = JointPrior(constraints, pseudocounts, sticky, priors=prior)
    objective = Objective(prepare_model_dataset(data, weights, model, device), constraints, joint)
    loop = TrainingLoop(iterations, tolerance, accelerated)
    checkpoint_file = CheckpointFile(checkpoint, [objective]) if checkpoint else None
    monitor = TrainingMonitor(progress, checkpoint_file)
    create_run = partial(EMRun.from_model, objective, constraints.template)
    return loop.run_interruptibly(create_run, Fit.from_run, monitor)


def viterbi_training(
    model: HMM,
    data: TrainingData,
    *,
    iterations: int = 100,
    fixed: Fixed = (),
    weights: ArrayLike | None = None,
    pseudocounts: Pseudocounts = 0.0,
    sticky: float = 0.0,
    progress: Callback = None,
    device: str | None = None,
) -> Fit:
    """Run hard EM from `model`: estimate from the Viterbi paths until they stop improving.

    Args:
        model: The initial model. Its zero probabilities stay zero.
        data: One sequence, S `Sequences`, or `Partitions`.
        iterations: The maximum number of iterations.
        fixed: The parameters or entries to fix, as in `baum_welch`.
        weights: Shape (S,): the weight of each sequence.
        pseudocounts: Counts added to probability parameters, as in `baum_welch`.
        sticky: A pseudocount added to each self-transition.
        progress: Called with a `Progress` before the first iteration and after each one.
        device: "cpu", "cuda" or a GPU such as "cuda:1". The default is where `data` is.

    Returns:
        The trained model. Its `history` has the joint log probability of the data and the Viterbi
        paths, plus the log prior. Its `log_likelihood` sums over all paths.

    Raises:
        ValueError: If an argument is invalid.
        ImpossibleSequenceError: If a sequence has probability 0 under `model`.
        FitInterrupted: On Ctrl-C.
    """
    constraints = ParameterConstraints(model, fixed)
    prior = JointPrior(constraints, pseudocounts, sticky)
    dataset = prepare_model_dataset(data, weights, model, device)
    objective = Objective(dataset, constraints, prior, VITERBI_E_STEP)
    loop = TrainingLoop(iterations, 1e-10, accelerated=False)
    create_run = partial(EMRun.from_model, objective, constraints.template)
    return loop.run_interruptibly(create_run, Fit.from_run, TrainingMonitor(progress))
