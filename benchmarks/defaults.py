"""Whether default fits are right: on hard problems, on held-out data and in rolling refits."""

import multiprocessing
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd

import markovia as mk
from markovia.examples import nile
from markovia.training.priors import STRENGTHS

from .datasets import DATA_DIRECTORY
from .hard_problems import GENERATORS, build_model, create_hard_problem, draw_separated_emission
from .timing import time_call, time_interleaved

HARD_PROBLEM_COUNT = int(os.environ.get("HARD_PROBLEM_COUNT", 120))
MAX_SHORTFALL = 5.0
TRIAL_STRENGTHS = [0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0]


def map_in_processes(function, items):
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(mp_context=context, initializer=mk.set_threads, initargs=[1]) as pool:
        return list(pool.map(function, items))


def solve_hard_problem(seed):
    kind, problem = create_hard_problem(seed)
    result, seconds = time_call(partial(problem.fit_default, seed))
    return kind, problem.fit_reference().log_likelihood - result.log_likelihood, seconds, seed


def measure_hard_problems():
    """Each run draws fresh seeds, unless HARD_PROBLEM_SEED gives the first."""
    first_seed = int(os.environ.get("HARD_PROBLEM_SEED", secrets.randbelow(10**9)))
    for seed in range(len(GENERATORS) - 1):  # Compile the kernels once, for every process.
        solve_hard_problem(seed)
    rows = map_in_processes(solve_hard_problem, range(first_seed, first_seed + HARD_PROBLEM_COUNT))
    table = pd.DataFrame(rows, columns=["kind", "gap", "seconds", "seed"])
    for kind, group in [*table.groupby("kind"), (f"all, from seed {first_seed}", table)]:
        print(
            f"{kind}: {(group.gap <= MAX_SHORTFALL).sum()}/{len(group)} within {MAX_SHORTFALL:g} "
            f"nats; "
            f"median {group.seconds.median():.1f} s, slowest {group.seconds.max():.1f} s"
        )
    for kind, gap, _, seed in table[table.gap > MAX_SHORTFALL].itertuples(index=False):
        print(f"missed: seed {seed}, {kind}, by {gap:.1f}")


def generate_public_splits():
    """Training data, held-out sequences, a state count and a family, from each half of a series."""

    def read_column(name, column):
        return pd.read_csv(DATA_DIRECTORY / f"{name}.csv")[column].to_numpy()

    genome = "".join((DATA_DIRECTORY / "genomes/lambda_NC_001416.fa").read_text().splitlines()[1:])
    letters = [
        letter if letter.isascii() and letter.isalpha() else " "
        for line in next(DATA_DIRECTORY.glob("treebanks/en_ewt*dev*"))
        .read_text()
        .splitlines()[:5000]
        if line.startswith("# text")
        for letter in line[8:].lower()
    ]
    series = [
        (nile()[1], mk.Gaussian),
        (read_column("series/earthquakes", "count"), mk.Poisson),
        (read_column("series/geyser", "waiting"), mk.Gaussian),
        (read_column("series/gnp", "growth"), mk.Gaussian),
        (read_column("series/speed", "rt"), mk.Gaussian),
        (read_column("series/speed", "corr"), mk.Bernoulli),
        (read_column("series/elk", "step_km"), mk.Gamma),
        (np.array(list(genome[:2000])), mk.Categorical),
        (np.array(letters[:2000]), mk.Categorical.recipe(symbols=sorted(set(letters)))),
    ]
    for values, family in series:
        halves = np.array_split(values, 2)
        for state_count in 2, 3:
            for training, held_out in halves, halves[::-1]:
                yield training, mk.Sequences.of(np.array_split(held_out, 4)), state_count, family


