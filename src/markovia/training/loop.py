"""The training loop, which iterates an EM run until it converges or is interrupted."""

from collections.abc import Callable
from dataclasses import dataclass

from ..core.validation import validate_integer, validate_non_negative
from ..models.hmm import HMM
from .em import EMRun
from .monitor import FitInterrupted, TrainingMonitor
from .objective import Objective


@dataclass(frozen=True)
class TrainingLoop:
    """The iteration limit, the convergence tolerance, and whether iterations use SQUAREM."""

    iterations: int
    tolerance: float | None
    accelerated: bool

    def __post_init__(self) -> None:
        validate_integer(self.iterations, "iterations", 0)
        if self.tolerance is not None:
            validate_non_negative(self.tolerance, "tolerance")

    def run_until_converged(self, run: EMRun, monitor: TrainingMonitor) -> bool:
        """Iterate `run`, and return whether it converged within the iteration limit."""
        while True:
            iteration, converged = len(run.history) - 1, run.has_converged(self.tolerance)
            is_finished = converged or iteration >= self.iterations
            monitor.update_checkpoint(run, force=is_finished)
            monitor.report_progress("refining", iteration, self.iterations, run)
            if is_finished:
                return converged
            if self.accelerated and not run.objective.prior.is_sparse:
                run.run_squarem_step()
            else:
                run.run_em_step(is_last=iteration + 1 == self.iterations)

    def run_interruptibly[R](
        self,
        create_run: Callable[[], EMRun],
        build_result: Callable[[EMRun, bool], R],
        monitor: TrainingMonitor,
    ) -> R:
        """Resume or create a run, converge it, and return `build_result(run, converged)`.

        After StopIteration in the callback, the result is that of the best run that `monitor` has
        seen. KeyboardInterrupt becomes `FitInterrupted`, with the model of that run.
        """
        try:
            run = monitor.load_checkpoint() or create_run()
            return build_result(run, self.run_until_converged(run, monitor))
        except (StopIteration, KeyboardInterrupt) as interrupt:
            if monitor.best_run is None:
                raise
            if isinstance(interrupt, KeyboardInterrupt):
                raise FitInterrupted(monitor.best_run.current.model) from None
            return build_result(monitor.best_run, False)


def refine_model(objective: Objective, model: HMM, iterations: int) -> HMM:
    """The local maximum of `objective` that SQUAREM reaches from `model`, with no reports."""
    run = EMRun.from_model(objective, model)
    TrainingLoop(iterations, 1e-10, accelerated=True).run_until_converged(run, TrainingMonitor())
    return run.current.model
