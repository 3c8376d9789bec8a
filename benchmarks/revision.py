"""The working tree against a git revision of it, interleaved in one run.

Each version runs in a process of its own, so this module imports markovia only inside functions,
and uses only its public interface.
"""

import functools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
ROUND_COUNT = 15
ROUND_SECONDS = 0.02
MAX_SECONDS = 8  # Of one benchmark, after which it starts no round.


#: Family, symbols or columns, states and steps.
FIT_SHAPES = [
    ("diagonal", 1, 2, 300),
    ("poisson", 1, 3, 300),
    ("categorical", 12, 3, 1000),
    ("diagonal", 1, 3, 2500),
    ("diagonal", 3, 4, 2500),
    ("diagonal", 1, 5, 15_000),
    ("categorical", 30, 8, 20_000),
    ("poisson", 3, 12, 20_000),
    ("diagonal", 1, 2, 50_000),
    ("diagonal", 4, 30, 50_000),
]
SPARSE_SHAPES = {
    "left-to-right, 5 states": (False, 5, [100] * 4000),
    "left-to-right, 100 states": (False, 100, [500] * 40),
    "ring, 200 states, short": (True, 200, [200] * 50),
    "ring, 200 states, long": (True, 200, [50_000]),
}


def add_import_path(directory):
    sys.path.insert(0, directory)


def prepare_grid_call(case, operation, step_count=None):
    from .peers import prepare_markovia

    model, data = case.build_problem()
    data = model.sample([step_count], seed=0).observations if step_count else data
    return prepare_markovia(model, data)[operation][0]


def prepare_feature_call(emission_index, step_count, create_call):
    import markovia as mk

    levels = np.arange(1.0, 4)
    emission = [
        mk.Gaussian(3 * levels, levels),
        mk.StudentT(3 * levels, levels, degrees=4 + levels),
        mk.GaussianMixture(np.full((3, 2), 0.5), np.outer(levels, [3, 4]), np.ones((3, 2))),
        mk.NegativeBinomial(levels**3, levels),
        mk.Autoregressive(levels, levels[:, None] / 5, levels),
        mk.Product([mk.Gamma(levels, levels), mk.VonMises(levels, levels)]),
    ][emission_index]
    model = mk.HMM(np.full(3, 1 / 3), 0.9 * np.eye(3) + 0.1 / 3, emission)
    return create_call(model, model.sample(step_count, seed=0).observations)


def prepare_iterations(case):
    import markovia as mk

    model = case.build_problem()[0]
    x = model.sample(200, seed=0).observations
    return partial(mk.baum_welch, model, x, iterations=100, tolerance=None)


def prepare_default_fit(family, size, state_count, step_count):
    import markovia as mk

    from .cases import Case

    model = Case(family, size, state_count, "long", scale=0.01).build_problem()[0]
    x = model.sample(step_count, seed=0).observations
    return partial(mk.fit, x, states=state_count, emission=type(model.emission))


def prepare_large_count_fit():
    import markovia as mk

    emission = mk.NegativeBinomial([1e6, 2e6, 4e6], [20, 30, 40])
    x = mk.HMM(np.full(3, 1 / 3), 0.9 * np.eye(3) + 0.1 / 3, emission).sample(3000, seed=0)
    return partial(mk.fit, x.observations, states=3, emission=mk.NegativeBinomial)


def prepare_intervals():
    import markovia as mk

    emission = mk.Gaussian(3.0 * np.arange(6), np.ones(6))
    model = mk.HMM(np.full(6, 1 / 6), 0.8 * np.eye(6) + 0.2 / 6, emission)
    fit = mk.baum_welch(model, model.sample(5000, seed=0).observations)
    return lambda: replace(fit).intervals()


def prepare_embedded_training():
    from .features import create_words, prepare_embedded_iteration

    return prepare_embedded_iteration(create_words(), 20_000)


def prepare_sparse_call(is_ring, state_count, lengths, operation):
    """A ring with three edges from each state, or a left-to-right chain with two."""
    import markovia as mk

    from .peers import prepare_markovia

    identity, rate = np.eye(state_count), state_count / max(lengths)
    if is_ring:
        start, transitions = identity.mean(0), sum(np.roll(identity, k, 1) for k in range(3)) / 3
    else:
        start, transitions = identity[0], (1 - rate) * identity + rate * np.eye(state_count, k=1)
        transitions[-1, -1] = 1.0
    means = np.random.default_rng(0).normal(0, 2, state_count)
    model = mk.HMM(start, transitions, mk.Gaussian(means, np.ones(state_count)))
    return prepare_markovia(model, model.sample(lengths, seed=0).observations)[operation][0]


def prepare_first_fit():
    import markovia as mk

    from .engine import FIRST_FIT, run_python

    def run_first_fit():
        with tempfile.TemporaryDirectory() as cache:
            source = str(Path(mk.__file__).parents[1])
            run_python("-c", FIRST_FIT, NUMBA_CACHE_DIR=cache, PYTHONPATH=source)

    return run_first_fit


