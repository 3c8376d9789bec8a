"""The accuracy and speed of variational Bayes and online EM, on simulated data."""

import statistics
import tracemalloc
from functools import partial

import numpy as np

import markovia as mk
from markovia import estimators

from .timing import time_call

SIMULATION_COUNT = 100
FIRST_SEED = 1000  # The defaults were chosen on lower seeds.


def _draw_separated_model(family, rng):
    """2 to 5 states. Gaussian means are 4 to 8 deviations apart in the first of 1 to 3 columns."""
    count, stay = rng.integers(2, 6), rng.uniform(0.5, 0.95)
    transitions = stay * np.eye(count) + (1 - stay) * rng.dirichlet(np.full(count, 3), count)
    if family is mk.Gaussian:
        means = rng.normal(0, 2, (count, rng.integers(1, 4)))
        means[:, 0] = np.arange(count) * rng.uniform(4, 8)
        emission = mk.Gaussian(means, rng.uniform(0.5, 1.5, means.shape))
    elif family is mk.Poisson:
        emission = mk.Poisson((2.0 + 3 * np.arange(count)) ** 2)
    else:
        emission = mk.Categorical(np.kron(np.eye(count), [0.45, 0.45]) + 0.05 / count)
    return mk.HMM(np.full(count, 1 / count), transitions, emission)


def _count_estimator_states(estimator_type, x):
    X = x.reshape(len(x), -1)
    estimator = estimator_type(10, random_state=0).fit(X)
    return np.sum((estimator.transmat_posterior_ - estimator.transmat_prior_).sum(axis=1) > 0.5)


def _count_core_states(family, x):
    return mk.fit_variational(x, states=10, emission=family).model.n_states


def measure_state_counts():
    """How often a fit from 10 states ends with the true count, on 500 to 2,000 steps."""
    from hmmlearn import vhmm

    methods = [
        ("fit_variational", family, partial(_count_core_states, family))
        for family in (mk.Gaussian, mk.Categorical, mk.Poisson)
    ]
    for module in estimators, vhmm:
        count_states = partial(_count_estimator_states, module.VariationalGaussianHMM)
        methods.append((module.__name__, mk.Gaussian, count_states))
    for label, family, count_states in methods:
        successes, times = 0, []
        for seed in range(FIRST_SEED, FIRST_SEED + SIMULATION_COUNT):
            rng = np.random.default_rng(seed)
            model = _draw_separated_model(family, rng)
            x = model.sample(int(rng.integers(500, 2001)), seed=rng).observations
            count, seconds = time_call(partial(count_states, x))
            successes, times = successes + (count == model.n_states), [*times, seconds]
        median = statistics.median(times)
        print(
            f"{label}, {family.__name__}: {successes} of {SIMULATION_COUNT}, {median:.2f} s",
            flush=True,
        )


def measure_interval_coverage():
    """The fraction of 95% intervals that hold the truth, for 2 states and 1,000 steps."""
    for distance in 2, 6:
        emission = mk.Gaussian([0, distance], [1, 1])
        model = mk.HMM([0.5, 0.5], [[0.85, 0.15], [0.2, 0.8]], emission)
        widened, plain = [], []
        for seed in range(FIRST_SEED, FIRST_SEED + 2 * SIMULATION_COUNT):
            x = model.sample(1000, seed=seed).observations
            fit = mk.fit_variational(x, states=2, emission=mk.Gaussian, restarts=2)
            intervals = fit.intervals()
            for key in "transitions", "means":
                for name, marginals in fit.posterior[key].compute_marginals().items():
                    truth, interval = model.parameters[name], intervals[name]
                    widened.append(np.mean((interval.lower < truth) & (truth < interval.upper)))
                    plain.append(np.mean(np.abs(marginals.cdf(truth) - 0.5) < 0.475))
        print(f"means {distance} apart: {np.mean(widened):.1%}; unwidened {np.mean(plain):.1%}")


