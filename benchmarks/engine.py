"""The engine away from the grid: threads, sparsity, log space, memory and startup."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
from scipy import sparse

import markovia as mk

from . import peers
from .cases import OPERATIONS, Case
from .revision import FIT_SHAPES, prepare_default_fit
from .timing import time_call, time_interleaved, time_median

THREAD_CASES = [
    Case(*shape, layout)
    for layout in ("short", "long")
    for shape in [("categorical", 4, 4), ("diagonal", 13, 16)]
]
FIRST_DATA = (
    "import numpy as np; x = np.random.default_rng(0).normal(size=(300, 1)) + "
    "np.arange(300)[:, None] // 50 % 2 * 3\n"
)
FIRST_FIT = FIRST_DATA + "import markovia as mk; mk.fit(x, states=2, emission=mk.Gaussian)"


def _compare_thread_counts(call):
    """The speedup of all the threads over one."""
    one, many = time_interleaved(*(lambda n=n: (mk.set_threads(n), call()) for n in (1, None)))
    return f"{one / many:.2f}x"


def measure_fit_threads():
    for shape in FIT_SHAPES[3:-1]:
        print(f"fit, {shape}: {_compare_thread_counts(prepare_default_fit(*shape))}", flush=True)


def measure_gil_fraction():
    """The time on one thread outside the task and planning kernels, which release the GIL."""
    from markovia.backends.cpu import chunking, planning
    from markovia.backends.cpu.kernels import chunks, tasks

    get_kernel, kernel_times, extra_times = tasks.get_task_kernel, [], []

    def run_timed(kernel, *arguments):
        result, elapsed = time_call(partial(kernel, *arguments))
        kernel_times.append(elapsed)
        return result

    def run_task(kernel, parameters, memory, table, blocks, *arguments):
        """A call with no blocks takes as long as the conversion of the arguments."""
        elapsed = time_call(partial(kernel, parameters, memory, table, blocks[:0], *arguments))[1]
        extra_times.append(elapsed)
        return run_timed(kernel, parameters, memory, table, blocks, *arguments)

    mk.set_threads(1)
    with ExitStack() as stack:
        stack.enter_context(
            patch.object(tasks, "get_task_kernel", lambda *key: partial(run_task, get_kernel(*key)))
        )
        for module, name in [
            (chunking, "fill_sequence_chunks"),
            (chunks, "_sort_by_digit"),
            (planning, "measure_lengths"),
            (planning, "fill_block_table"),
        ]:
            stack.enter_context(
                patch.object(module, name, partial(run_timed, getattr(module, name)))
            )
        for case in THREAD_CASES:
            calls, fractions = peers.prepare_markovia(*replace(case, scale=20).build_problem()), []
            for name, (call, _) in calls.items():
                call()
                kernel_times.clear()
                extra_times.clear()
                elapsed = sum(time_call(call)[1] for _ in range(3)) - sum(extra_times)
                released = sum(kernel_times) - sum(extra_times)
                fractions.append(f"{name} {1 - released / elapsed:.1%}")
            print(f"{case}: {', '.join(fractions)}", flush=True)
    mk.set_threads(None)


def measure_threads():
    for case in THREAD_CASES:
        calls = peers.prepare_markovia(*replace(case, scale=2 * mk.get_threads()).build_problem())
        speedups = [_compare_thread_counts(call) for call, _ in calls.values()]
        print(f"{case}: {', '.join(map(' '.join, zip(OPERATIONS, speedups, strict=True)))}")


def _compare_with_peer(model, data, peer):
    ours, theirs = peers.prepare_markovia(model, data), peer(model, data)
    for operation in OPERATIONS[:2]:
        expected = ours[operation][1](ours[operation][0]())
        np.testing.assert_allclose(
            theirs[operation][1](theirs[operation][0]()), expected, rtol=1e-8
        )
    return ", ".join(
        f"{name} {time_median(theirs[name][0], min_count=1) / time_median(ours[name][0]):.1f}x"
        for name in ours
    )


def measure_sparse_transitions():
    states = 1000
    transitions = sum(np.roll(np.eye(states), k, axis=1) for k in range(3)) / 3
    model = mk.HMM(
        np.full(states, 1 / states),
        transitions,
        mk.Categorical(np.random.default_rng(0).dirichlet(np.ones(8), states)),
    )
    print(
        "1,000 states, given dense:",
        _compare_with_peer(model, model.sample([300], seed=0).observations, peers.prepare_hmmlearn),
    )
    states = 10_000
    transitions = sum(
        sparse.eye_array(states, k=k) + sparse.eye_array(states, k=k - states) for k in (1, 2)
    )
    model = mk.HMM(
        np.full(states, 1 / states),
        (transitions + sparse.eye_array(states)) / 3,
        mk.Poisson(np.arange(states) % 17 + 1),
    )
    x = model.sample(1000, seed=0).observations
    print(
        "10,000 states: likelihood "
        f"{time_median(lambda: model.log_likelihood(x)) / 30e6 * 1e9:.1f} ns an edge"
    )


def measure_log_space():
    rng = np.random.default_rng(0)
    for states in 3, 16, 64:
        transitions = np.triu(rng.random((states, states))) + 1000 * np.eye(states)
        model = mk.HMM(
            np.eye(states)[0],
            transitions / transitions.sum(1, keepdims=True),
            mk.Gaussian(np.arange(states), np.ones(states)),
        )
        x = rng.uniform(0, states, 3_000_000 // states**2 // 100 * 100 + 1000)
        for name, lengths in ("long", [len(x)]), ("short", [100] * (len(x) // 100)):
            print(
                f"{states} one-way states, {name}, against log mode:",
                _compare_with_peer(model, mk.Sequences(x, lengths), peers.prepare_hmmlearn_log),
            )


def measure_small_calls():
    for family, size in ("categorical", 4), ("diagonal", 1):
        model, data = Case(family, size, 3, "long", scale=1e-3).build_problem()
        peer, x = peers.convert_to_hmmlearn(model), data.values[:10].reshape(10, 1)
        for ours, theirs in (
            (model.log_likelihood, peer.score),
            (model.viterbi, peer.decode),
            (model.smooth, peer.predict_proba),
        ):
            calls = partial(ours, x), partial(theirs, x)
            (own_time, peer_time), interleaved_times = (
                (time_median(call, min_count=200) for call in calls),
                time_interleaved(*calls),
            )
            print(
                f"{family} {ours.__name__}: {own_time * 1e6:.0f} microseconds, "
                f"{peer_time / own_time:.1f}x; "
                f"{interleaved_times[1] / interleaved_times[0]:.1f}x interleaved"
            )


def run_python(*arguments, **environment):
    """A new process's output, and the seconds it took."""
    command = [sys.executable, *map(str, arguments)]
    return time_call(
        lambda: (
            subprocess.run(
                command, env=os.environ | environment, check=True, capture_output=True, text=True
            ).stdout
        )
    )


