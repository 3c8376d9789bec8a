"""Explicit durations, visits and Hamilton's model: published maxima, peers and scaling."""

import multiprocessing
import resource
import shutil
import statistics
import subprocess
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from scipy.linalg import expm
from scipy.optimize import minimize

import markovia as mk

from .datasets import DATA_DIRECTORY
from .timing import time_call, time_interleaved, time_median

JUMPS = np.array([[0, 1, 0, 1], [1, 0, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]])
HAMILTON = mk.Autoregressive.recipe(order=4, switching="mean")
#: Prints the -2 log L and the median seconds of msm's default fit, which includes its Hessian.
MSM_SCRIPT = """
library(msm)
cav <- read.csv(commandArgs(TRUE)[1])
q <- rbind(c(0, 1, 0, 1), c(1, 0, 1, 1), c(0, 1, 0, 1), c(0, 0, 0, 0))
run <- function() msm(state ~ years, PTNUM, cav, qmatrix = q, gen.inits = TRUE)
cat(format(run()$minus2loglik, digits = 12), median(replicate(7, system.time(run())[3])))
"""


def read_series(name):
    return pd.read_csv(DATA_DIRECTORY / "series" / f"{name}.csv")


def read_check_ups(frame, column="state", labels=None):
    return mk.Sequences.from_frame(frame, column, sequence="PTNUM", time="years", labels=labels)


def measure_published_maxima():
    cav, free = read_series("cav"), np.nan
    is_first = cav.firstobs == 1
    cav = cav.assign(grade=cav.state.mask(is_first), known=cav.state.where(is_first))
    errors = [[free, free, 0, 0], [free, free, free, 0], [0, free, free, 0], [0, 0, 0, 1]]
    fit = partial(mk.fit, pseudocounts=0)
    for name, target, call in [
        (
            "response times",
            -85.779368,
            partial(
                fit,
                read_series("speed").rt,
                states=2,
                emission=mk.Gaussian,
                durations=mk.NegativeBinomial,
            ),
        ),
        (
            "GNP",
            -181.26339,
            partial(fit, read_series("gnp").growth, states=2, emission=HAMILTON, stationary=True),
        ),
        (
            "misclassified check-ups",
            -3933.737902 / 2,
            partial(
                fit,
                read_check_ups(cav, "grade", "known"),
                states=[1, 2, 3, 4],
                emission=mk.Categorical,
                topology=np.triu(JUMPS),
                exact_states=[4],
                fixed={"probabilities": errors},
            ),
        ),
    ]:
        results, times = zip(
            *(time_call(partial(call, seed=seed)) for seed in range(20)), strict=True
        )
        values = np.array([each.log_likelihood for each in results])
        print(
            f"{name}: {np.count_nonzero(values > target - 1e-4)} of 20 reach {target:.6f}; "
            f"from {values.min():.6f} to {values.max():.6f}; {statistics.median(times):.2f} s"
        )


def compare_hamilton():
    from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression

    x = read_series("gnp").growth.to_numpy()

    def fit_peer():
        return MarkovAutoregression(x, 2, 4, switching_ar=False).fit()

    fit = partial(mk.fit, x, states=2, emission=HAMILTON, stationary=True, pseudocounts=0)
    calls = {"default": fit, "one start, as statsmodels has": partial(fit, restarts=1)}
    *times, peer_time = time_interleaved(*calls.values(), fit_peer, min_seconds=15)
    for (name, call), elapsed in zip(calls.items(), times, strict=True):
        np.testing.assert_allclose(call().log_likelihood, fit_peer().llf, atol=1e-4)
        print(f"{name}: {elapsed:.3f} s, statsmodels {peer_time:.2f} s, {peer_time / elapsed:.1f}x")


def fit_with_scipy(cav):
    """-2 log L by BFGS on the log rates, with one batched `expm` for each evaluation."""
    is_pair = cav.PTNUM.to_numpy()[1:] == cav.PTNUM.to_numpy()[:-1]
    intervals, indices = np.unique(np.diff(cav.years)[is_pair], return_inverse=True)
    states = cav.state.to_numpy() - 1

    def compute_deviance(log_rates):
        rates = np.zeros((4, 4))
        rates[JUMPS > 0] = np.exp(log_rates)
        matrices = expm((rates - np.diag(rates.sum(axis=1))) * intervals[:, None, None])
        return -2 * np.log(matrices[indices, states[:-1][is_pair], states[1:][is_pair]]).sum()

    return minimize(compute_deviance, np.full(JUMPS.sum(), np.log(0.15)), method="BFGS").fun


def compare_panel():
    cav = read_series("cav")

    def fit():
        return mk.fit_panel(read_check_ups(cav), topology=JUMPS)

    expected = -2 * fit().log_likelihood
    times = time_median(fit, 1), time_median(lambda: fit().intervals(), 1)
    peers = {"SciPy": time_call(partial(fit_with_scipy, cav))}
    if shutil.which("Rscript"):
        command = ["Rscript", "-e", MSM_SCRIPT, DATA_DIRECTORY / "series" / "cav.csv"]
        peers["msm"] = map(
            float, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()
        )
    print(f"-2 log L {expected:.6f} in {times[0]:.3f} s, or {times[1]:.3f} s with intervals")
    for name, (value, elapsed) in peers.items():
        np.testing.assert_allclose(value, expected, atol=1e-3)
        print(f"{name}: {elapsed:.2f} s, {elapsed / times[0]:.1f}x, {elapsed / times[1]:.1f}x")


def prepare_large_fit(name, step_count):
    rng, emission = np.random.default_rng(0), mk.Gaussian([0, 1.5, 3], np.ones(3))
    if name == "durations":
        durations = mk.NegativeBinomial([80, 100, 120], [10, 10, 10])
        model = mk.HMM(np.full(3, 1 / 3), (1 - np.eye(3)) / 2, emission, durations=durations)
        x = model.sample(step_count, seed=rng).observations
        return partial(mk.fit, x, states=3, emission=mk.Gaussian, durations=mk.NegativeBinomial)
    model = mk.ContinuousHMM([1, 0, 0], [[0, 0.2, 0.05], [0.2, 0, 0.3], [0.1, 0.1, 0]], emission)
    times = rng.exponential(1, (step_count // 10, 10)).cumsum(axis=1).ravel()
    states, data = model.sample([10] * (step_count // 10), times=times, seed=rng)
    if name == "panel":
        return partial(mk.fit_panel, data.with_values(states))
    return partial(mk.fit, data, states=3, emission=mk.Gaussian)


def time_large_fit(name, step_count):
    prepare_large_fit(name, 1000)()
    elapsed = time_call(prepare_large_fit(name, step_count))[1]
    return f"{elapsed:.1f} s and {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB"


def measure_scaling():
    """Each fit has a process of its own, whose peak memory includes the libraries."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in "panel", "hidden visits", "durations":
            for step_count in 100_000, 1_000_000:
                result = pool.submit(time_large_fit, name, step_count).result()
                print(f"{name}, {step_count:,} steps: {result}", flush=True)


BENCHMARKS = [measure_published_maxima, compare_hamilton, compare_panel, measure_scaling]
