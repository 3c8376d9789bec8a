"""How often a fit reaches the best known optimum, and how long it takes."""

import logging
import statistics
from functools import partial

import numpy as np
import pandas as pd
from hmmlearn import hmm

import markovia as mk

from .datasets import DATA_DIRECTORY
from .timing import time_call, time_interleaved

SEED_COUNT = 20
OPTIMA = [
    ("earthquakes", "count", "Poisson", 2, False, -341.8787),
    ("earthquakes", "count", "Poisson", 3, False, -328.5275),
    ("earthquakes", "count", "Poisson", 4, False, -326.6749),
    ("earthquakes", "count", "Poisson", 2, True, -342.3183),
    ("earthquakes", "count", "Poisson", 3, True, -329.4603),
    ("geyser", "waiting", "Gaussian", 2, False, -1092.3995),
    ("geyser", "waiting", "Gaussian", 3, False, -1050.3263),
]


def measure_optima():
    """hmmlearn's time is that of all its runs, divided by the number that reach the optimum."""
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    for file, column, family, states, stationary, optimum in OPTIMA:
        x = pd.read_csv(DATA_DIRECTORY / f"series/{file}.csv")[[column]].to_numpy()
        options = {"states": states, "emission": getattr(mk, family), "stationary": stationary}
        options["pseudocounts"] = 0  # The published optima are maxima of the likelihood.
        runs = [
            time_call(partial(mk.fit, x, seed=seed, **options)) for seed in [0, *range(SEED_COUNT)]
        ][1:]
        reached, times = (
            sum(fit.log_likelihood > optimum - 1e-3 for fit, _ in runs),
            [t for _, t in runs],
        )
        line = (
            f"{file} {states}{', stationary' * stationary}: {reached}/{SEED_COUNT}, median "
            f"{statistics.median(times):.2f} s, slowest {max(times):.2f} s"
        )
        if not stationary:
            peers = [
                getattr(hmm, f"{family}HMM")(
                    states, random_state=seed, n_iter=1000, tol=1e-6, implementation="scaling"
                )
                for seed in range(SEED_COUNT)
            ]
            elapsed = sum(time_call(partial(peer.fit, x))[1] for peer in peers)
            success_count = sum(peer.score(x) > optimum - 1e-3 for peer in peers)
            mean_time = elapsed / max(success_count, 1)
            line += f"; hmmlearn {success_count}/{SEED_COUNT}, {mean_time:.2f} s each"
        print(line, flush=True)


def create_simulated_problem(number):
    """A true model, its data, and the recipe to fit."""
    rng = np.random.default_rng(number)
    n = int(rng.choice([2, 3, 4, 6, 8]))
    stay = np.eye(n) * rng.choice([0, 0.6, 0.9, 0.98])
    transitions = stay + (1 - stay.sum(1, keepdims=True)) * rng.dirichlet(
        np.full(n, rng.choice([0.3, 2])), n
    )
    levels, roots = rng.permutation(n) + rng.uniform(-0.3, 0.3, n), rng.normal(size=(n, 3, 5))
    emission, recipe = [
        (mk.Gaussian(levels * rng.choice([1.5, 3, 10]), rng.uniform(0.5, 2, n)), mk.Gaussian),
        (mk.Gaussian(np.zeros(n), 3**levels), mk.Gaussian),
        (mk.Gaussian(rng.normal(size=(n, 6)), rng.uniform(0.5, 2, (n, 6))), mk.Gaussian),
        (
            mk.Gaussian(rng.normal(size=(n, 3)), covariances=roots @ roots.mT / 5),
            mk.Gaussian.recipe(covariance="full"),
        ),
        (mk.Categorical(rng.dirichlet(np.full(12, 0.4), n)), mk.Categorical),
        (mk.Poisson((1.5 + levels) ** 2), mk.Poisson),
        (mk.StudentT(3 * levels, np.ones(n), degrees=np.full(n, 3)), mk.StudentT),
        (mk.Gamma(rng.uniform(1, 6, n), 2.5**levels), mk.Gamma),
        (
            mk.Autoregressive(
                rng.normal(size=n), rng.uniform(-0.9, 0.9, (n, 1)), rng.uniform(0.3, 2, n)
            ),
            mk.Autoregressive,
        ),
        (
            mk.GaussianMixture(
                np.full((n, 2), 0.5), 4 * rng.normal(size=(n, 2, 2)), np.ones((n, 2, 2))
            ),
            mk.GaussianMixture,
        ),
    ][number % 10]
    model = mk.HMM(np.full(n, 1 / n), transitions, emission)
    return model, model.sample([[3000], [60] * 50][rng.integers(2)], seed=rng).observations, recipe


