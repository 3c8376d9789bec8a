"""The CUDA backend beside dynamax and pomegranate on one GPU, and beside the CPU backend."""

import functools
import itertools
import math
import multiprocessing
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import torch

import markovia as mk

from . import peers
from .cases import EM_ITERATIONS, OPERATIONS, Case
from .grid import take_prefix
from .parallel_scan import ScanCompiler, prepare_parallel_scan
from .timing import time_call, time_median

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch and other processes share the GPU.
os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.5"

FAMILIES = [("categorical", 8), ("diagonal", 4)]
STATE_COUNTS = [4, 16, 64, 256, 512]
LAYOUTS = {"long": [1 << 20], "batch": [256] * 4096}
_MAX_PAIR_COUNT = 1 << 28  # For a peer that holds several arrays of T x N x N numbers.
_MAX_SEQUENTIAL_STEP_COUNT = {"dynamax": 8192, "pomegranate": 512}


def build_problem(case, lengths):
    model = Case(case.family, case.size, case.states, "long", scale=0.001).build_problem()[0]
    return model, model.sample(lengths, seed=0).observations


def move_to_gpu(values):
    return torch.tensor(values, device="cuda")


def synchronize_after(call):
    def run_and_synchronize():
        result = call()
        torch.cuda.synchronize()
        return result

    return run_and_synchronize


def prepare_peers(compiler, model, data, operation):
    """By name, each peer's data, call and reader. One that goes step by step, or that would run out
    of memory, gets a prefix of the data."""
    step_count, prepared = len(data.values), {}
    pair_fraction = min(_MAX_PAIR_COUNT / (step_count * model.n_states**2), 1)
    for name, prepare in {
        "dynamax": lambda part: peers.prepare_dynamax(model, part)[operation],
        "parallel scan": lambda part: prepare_parallel_scan(compiler, model, part, operation),
        "pomegranate": lambda part: peers.prepare_pomegranate(model, part, "cuda")[operation],
    }.items():
        if name == "parallel scan" and (operation == "viterbi" or (len(data) > 1 > pair_fraction)):
            continue  # It has no Viterbi, and gains nothing on a batch that fills the GPU.
        holds_pairs = name == "parallel scan" or (
            name == "pomegranate" and operation in ("smooth", "em")
        )
        fraction = pair_fraction if holds_pairs else 1
        if len(data) == 1:
            fraction = min(fraction, _MAX_SEQUENTIAL_STEP_COUNT.get(name, math.inf) / step_count)
        part = take_prefix(data, fraction)
        prepared[name] = part, *prepare(part)
    return prepared


def validate_answer(name, operation, model, data, result, read):
    """Assert that a peer's result matches markovia's. Paths may differ where they tie."""
    data = mk.Sequences(move_to_gpu(data.values), data.lengths)
    if operation == "em":
        iterations = 1 if name == "pomegranate" else EM_ITERATIONS
        fit = mk.baum_welch(model, data, iterations=iterations, tolerance=None)
        is_used = fit.occupancy > 1e-3  # A prefix may not visit every state.
        actual, expected = read(result)[is_used], fit.model.transitions[is_used]
    elif operation == "viterbi":
        actual = model.log_joint(data, torch.from_dlpack(result).reshape(-1).numpy(force=True))
        expected = model.viterbi(data).log_probability
    else:
        expected = model.smooth(data) if operation == "smooth" else model.log_likelihood(data)
        actual = torch.from_dlpack(result).reshape(expected.shape)
    expected = torch.as_tensor(expected)
    assert torch.allclose(torch.as_tensor(actual).to(expected), expected, 1e-6, 1e-6)


def time_peer(name, operation, model, data, call, read):
    """Seconds a step, or None for a peer that fails or is wrong."""
    try:
        result, elapsed = time_call(call := synchronize_after(call))
        elapsed = time_median(call, 0.05, 1 if elapsed > 0.3 else 3)
        validate_answer(name, operation, model, data, result, read)
    except (AssertionError, ValueError, RuntimeError, multiprocessing.TimeoutError) as error:
        print(f"  {name} fails at {operation}: {type(error).__name__} {str(error)[:80]}")
        return None
    return elapsed / len(data.values)