def measure_memory():
    code = """
import sys, numpy as np, markovia as mk
rng = np.random.default_rng(0)
emission = mk.Categorical(rng.dirichlet(np.ones(4), 12))
model = mk.HMM(np.full(12, 1 / 12), 0.9 * np.eye(12) + 0.1 / 12, emission)
em = lambda x: mk.baum_welch(model, x, iterations=1)
call = {"likelihood": model.log_likelihood, "viterbi": model.viterbi, "em": em}[sys.argv[1]]
x = rng.integers(4, size=int(sys.argv[2]), dtype=np.uint8)
call(x[:100_000])
kilobytes = lambda name: int(open("/proc/self/status").read().split(name + ":")[1].split()[0])
before = kilobytes("VmRSS")
output = getattr(call(x), "indices", x[:0]).nbytes
print(round(((kilobytes("VmHWM") - before) * 1024 - output) / 1e6), end="")
"""
    for steps in 60_000_000, 600_000_000:
        print(
            f"{steps:,} steps, MB:",
            *(
                f"{name} {run_python('-c', code, name, steps)[0]}"
                for name in ("likelihood", "viterbi", "em")
            ),
        )


def measure_startup():
    ours = FIRST_FIT
    theirs = FIRST_DATA + "from hmmlearn import hmm; hmm.GaussianHMM(2).fit(x)"
    scripts = {
        "import": ["-c", "import markovia"],
        "help": ["-m", "markovia", "--help"],
        "fit": ["-c", ours],
        "hmmlearn's fit": ["-c", theirs],
    }
    for name, arguments in scripts.items():
        print(f"{name}: {min(run_python(*arguments)[1] for _ in range(4)):.2f} s")
    with tempfile.TemporaryDirectory() as cache:
        print(f"first fit, compiling: {run_python('-c', ours, NUMBA_CACHE_DIR=cache)[1]:.1f} s")
        second_time = run_python("-c", ours.replace("states=2", "states=5"), NUMBA_CACHE_DIR=cache)[
            1
        ]
        print(f"then with another state count: {second_time:.1f} s")


def measure_interruption():
    model, data = Case("diagonal", 1, 255, "long", scale=100).build_problem()
    mk.baum_welch(model, data.values[:20_000], iterations=1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
    start_time = time.perf_counter()
    with suppress(KeyboardInterrupt):
        mk.baum_welch(model, data, tolerance=None)
    print(f"Ctrl-C was handled after {time.perf_counter() - start_time - 1:.2f} s")


def measure_without_avx512():
    code = """
import statistics
from benchmarks import cases, peers, timing
problems = [case.build_problem() for case in cases.list_core_cases()[1::2]]
calls = [call for each in problems for call, _ in peers.prepare_markovia(*each).values()]
print(statistics.geometric_mean((call(), timing.time_median(call, 0.1))[1] for call in calls))
"""
    avx2_environment = {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2",
    }
    avx2_time, native_time = (float(run_python("-c", code, **e)[0]) for e in (avx2_environment, {}))
    print(f"AVX2 takes {avx2_time / native_time:.2f}x as long")


BENCHMARKS = [
    measure_threads,
    measure_fit_threads,
    measure_gil_fraction,
    measure_sparse_transitions,
    measure_log_space,
    measure_small_calls,
    measure_memory,
    measure_startup,
    measure_interruption,
    measure_without_avx512,
]