def measure_simulated_problems():
    times, missed = [], []
    for number in range(100):
        model, data, recipe = create_simulated_problem(number)
        result, elapsed = time_call(
            partial(mk.fit, data, states=model.n_states, emission=recipe, seed=number)
        )
        times.append(elapsed)
        if (shortfall := model.log_likelihood(data).sum() - result.log_likelihood) > 0:
            missed.append(
                f"{number} ({type(model.emission).__name__}, {model.n_states} states, by "
                f"{shortfall:.1f})"
            )
    print(
        f"{100 - len(missed)}/100 reach the true model's likelihood; median "
        f"{statistics.median(times):.2f} s, slowest {max(times):.1f} s"
    )
    print("missed:", *missed)


def measure_coverage():
    for emission in mk.Gaussian([0, 2.5], [1, 2]), mk.Poisson([3, 9]):
        truth, is_covered = mk.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emission), []
        for seed in range(300):
            x = truth.sample(800, seed=seed).observations
            intervals = mk.fit(x, states=2, emission=type(emission), restarts=3).intervals()
            rows = [
                (intervals[k].lower <= v) & (v <= intervals[k].upper)
                for k, v in truth.parameters.items()
                if k != "start"
            ]
            is_covered.append(np.concatenate(rows, axis=None))
        fractions = np.mean(is_covered, axis=0)
        print(
            f"{type(emission).__name__}: {fractions.mean():.1%} covered, from "
            f"{fractions.min():.1%} "
            f"to {fractions.max():.1%} by parameter"
        )


def measure_other_families():
    """One iteration, for the families of peers that the grid leaves out."""
    import torch
    from pomegranate import distributions
    from pomegranate.hmm import DenseHMM

    from markovia.estimators import from_hmmlearn

    torch.set_default_dtype(torch.float64)
    rng, n = np.random.default_rng(0), 4
    chain = np.full(n, 1 / n), 0.8 * np.eye(n) + 0.2 / n
    options = {"n_iter": 2, "tol": -np.inf, "implementation": "scaling", "random_state": 0}
    real, counts = rng.normal(size=(20_000, 8)), rng.multinomial(20, np.full(8, 1 / 8), 20_000)
    kinds = {
        f"mixture, {kind}": (hmm.GMMHMM(n, 4, covariance_type=kind, **options), real)
        for kind in ("diag", "full")
    }
    kinds |= {kind: (hmm.GaussianHMM(n, kind, **options), real) for kind in ("spherical", "tied")}
    for name, (peer, x) in (
        kinds | {"multinomial": (hmm.MultinomialHMM(n, 20, **options), counts)}
    ).items():
        model = from_hmmlearn(peer.fit(x).set_params(init_params="")).to_markovia()
        ours, theirs = time_interleaved(
            partial(mk.baum_welch, model, x, iterations=2, tolerance=None), partial(peer.fit, x)
        )
        print(f"{name}: {theirs / ours:.1f}x hmmlearn")

    shapes, probabilities = rng.uniform(1, 5, (2, n, 3)), rng.uniform(0.1, 0.9, (n, 3))
    for emission, state in (
        (mk.Gamma(*shapes), lambda i: distributions.Gamma(shapes[0, i], 1 / shapes[1, i])),
        (mk.Bernoulli(probabilities), lambda i: distributions.Bernoulli(probabilities[i])),
        (
            mk.StudentT(*shapes, degrees=[4] * n),
            lambda i: distributions.StudentT(4, *torch.tensor(shapes[:, i])),
        ),
    ):
        model = mk.HMM(*chain, emission)
        data = model.sample([40] * 2500, seed=0).observations
        x = torch.tensor(data.values.reshape(2500, 40, 3).astype(float))
        peer = DenseHMM(
            list(map(state, range(n))), chain[1], chain[0], max_iter=2, tol=0.0, check_data=False
        )
        step = lambda peer=peer, x=x: [(peer.summarize(x), peer.from_summaries()) for _ in range(2)]  # noqa: E731
        ours, theirs = time_interleaved(
            partial(mk.baum_welch, model, data, iterations=2, tolerance=None), step
        )
        print(f"{type(emission).__name__}: {theirs / ours:.1f}x pomegranate")


BENCHMARKS = [measure_optima, measure_simulated_problems, measure_coverage, measure_other_families]
