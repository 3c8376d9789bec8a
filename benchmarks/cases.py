"""The models and data that are timed."""

import itertools
from dataclasses import dataclass

import numpy as np

import markovia as mk

OPERATIONS = ("likelihood", "viterbi", "smooth", "em")
EM_ITERATIONS = 2


@dataclass(frozen=True)
class Case:
    family: str  # categorical, diagonal, full or poisson
    size: int  # Symbols or columns.
    states: int
    layout: str  # long or short
    seed: int = 0
    scale: float = 1.0

    def __str__(self):
        return f"{self.family} {self.size}, {self.states} states, {self.layout}"

    @property
    def emission_work(self):
        """Multiply-adds that scoring one step cannot do without."""
        each = {"categorical": 0, "diagonal": 2 * self.size, "poisson": self.size}
        return self.states * each.get(self.family, self.size * (self.size + 1) / 2)

    @property
    def step_count(self):
        """Enough for a peer to take about a tenth of a second."""
        work = self.states**2 / 2 + self.emission_work + 100
        return int(self.scale * min(max(1e8 / work, 10_000), 1_000_000))

    def build_problem(self):
        """A model that stays for 2 to 20 steps in states that overlap, and a sample of it."""
        rng, n, size = np.random.default_rng(self.seed), self.states, self.size
        stay = np.diag(rng.uniform(0.5, 0.95, n))
        transitions = stay + (1 - stay.sum(1, keepdims=True)) * rng.dirichlet(np.ones(n), n)
        means = rng.normal(size=(n, size)) * 2 / size**0.35
        if self.family == "categorical":
            emission = mk.Categorical(rng.dirichlet(np.ones(size), n))
        elif self.family == "poisson":
            emission = mk.Poisson(rng.uniform(1, 20, (n, size)))
        elif self.family == "diagonal":
            emission = mk.Gaussian(means, rng.uniform(0.7, 1.4, (n, size)))
        else:
            roots = rng.normal(size=(n, size, 4 * size))
            emission = mk.Gaussian(means, covariances=roots @ roots.mT / (4 * size))
        model = mk.HMM(rng.dirichlet(np.full(n, 3.0)), transitions, emission)
        if self.layout == "long":
            return model, model.sample([self.step_count], seed=rng).observations
        mean = min(40, max(self.step_count // 1000, 4))
        lengths = rng.integers(mean // 4 + 1, 2 * mean - mean // 4, self.step_count // mean)
        return model, model.sample(lengths, seed=rng).observations


def _create_cases(shapes):
    return [Case(*shape, layout) for shape, layout in itertools.product(shapes, ["long", "short"])]


def list_core_cases():
    families = [("categorical", 8), ("diagonal", 1)]
    return _create_cases((*family, states) for family in families for states in (2, 4, 16, 64))


def list_grid_cases():
    states = {
        ("categorical", 4): (2, 3, 8, 33, 128, 512),
        ("categorical", 1000): (5, 64),
        ("categorical", 50_000): (17,),
        ("diagonal", 1): (2, 4, 16, 255),
        ("diagonal", 13): (7,),
        ("diagonal", 39): (3, 64),
        ("full", 3): (4,),
        ("full", 39): (2, 12),
        ("poisson", 1): (3, 31),
    }
    return _create_cases((*family, count) for family, counts in states.items() for count in counts)


def draw_random_cases(count, seed):
    rng = np.random.default_rng(seed)

    def draw_log_uniform(minimum, maximum):
        return round(np.exp(rng.uniform(np.log(minimum), np.log(maximum))))

    sizes = {"categorical": (4, 50_000), "diagonal": (1, 39), "full": (2, 39), "poisson": (1, 4)}
    families = rng.choice(list(sizes), count).tolist()
    return [
        Case(
            family,
            draw_log_uniform(*sizes[family]),
            draw_log_uniform(2, 48 if family == "full" else 512),
            str(rng.choice(["long", "short"])),
            seed=int(rng.integers(1 << 30)),
            scale=draw_log_uniform(10, 100) / 100,
        )
        for family in families
    ]
