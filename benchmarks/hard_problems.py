"""Simulated problems on which a search for the best optimum tends to fail."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import markovia as mk


@dataclass
class HardProblem:
    """Data, the recipe to fit, and the model that generated the data."""

    true_model: mk.HMM
    data: Any
    recipe: Any

    def fit_default(self, seed):
        return mk.fit(self.data, states=self.true_model.states, emission=self.recipe, seed=seed)

    def fit_reference(self):
        """EM from the true parameters with no prior, and with the variance floor of `fit`."""
        model = self.true_model
        if hasattr(model.emission, "min_variance"):
            values = getattr(self.data, "values", self.data)
            floor = mk.Gaussian.initial(mk.Sequences.of([values]), 1).min_variance
            variances = np.maximum(model.emission.variances, floor)
            emission = model.emission.changed(variances=variances, min_variance=floor)
            model = model.changed(emission=emission)
        return mk.baum_welch(model, self.data, iterations=200, accelerated=True)


def build_model(rng, emission, stay_probability=None):
    count = emission.n_states
    stay = stay_probability or rng.choice([0.9, 0.97, 0.99])
    transitions = stay * np.eye(count) + (1 - stay) * rng.dirichlet(np.full(count, 0.7), count)
    return mk.HMM(np.full(count, 1 / count), transitions, emission)


def draw_separated_emission(rng, state_count):
    """An emission of a random family, with its states in random order."""
    levels = rng.permutation(state_count) + rng.uniform(-0.15, 0.15, state_count)
    return [
        mk.Gaussian(levels * rng.uniform(2.5, 5), rng.uniform(0.5, 1.5, state_count)),
        mk.Gaussian(np.zeros(state_count), 6**levels),
        mk.Poisson((1.5 + 1.5 * levels) ** 2),
        mk.Gamma(rng.uniform(2, 6, state_count), 4**levels),
        mk.Categorical(rng.dirichlet(np.full(10, 0.4), state_count)),
    ][rng.integers(5)]


def create_sparse_labels(rng):
    """One run of 200 to 1,000 labelled steps, or as many scattered ones, in a long sequence."""
    model = build_model(rng, draw_separated_emission(rng, rng.integers(2, 6)))
    step_count, label_count = rng.integers(100_000, 400_000), rng.integers(200, 1000)
    states, values = model.sample(step_count, seed=rng)
    steps = rng.integers(step_count - label_count) + np.arange(label_count)
    steps = rng.choice(step_count, label_count) if rng.random() < 0.3 else steps
    labels = np.full(step_count, np.nan)
    labels[steps] = states[steps]
    return HardProblem(model, mk.labelled(values, labels), type(model.emission))


def create_rare_state(rng):
    """The last state has about 0.05% to 0.3% of up to a million steps."""
    count = rng.integers(2, 5)
    model = build_model(rng, draw_separated_emission(rng, count + 1))
    transitions = model.transitions.copy()
    transitions[:-1, -1] = rng.uniform(5e-4, 3e-3) * (1 - transitions[-1, -1])
    transitions[:-1, :-1] += 0.01 / count
    model = model.changed(transitions=transitions / transitions.sum(axis=1, keepdims=True))
    values = model.sample(rng.integers(300_000, 1_000_000), seed=rng).observations
    return HardProblem(model, values, type(model.emission))


def create_mostly_missing(rng):
    """About 1,000 to 4,000 observed steps in up to 500,000: in a few runs, or scattered."""
    is_scattered = rng.random() < 0.3
    emission = draw_separated_emission(rng, rng.integers(2, 5))
    model = build_model(rng, emission, 0.999 if is_scattered else None)
    step_count = rng.integers(100_000, 500_000)
    values = model.sample(step_count, seed=rng).observations
    steps = rng.integers(step_count - 1000, size=(rng.integers(1, 5), 1)) + np.arange(1000)
    is_observed = np.isin(np.arange(step_count), steps)
    is_observed = rng.random(step_count) < 0.01 if is_scattered else is_observed
    return HardProblem(model, np.where(is_observed, values, np.nan), type(emission))


def create_outliers(rng):
    """One to five gross outliers, and one spare state, from which the true model emits them."""
    count, column_count = rng.integers(2, 5), rng.integers(1, 3)
    means = 4.0 * np.column_stack([rng.permutation(count) for _ in range(column_count)])
    regimes = build_model(rng, mk.Gaussian(means, rng.uniform(0.5, 1.5, means.shape)), 0.95)
    values = regimes.sample(rng.choice([300, 3000, 100_000]), seed=rng).observations
    steps = rng.choice(len(values), rng.integers(1, 6), replace=False)
    signs = rng.choice([-1, 1], (len(steps), 1)) if rng.random() < 0.5 else 1
    values[steps] = signs * rng.uniform(50, 500, (len(steps), column_count))
    emission = mk.Gaussian(
        np.vstack([means, values[steps].mean(axis=0)]),
        np.vstack([regimes.emission.variances, values[steps].var(axis=0) + 1]),
    )
    transitions = np.pad(regimes.transitions, (0, 1), constant_values=1e-3)
    transitions /= transitions.sum(axis=1, keepdims=True)
    model = mk.HMM(np.full(count + 1, 1 / (count + 1)), transitions, emission)
    return HardProblem(model, values, mk.Gaussian.recipe(covariance="diagonal"))


def create_zero_inflated(rng):
    """Each state emits exactly 0 or a Gaussian value, which may overlap 0."""
    count = rng.integers(2, 5)
    means, deviations = (1 + rng.permutation(count)) * rng.uniform(3, 12), rng.uniform(1, 2, count)
    zero_probabilities, zeros = rng.uniform(0.1, 0.6, count), np.zeros(count)
    emission = mk.GaussianMixture(
        np.column_stack([zero_probabilities, 1 - zero_probabilities]),
        np.column_stack([zeros, means]),
        np.column_stack([zeros + 1e-12, deviations**2]),
    )
    model = build_model(rng, emission, rng.choice([0.9, 0.97]))
    data = model.sample([[3000], [100] * 30][rng.integers(2)], seed=rng).observations
    values = data.values.round(rng.choice([2, 4]))
    return HardProblem(model, mk.Sequences(values, data.lengths), mk.GaussianMixture)


def create_many_states(rng):
    """20 to 30 states, with Gaussian means at random in two or three columns."""
    shape = rng.choice([20, 25, 30, 30]), rng.integers(2, 4)
    means = rng.normal(size=shape) * 1.2 * shape[0] ** (1 / shape[1])
    model = build_model(rng, mk.Gaussian(means, rng.uniform(0.5, 1.5, shape)), 0.9)
    values = model.sample(1000 * shape[0], seed=rng).observations
    return HardProblem(model, values, mk.Gaussian.recipe(covariance="diagonal"))


GENERATORS = [
    create_sparse_labels,
    create_rare_state,
    create_mostly_missing,
    create_outliers,
    create_zero_inflated,
    create_many_states,
]


def create_hard_problem(seed):
    """The generator's name and its problem. Consecutive seeds cycle through the generators."""
    generator = GENERATORS[seed % len(GENERATORS)]
    return generator.__name__.removeprefix("create_"), generator(np.random.default_rng(seed))
