"""The estimators against hmmlearn's: iterations, loops over restarts, and hmmlearn's own tests."""

import collections
import copy
import logging
import os
import re
import subprocess
import sys
from functools import partial

import numpy as np
from hmmlearn import base, hmm, vhmm
from numpy.testing import assert_allclose

import markovia as mk
from markovia import estimators
from markovia.estimators.initialization import clear_search_cache

from . import peers
from .cases import Case
from .timing import time_call, time_interleaved

ITERATION_COUNT = 10
#: The state count, the column count, and the lengths of the sequences.
SHAPES = [(3, 1, [1000]), (4, 3, [50] * 200), (5, 2, [100_000]), (12, 8, [500] * 40)]
CHAIN_PRIORS = {"startprob_prior": 2.0, "transmat_prior": 1.5}


def _sample_data(name, state_count, column_count, lengths):
    rng = np.random.default_rng(0)
    shape = state_count, column_count
    emission = mk.Gaussian(rng.normal(0, 3, shape), np.ones(shape))
    if "Categorical" in name:
        emission = mk.Categorical(rng.dirichlet(np.ones(10 * column_count), state_count))
    elif "Poisson" in name:
        emission = mk.Poisson(rng.uniform(1, 30, shape))
    transitions = 0.8 * np.eye(state_count) + 0.2 / state_count
    model = mk.HMM(np.full(state_count, 1 / state_count), transitions, emission)
    return model.sample(lengths, seed=0).observations.values.reshape(sum(lengths), -1)


def _compare_iterations(module, name, **options):
    """Each side runs `fit` from one start. hmmlearn has the faster of its implementations."""
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    ratios = []
    for state_count, column_count, lengths in SHAPES:
        X = _sample_data(name, state_count, column_count, lengths)
        start = getattr(module, name)(state_count, n_iter=1, random_state=0, **options)
        start.fit(X, lengths).set_params(init_params="", n_iter=ITERATION_COUNT, tol=-np.inf)
        start.monitor_ = base.ConvergenceMonitor(-np.inf, ITERATION_COUNT, False)
        starts = [estimators.from_hmmlearn(start)]
        starts += [copy.deepcopy(start).set_params(implementation=k) for k in ("log", "scaling")]
        calls = [lambda each=each: copy.deepcopy(each).fit(X, lengths) for each in starts]  # noqa: B023
        if name not in ("GMMHMM", "PoissonHMM"):  # The manual shows hmmlearn's faults in those.
            assert_allclose(calls[0]().transmat_, calls[1]().transmat_, atol=1e-8)
        own_seconds, *peer_seconds = time_interleaved(*calls)
        ratios.append(min(peer_seconds) / own_seconds)
    label = f"{name} {options.get('covariance_type', '')}"
    print(f"{label}: " + ", ".join(f"{ratio:.1f}x" for ratio in ratios), flush=True)
    return ratios


def _print_geometric_mean(ratios):
    print(f"geometric mean {np.exp(np.log(ratios).mean()):.1f}x, worst {np.min(ratios):.1f}x")


def measure_prior_iterations():
    compare = partial(_compare_iterations, hmm, **CHAIN_PRIORS)
    gaussian = {"means_weight": 1.0, "covars_prior": 0.5, "covars_weight": 10.0}
    ratios = [compare("GaussianHMM", covariance_type=k, **gaussian) for k in ("diag", "full")]
    ratios.append(compare("GMMHMM", n_mix=2, weights_prior=2.0, **gaussian))
    ratios.append(compare("PoissonHMM", lambdas_prior=2.0, lambdas_weight=0.5))
    ratios.append(compare("CategoricalHMM", emissionprob_prior=2.0))
    _print_geometric_mean(ratios)


def measure_variational_iterations():
    compare = partial(_compare_iterations, vhmm)
    ratios = [compare("VariationalGaussianHMM", covariance_type=k) for k in ("diag", "full")]
    _print_geometric_mean([*ratios, compare("VariationalCategoricalHMM", emissionprob_prior=1.0)])


def _loop_over_transitions(module, rolls):
    """50 fits of 15,000 die rolls, from random transitions, as in hmmlearn's casino example."""
    rng, scores = np.random.default_rng(0), []
    for seed in range(50):
        estimator = module.CategoricalHMM(2, random_state=seed, init_params="se")
        estimator.transmat_ = np.array([rng.dirichlet([0.9, 0.1]), rng.dirichlet([0.1, 0.9])])
        scores.append(estimator.fit(rolls).score(rolls))
    return scores


def _loop_over_seeds(name, module, X):
    estimator_type = getattr(module, name)
    fits = (estimator_type(n, random_state=seed).fit(X) for n in (2, 3, 4) for seed in range(10))
    return [each.score(X) for each in fits]


def measure_restart_loops():
    """Each library has its own defaults, so markovia also searches and converges."""
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    dice = mk.Categorical([[1 / 6] * 6, [0.1] * 5 + [0.5]])
    rolls = mk.HMM([1, 0], [[0.95, 0.05], [0.1, 0.9]], dice).sample(15_000, seed=0).observations
    loops = {"casino": (_loop_over_transitions, rolls[:, None])}
    for name, length in ("GaussianHMM", 1000), ("PoissonHMM", 100), ("PoissonHMM", 10_000):
        X = _sample_data(name, 3, 1, [length])
        loops[f"{name}, {length:,} steps"] = partial(_loop_over_seeds, name), X
    for label, (run_loop, X) in loops.items():
        run_loop(estimators, X)
        clear_search_cache()
        for module in estimators, hmm:
            scores, seconds = time_call(partial(run_loop, module, X))
            summary = f"best log-likelihood {max(scores):.1f}, median {np.median(scores):.1f}"
            print(f"{label}, {module.__name__}: {seconds:.2f} s, {summary}", flush=True)


def measure_overhead():
    model, data = Case("diagonal", 3, 8, "short", scale=4).build_problem()
    wrapped = estimators.from_hmmlearn(peers.convert_to_hmmlearn(model)).set_params(tol=None)
    core, arguments = peers.prepare_markovia(model, data), (data.values, data.lengths)
    methods = wrapped.score, wrapped.decode, wrapped.predict_proba, wrapped.fit
    for (name, (call, _)), method in zip(core.items(), methods, strict=True):
        plain, adapted = time_interleaved(call, partial(method, *arguments), min_seconds=2)
        print(f"{name}: {adapted / plain - 1:+.0%}")


def pytest_configure():
    """As a pytest plugin, this module replaces hmmlearn's classes."""
    for module in base, hmm, vhmm:
        for name in set(estimators.__all__) & vars(module).keys():
            setattr(module, name, getattr(estimators, name))


def run_hmmlearn_tests():
    """Count the outcomes. A failure for lack of a private name is counted apart."""
    command = [sys.executable, "-m", "pytest", "--pyargs", "hmmlearn.tests", "-p", __name__]
    command += ["-c", os.devnull, "-p", "no:cacheprovider", "-q", "--tb=no", "-rf"]
    environment = os.environ | {"HMMLEARN_SEED": "0", "COLUMNS": "400"}
    output = subprocess.run(command, env=environment, capture_output=True, text=True).stdout
    failures = collections.Counter(
        "a private name" if "has no attribute '_" in reason else name
        for name, reason in re.findall(r"^FAILED .*::(\w+)(.*)", output, re.MULTILINE)
    )
    print(output.splitlines()[-1], dict(failures), sep="\n")


BENCHMARKS = [
    measure_prior_iterations,
    measure_variational_iterations,
    measure_restart_loops,
    measure_overhead,
    run_hmmlearn_tests,
]
