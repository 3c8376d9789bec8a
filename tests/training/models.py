"""Models and data that several training tests use."""

import numpy as np

import markovia as mk

UNIFORM_TRANSITIONS = np.full((2, 2), 0.5)
STICKY_TRANSITIONS = np.array([[0.9, 0.1], [0.2, 0.8]])
CORRELATED = np.array([[1, 0.9], [0.9, 1]])
AUTOREGRESSION = mk.Autoregressive([0, 0], [[0.5, -0.3, 0.3], [-0.4, 0.2, 0.4]], [1, 6])

GAUSSIAN_MODEL = mk.HMM(
    [1, 0], STICKY_TRANSITIONS, mk.Gaussian([5, 0], [1, 1]), states=["high", "low"]
)
GAUSSIAN_VALUES = GAUSSIAN_MODEL.sample(400, seed=0).observations
POISSON_MODEL = mk.HMM([0.5, 0.5], [[0.9, 0.1], [0.3, 0.7]], mk.Poisson([2, 7]))
POISSON_DATA = POISSON_MODEL.sample([60, 1, 45], seed=0).observations


def build_model(emission, stay=0.97, **options):
    count = emission.n_states
    transitions = stay * np.eye(count) + (1 - stay) / count
    return mk.HMM(np.full(count, 1 / count), transitions, emission, **options)


def draw_sample(emission, step_count=2000):
    return build_model(emission).sample(step_count, seed=0)
