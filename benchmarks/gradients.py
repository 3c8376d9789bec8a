"""A loss and its gradient through `markovia.torch`, against PyTorch, in float64 on the CPU."""

import numpy as np
import torch
from torch.nn import functional

from markovia.torch import compute_log_partition

from .timing import time_median

STATE_COUNTS = 5, 16, 64


def run_plain_recursion(scores, transitions):
    """The forward recursion, for autograd. `unbind` avoids a backward pass quadratic in T."""
    steps = scores.unbind(1)
    matrices = transitions.unbind(1) if transitions.ndim == 4 else [transitions] * (len(steps) - 1)
    alpha = steps[0]
    for step_scores, matrix in zip(steps[1:], matrices, strict=True):
        alpha = torch.logsumexp(alpha[:, :, None] + matrix, 1) + step_scores
    return alpha.logsumexp(1)


def build_ctc_topology(targets, dtype):
    """Each state's class, and the log weights of CTC, for targets of equal length and blank 0."""
    classes = functional.pad(torch.stack([0 * targets, targets], 2).flatten(1), (0, 1))
    states = torch.arange(classes.shape[1])
    jumps, is_different = states - states[:, None], classes[:, :, None] != classes[:, None]
    allowed = {
        "transitions": ((jumps == 0) | (jumps == 1) | ((jumps == 2) & is_different))[:, None],
        "start": states < 2,
        "end": states >= len(states) - 2,
    }
    return classes, {name: mask.to(dtype).log() for name, mask in allowed.items()}


def _create_parameter(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def _time_best_round(markovia_call, pytorch_call):
    """Milliseconds for each. The rounds alternate, so that a slow period does not favor either.

    PyTorch can be faster on one thread: on small tensors, or when the cores are shared.
    """
    rounds = []
    for thread_count in [1, torch.get_num_threads()] * 3:
        torch.set_num_threads(thread_count)
        rounds.append([time_median(call, 0.05, 1) for call in (markovia_call, pytorch_call)])
    return 1e3 * np.min(rounds, axis=0)


def _print_row(name, functions, *inputs):
    """Check that markovia's function and PyTorch's agree, and time both."""
    calls = [lambda f=f: torch.autograd.grad(f(*inputs).sum(), inputs) for f in functions]
    torch.testing.assert_close(*(call() for call in calls))
    markovia, pytorch = _time_best_round(*calls)
    print(f"| {name} | {markovia:,.2f} | {pytorch:,.2f} | {pytorch / markovia:.1f}x |", flush=True)


def _compare_with_recursion(sizes, is_varying):
    torch.manual_seed(0)
    for batch_size, step_count in sizes:
        for state_count in STATE_COUNTS:
            leading_shape = (batch_size, step_count - 1) if is_varying else ()
            _print_row(
                f"{batch_size:,} x {step_count:,} steps, {state_count} states",
                [compute_log_partition, run_plain_recursion],
                _create_parameter(batch_size, step_count, state_count),
                _create_parameter(*leading_shape, state_count, state_count),
            )


def measure_shared_transitions():
    _compare_with_recursion([(1, 100), (8, 50), (32, 200), (512, 100), (1, 10_000)], False)


def measure_step_transitions():
    _compare_with_recursion([(8, 50), (32, 200), (1, 10_000)], True)


def measure_ctc():
    torch.manual_seed(0)
    for batch_size, step_count, label_count in (8, 100, 10), (32, 500, 50):
        targets = torch.randint(1, 32, (batch_size, label_count))
        classes, topology = build_ctc_topology(targets, torch.float64)
        indices = classes[:, None].expand(-1, step_count, -1)
        lengths = [step_count] * batch_size, [label_count] * batch_size

        def compute_loss(logits, indices=indices, topology=topology):
            return -compute_log_partition(logits.log_softmax(2).gather(2, indices), **topology)

        def compute_builtin_loss(logits, targets=targets, lengths=lengths):
            log_probabilities = logits.log_softmax(2).transpose(0, 1)
            return functional.ctc_loss(log_probabilities, targets, *lengths, reduction="none")

        name = f"{batch_size} x {step_count} steps, {label_count} labels"
        logits = _create_parameter(batch_size, step_count, 32)
        _print_row(name, [compute_loss, compute_builtin_loss], logits)


BENCHMARKS = [measure_shared_transitions, measure_step_transitions, measure_ctc]
