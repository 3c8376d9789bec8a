"""Progress reports and periodic checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from ..core.files import SaveThrottle
from ..models.hmm import HMM
from .checkpoint import CheckpointFile
from .em import EMRun

type Stage = Literal["searching", "refining"]
type Callback = Callable[[Progress], object] | None


@dataclass(frozen=True)
class Progress:
    """The argument of a `progress` callback.

    Raise `StopIteration` in the callback to return the best fit so far.

    Attributes:
        stage: "searching" during the multi-start search, and "refining" during the final EM run.
        done: The number of completed iterations in this stage.
        total: The planned number of iterations in this stage. It can grow during the search.
        objective: The log-likelihood of `model` plus its log prior. During the search it may be
            computed on a subsample.
        model: The best model so far.
        log_likelihood: The part of `objective` that comes from the data.
    """

    stage: Stage
    done: int
    total: int
    objective: float
    model: HMM
    log_likelihood: float


class FitInterrupted(KeyboardInterrupt):
    """Raised by Ctrl-C during training.

    Attributes:
        model: The best model at the time of the interrupt. From `embedded_baum_welch`, the units in
            parallel.
        models: From `embedded_baum_welch`, the model of each unit by name. Otherwise None.
    """

    def __init__(self, model: HMM, models: dict[Any, HMM] | None = None) -> None:
        super().__init__("the fit was interrupted; this exception's `model` is the best so far")
        self.model, self.models = model, models


@dataclass
class TrainingMonitor:
    """Calls the progress callback, reads and writes checkpoints, and records the best run."""

    callback: Callback = None
    checkpoint: CheckpointFile | None = None
    best_run: EMRun | None = None
    throttle: SaveThrottle = field(default_factory=SaveThrottle)

    def report_progress(self, stage: Stage, done: int, total: int, run: EMRun) -> None:
        self.best_run = run
        if self.callback:
            current, log_likelihood = run.current, run.current.statistics.log_likelihood
            self.callback(
                Progress(stage, done, total, current.value, current.model, log_likelihood)
            )

    def load_checkpoint(self) -> EMRun | None:
        return self.checkpoint.load_run() if self.checkpoint else None

    def update_checkpoint(self, run: EMRun, force: bool) -> None:
        """Save `run` if the checkpoint interval has elapsed, or if `force` is set."""
        if self.checkpoint:
            self.throttle.save_if_due(partial(self.checkpoint.save_run, run), force)