def prepare_cells(cases):
    """Each case and operation with its model, data and peers, which are compiled in parallel."""
    cells, compilations = [], []
    with closing(ScanCompiler()) as compiler, ThreadPoolExecutor(4) as threads:
        for case, lengths in cases:
            model, data = build_problem(case, lengths)
            for operation in OPERATIONS:
                prepared = prepare_peers(compiler, model, data, operation)
                compilations.append(threads.submit(getattr, prepared["dynamax"][1], "executable"))
                cells.append((case, model, data, operation, prepared))
    for compilation in compilations:
        compilation.result()
    return cells


def compare_cases(cases):
    """Print a line for each operation of each (case, lengths) pair, and then a summary."""
    ratios = []
    for case, model, data, operation, prepared in prepare_cells(cases):
        call = synchronize_after(peers.prepare_markovia(model, data, move_to_gpu)[operation][0])
        call()
        ours = time_median(call, 0.05)
        times = {name: time_peer(name, operation, model, *each) for name, each in prepared.items()}
        times = {name: each * len(data.values) for name, each in times.items() if each}
        ratios.append(min(times.values()) / ours)
        theirs = ", ".join(f"{name} {1e3 * each:,.1f}" for name, each in times.items())
        print(
            f"{case!s:36} {operation:10} {1e3 * ours:7.2f} ms {ratios[-1]:7.1f}x  {theirs}",
            flush=True,
        )
        torch.cuda.empty_cache()
    mean = statistics.geometric_mean(ratios)
    print(f"{torch.cuda.get_device_name()}: geometric mean {mean:.1f}x, worst {min(ratios):.1f}x")


def compare_on_grid():
    shapes = itertools.product(LAYOUTS, FAMILIES, STATE_COUNTS)
    compare_cases([(Case(*family, n, layout), LAYOUTS[layout]) for layout, family, n in shapes])


def compare_on_other_shapes():
    """Shapes that the tilings were not tuned on."""
    compare_cases(
        [
            (Case("full", 13, 7, "batch"), [500] * 2000),
            (Case("poisson", 20, 33, "batch"), [100] * 10_000),
            (Case("categorical", 1000, 150, "batch"), [60] * 8000),
            (Case("diagonal", 39, 90, "batch"), [700] * 1000),
        ]
    )


def time_fits_with_transfers():
    """Training from an array on the host, on all the CPUs and on the GPU."""
    trainers = {
        "baum_welch": lambda model, x, device: mk.baum_welch(
            model, x, iterations=10, tolerance=None, device=device
        ),
        "fit": lambda model, x, device: mk.fit(
            x,
            states=model.n_states,
            emission=mk.Gaussian.recipe(covariance="diagonal"),
            device=device,
        ),
    }
    for name, state_count, exponents in [
        ("baum_welch", 4, [4, 4.5, 5, 5.5, 6, 7]),
        ("baum_welch", 16, [4, 4.5, 5, 5.5, 6]),
        ("baum_welch", 64, [4, 4.5, 5, 6]),
        ("fit", 4, [5, 6, 7]),
    ]:
        for step_count in (round(10**exponent) for exponent in exponents):
            model, data = build_problem(Case("diagonal", 4, state_count, "long"), [step_count])
            calls = [
                functools.partial(trainers[name], model, data.values, d) for d in ("cpu", "cuda")
            ]
            cpu_time, gpu_time = (min(time_call(call)[1] for _ in range(2)) for call in calls)
            print(
                f"{name:10} {state_count:3} states {step_count:11,} steps:"
                f" {mk.get_threads()} threads {cpu_time:7.3f} s, GPU {gpu_time:7.3f} s,"
                f" {cpu_time / gpu_time:5.1f}x",
                flush=True,
            )


BENCHMARKS = [compare_on_grid, time_fits_with_transfers, compare_on_other_shapes]