def _list_online_problems():
    rng, uniform = np.random.default_rng(FIRST_SEED), lambda count: np.full(count, 1 / count)
    dice = mk.Categorical([[1 / 6] * 6, [0.1] * 5 + [0.5]])
    symbols = mk.Categorical(rng.dirichlet(np.full(20, 0.5), 5))
    overlapping = mk.Gaussian(1.5 * np.arange(4), np.ones(4))
    wide = mk.Gaussian(rng.normal(size=(8, 10)), np.ones((8, 10)))
    return {
        "casino": mk.HMM([1, 0], [[0.95, 0.05], [0.1, 0.9]], dice),
        "5 states, 20 symbols": mk.HMM(uniform(5), rng.dirichlet(np.full(5, 0.5), 5), symbols),
        "4 overlapping Gaussians": mk.HMM(uniform(4), rng.dirichlet(np.full(4, 2), 4), overlapping),
        "8 states, 10 columns": mk.HMM(uniform(8), 0.8 * np.eye(8) + 0.2 / 8, wide),
        "stays of 1,000": mk.HMM(uniform(3), 0.9985 * np.eye(3) + 0.0005, mk.Poisson([2, 5, 9])),
    }


def _run_partial_fits(estimator, X):
    for block in np.split(X, len(X) // 1000):
        estimator.partial_fit(block)
    return estimator


def measure_online_accuracy():
    """One pass of `partial_fit` over a million steps in blocks of 1,000, from no initial model."""
    for label, model in _list_online_problems().items():
        X = model.sample(1_000_000, seed=FIRST_SEED).observations.reshape(1_000_000, -1)
        batch = mk.baum_welch(model, X, accelerated=True, iterations=50, pseudocounts=0.01)
        estimator_type = getattr(estimators, f"{type(model.emission).__name__}HMM")
        estimator = estimator_type(model.n_states, random_state=0)
        seconds = time_call(partial(_run_partial_fits, estimator, X))[1]
        loss = (batch.log_likelihood - estimator.score(X)) / len(X)
        print(
            f"{label}: {loss:.5f} nats a step below the batch fit, in {seconds:.1f} s", flush=True
        )


def _feed_blocks(learner, block, count):
    for _ in range(count):
        learner.update(block)


def measure_online_scaling():
    """The time of `OnlineEM.update` by block length, and its peak memory by stream length."""
    model = _list_online_problems()["4 overlapping Gaussians"]
    x = model.sample(100_000, seed=0).observations
    for length in 1, 100, 10_000, 100_000:
        learner = mk.OnlineEM(model, weight=1e7)
        learner.update(x[:length])
        seconds = time_call(partial(_feed_blocks, learner, x[:length], 100))[1]
        print(f"blocks of {length:,}: {seconds * 1e4:,.0f} microseconds each")
    for count in 100, 1000:
        learner = mk.OnlineEM(model)
        tracemalloc.start()
        _feed_blocks(learner, x[:10_000], count)
        print(f"{count * 10_000:,} steps: {tracemalloc.get_traced_memory()[1] / 1e6:.2f} MB")
        tracemalloc.stop()


def measure_drift():
    """The root mean square error of means that rise by 5 deviations over 200,000 steps."""
    model = mk.HMM([0.5, 0.5], [[0.95, 0.05], [0.05, 0.95]], mk.Gaussian([0, 4], [1, 1]))
    drift = np.linspace(0, 5, 200_000)
    x = model.sample(len(drift), seed=FIRST_SEED).observations + drift
    for half_life in None, 10_000, 1000:
        learner, errors = mk.OnlineEM(model, half_life=half_life), []
        for stop in range(500, len(x) + 1, 500):
            means = learner.update(x[stop - 500 : stop]).emission.means
            errors.append(means - model.emission.means - drift[stop - 1])
        print(f"half_life={half_life}: {np.sqrt(np.mean(np.square(errors))):.3f}")


BENCHMARKS = [
    measure_state_counts,
    measure_interval_coverage,
    measure_online_accuracy,
    measure_online_scaling,
    measure_drift,
]