@functools.cache
def list_benchmarks():
    """By name, a function that builds the call to time."""
    import markovia as mk

    from .cases import OPERATIONS, Case, list_core_cases

    benchmarks = {}
    other_cases = [Case("full", 3, 4, "long"), Case("diagonal", 39, 3, "short")]
    for operation in OPERATIONS:
        for case in [*list_core_cases(), *other_cases, Case("poisson", 1, 3, "short")]:
            benchmarks[f"{case}: {operation}"] = partial(prepare_grid_call, case, operation)
        for family, size in ("categorical", 4), ("diagonal", 1):
            case = Case(family, size, 3, "long", scale=0.01)
            name = f"{family}, 10 steps: {operation}"
            benchmarks[name] = partial(prepare_grid_call, case, operation, 10)

    def train_model(model, values):
        return partial(mk.baum_welch, model, values, iterations=10, tolerance=None)

    features = {
        "fit": lambda _, x: partial(mk.fit, x, states=3, emission=mk.Gaussian),
        "segments": lambda model, x: partial(model.segments, x),
        "n_best": lambda model, x: partial(model.n_best, x, 5),
        "sample": lambda model, x: partial(model.sample, len(x), seed=0),
        "sample_paths": lambda model, x: partial(model.sample_paths, x, seed=0),
        "sample_paths, 10": lambda model, x: partial(model.sample_paths, x, 10, seed=0),
        "residuals": lambda model, x: partial(model.residuals, x),
        "stream, one step": lambda model, x: partial(model.stream().update, x.item(0)),
        "stream, lag 10": lambda model, x: lambda: model.stream(lag=10).update(x),
        "stream, decoding": lambda model, x: lambda: model.stream(decode=True).update(x),
        "fit_chain": lambda _, x: partial(mk.fit_chain, x.astype(int)),
    }
    for step_count in 300, 50_000:
        for name, create_call in features.items():
            arguments = 0, step_count, create_call
            benchmarks[f"{name}, {step_count:,} steps"] = partial(prepare_feature_call, *arguments)
        for index, family in enumerate(["Gaussian", "t", "mixture", "NB", "AR", "product"]):
            name = f"10 iterations, {family}, {step_count:,} steps"
            benchmarks[name] = partial(prepare_feature_call, index, step_count, train_model)
    for family, size in ("diagonal", 1), ("poisson", 1), ("categorical", 12):
        case = Case(family, size, 3, "long", scale=0.01)
        benchmarks[f"100 iterations, {family}, 200 steps"] = partial(prepare_iterations, case)
    for shape in FIT_SHAPES:
        name = "default fit, {} {}, {} states, {:,} steps".format(*shape)
        benchmarks[name] = partial(prepare_default_fit, *shape)
    for name, shape in SPARSE_SHAPES.items():
        for operation in "likelihood", "smooth", "em":
            benchmarks[f"{name}: {operation}"] = partial(prepare_sparse_call, *shape, operation)
    return benchmarks | {
        "negative binomial, counts in the millions": prepare_large_count_fit,
        "intervals, 6 states": prepare_intervals,
        "embedded_baum_welch": prepare_embedded_training,
        "first fit, compiling": prepare_first_fit,
    }


@functools.lru_cache(maxsize=1)
def get_warm_call(name):
    call = list_benchmarks()[name]()
    call()
    return call


def migrate_to_core(index):
    """Move this thread, and leave it unpinned. Shared cores differ in speed for minutes."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[index % len(cores)]])
        os.sched_setaffinity(0, cores)


def time_round(name, index):
    """The median seconds of the calls that fit in one round."""
    call, times = get_warm_call(name), []
    migrate_to_core(index)
    deadline = time.perf_counter() + ROUND_SECONDS
    while (start_time := time.perf_counter()) < deadline or not times:
        call()
        times.append(time.perf_counter() - start_time)
    return statistics.median(times)


def compare_with_revision(revision, substrings):
    """Print the time of each benchmark whose name has one of `substrings`, in both versions."""
    command = ["git", "-C", ROOT, "archive", "--end-of-options", revision, "src"]
    archive = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    create_pool = partial(
        ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"), add_import_path
    )
    with (
        tempfile.TemporaryDirectory() as directory,
        tarfile.open(fileobj=BytesIO(archive)) as files,
        create_pool([str(ROOT / "src")]) as current,
        create_pool([f"{directory}/src"]) as previous,
    ):
        files.extractall(directory)
        ratios = {}
        for name in list_benchmarks():
            if any(substring in name for substring in substrings):
                rounds = []
                while len(rounds) < ROUND_COUNT and np.sum(rounds) < MAX_SECONDS:
                    arguments = time_round, name, len(rounds)
                    rounds.append(
                        [pool.submit(*arguments).result() for pool in (current, previous)]
                    )
                ratios[name] = statistics.median(new / old for new, old in rounds)
                microseconds = 1e6 * np.median(rounds, axis=0)[0]
                print(f"{name:50} {microseconds:12,.1f} us {ratios[name]:7.3f}x", flush=True)
    slowest = max(ratios, key=ratios.get)
    mean = statistics.geometric_mean(ratios.values())
    print(
        f"time relative to {revision}: geometric mean {mean:.3f}x, "
        f"worst {ratios[slowest]:.2f}x ({slowest})"
    )