def generate_simulated_splits():
    """One long sequence or many short ones, from chains with even or very uneven probabilities."""
    for seed in range(120):
        rng = np.random.default_rng(seed)
        count, concentration = rng.integers(2, 7), rng.choice([0.1, 1.0])
        start, *rows = rng.dirichlet(np.full(count, concentration), count + 1)
        stay = rng.choice([0.5, 0.9, 0.98])
        emission = draw_separated_emission(rng, count)
        model = mk.HMM(start, stay * np.eye(count) + (1 - stay) * np.array(rows), emission)
        step_count = rng.choice([200, 1000, 4000])
        symbols = getattr(emission, "symbols", None)
        family = mk.Categorical.recipe(symbols=symbols) if symbols else type(emission)
        lengths = [50] * (step_count // 50) if seed % 2 else [step_count]
        training, held_out = (model.sample(lengths, seed=rng).observations for _ in range(2))
        yield training, held_out, count, family


def score_strengths(split):
    """Held-out log-likelihoods, as each strength varies and the others keep their defaults."""
    training, held_out, state_count, family = split
    scores = np.empty((len(STRENGTHS), len(TRIAL_STRENGTHS)))
    initial = mk.fit(training, states=state_count, emission=family).model
    for row, name in enumerate(STRENGTHS):
        for column, strength in enumerate(TRIAL_STRENGTHS):
            with patch.dict(STRENGTHS, {name: strength}):
                model = mk.fit(training, initial=initial).model
            scores[row, column] = model.log_likelihood(held_out).sum()
    return scores - mk.fit(training, initial=initial).model.log_likelihood(held_out).sum()


def measure_prior_strengths():
    for title, splits in (
        ("public", generate_public_splits()),
        ("simulated", generate_simulated_splits()),
    ):
        gains = np.array(map_in_processes(score_strengths, splits))
        for statistic in np.mean, np.median:
            print(f"{len(gains)} {title} splits: {statistic.__name__} held-out gain in nats")
            print(pd.DataFrame(statistic(gains, axis=0), list(STRENGTHS), TRIAL_STRENGTHS).round(2))


def measure_rolling_refits():
    """Refit simulated daily returns every quarter, and filter the next quarter on its own."""
    emission = mk.Gaussian([0.06, -0.08], [0.5, 3.5])
    true_model = mk.HMM([0.5, 0.5], [[0.99, 0.01], [0.025, 0.975]], emission)
    states, returns = true_model.sample(1000 + 64 * 63, seed=0)
    for pseudocounts in 0, None:
        model, error_count, times = None, 0, []
        for stop in range(1000, len(returns), 63):
            options = {"states": 2, "emission": mk.Gaussian, "pseudocounts": pseudocounts}
            result, seconds = time_call(
                partial(mk.fit, returns[stop - 1000 : stop], initial=model, **options)
            )
            model, times = result.model, [*times, seconds]
            error_count += model.filter(returns[stop : stop + 63])[0, 1 - states[stop]] > 0.99
        print(
            f"{result.estimator}: {error_count}/{len(times)} quarters open in the wrong regime, "
            f"with P > 0.99; a refit takes {statistics.median(times) * 1000:.0f} ms"
        )


def measure_choice_times():
    """Seconds with each choice left to the default, and with its result given."""
    rng = np.random.default_rng(0)
    correlated = mk.Gaussian(rng.normal(size=(3, 4)), covariances=[np.eye(4) + 1] * 3)
    autoregression = mk.Autoregressive([0, 0], [[0.5, -0.3], [-0.4, 0.2]], [1, 4])
    cases = {
        "covariance": (correlated, mk.Gaussian, mk.Gaussian.recipe(covariance="full")),
        "order, of 6": (
            autoregression,
            *(mk.Autoregressive.recipe(order=k) for k in (range(1, 7), 2)),
        ),
    }
    for step_count in 2000, 200_000:
        for name, (emission, *recipes) in cases.items():
            values = build_model(rng, emission, 0.97).sample(step_count, seed=0).observations
            calls = [partial(mk.fit, values, states=emission.n_states, emission=r) for r in recipes]
            print(
                f"{name}, {step_count:,} steps: {{:.2f}} s, given {{:.2f}} s".format(
                    *time_interleaved(*calls)
                )
            )
        with tempfile.TemporaryDirectory() as directory:
            values = (
                build_model(rng, mk.Poisson([3, 9]), 0.97).sample(step_count, seed=0).observations
            )
            pd.DataFrame({"count": values}).to_csv(path := f"{directory}/counts.csv", index=False)
            command = [sys.executable, "-m", "markovia", "fit", path, "--states", "2"]
            calls = [
                partial(subprocess.run, command + options, check=True, capture_output=True)
                for options in ([], ["--emission", "poisson"])
            ]
            print(
                f"family, {step_count:,} steps: {{:.2f}} s, given {{:.2f}} s".format(
                    *time_interleaved(*calls)
                )
            )


BENCHMARKS = [
    measure_hard_problems,
    measure_prior_strengths,
    measure_rolling_refits,
    measure_choice_times,
]
