"""The records of an estimator's iterations."""

import math
import sys
from collections import deque
from dataclasses import dataclass, field


@dataclass
class Monitor:
    """The convergence record of an estimator's last fit.

    Attributes:
        tol: The estimator's `tol`.
        n_iter: The estimator's `n_iter`.
        verbose: The estimator's `verbose`.
        history: The log-likelihood, or a variational estimator's lower bound, before each
            iteration and after the last one.
        iter: The number of iterations.
        converged: Whether the fit reached `tol`. Reaching only `n_iter` leaves it False.
    """

    tol: float | None
    n_iter: int
    verbose: bool
    history: list[float] = field(default_factory=list)
    iter: int = 0
    converged: bool = False


class ConvergenceMonitor:
    """A stopping rule to subclass, and to assign to an estimator's `monitor_`.

    After each iteration, `fit` calls `report`, and stops if `converged` is true.

    Args:
        tol: The gain below which the fit has converged.
        n_iter: The number of iterations after which it counts as converged.
        verbose: Whether `report` prints to standard error.

    Attributes:
        history: The reported values.
        iter: Their number.
    """

    def __init__(self, tol: float, n_iter: int, verbose: bool) -> None:
        self.tol, self.n_iter, self.verbose = tol, n_iter, verbose
        self._reset()

    def _reset(self) -> None:
        self.history: deque[float] = deque()
        self.iter = 0

    def report(self, log_prob: float) -> None:
        """Record `log_prob`, the objective before an iteration."""
        self.history.append(log_prob)
        self.iter += 1
        if self.verbose:
            print_iteration(self.history)

    @property
    def converged(self) -> bool:
        """Whether `n_iter` values were reported, or the last gain is below `tol`."""
        return self.iter == self.n_iter or _compute_gain(self.history) < self.tol


def _compute_gain(history: deque[float] | list[float]) -> float:
    return history[-1] - history[-2] if len(history) > 1 else math.nan


def print_iteration(history: deque[float] | list[float]) -> None:
    """Print the number of values, the last one, and its gain."""
    gain = _compute_gain(history)
    print(f"{len(history):>10} {history[-1]:>16.8f} {gain:>+16.8f}", file=sys.stderr)
