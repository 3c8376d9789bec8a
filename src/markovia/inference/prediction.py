"""One step through transitions that may vary."""

import numpy as np

from ..backends.selection import get_backend
from ..backends.table import TransitionTable
from ..core.arrays import Floats, Integers
from ..core.special import logsumexp


def propagate_log_messages(table: TransitionTable, messages: Floats, steps: Integers) -> Floats:
    """Advance each row of log `messages` through the transition into its entry of `steps`."""
    if not table.is_varying:
        return get_backend().propagate_log_messages(table, messages)
    result = np.empty(messages.shape)
    for rows in table.split_steps(len(steps)):
        terms = messages[rows, None, :] + table.compute_step_log_matrices(steps[rows]).mT
        result[rows] = logsumexp(terms.reshape(-1, table.state_count)).reshape(len(terms), -1)
    return result
