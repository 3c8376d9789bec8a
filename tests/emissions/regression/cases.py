"""A regression of every family, with a reference distribution from SciPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import markovia as mk

FORMULA = "x + z"
START, TRANSITIONS = [0.4, 0.6], [[0.95, 0.05], [0.08, 0.92]]
COEFFICIENTS = np.array([[-4.2, 0.4, 0.5], [5.0, -0.3, -0.6]])
COVARIANCES = np.array([[[1.0, 0.5], [0.5, 2]], [[0.5, -0.2], [-0.2, 1]]])
MATRICES = np.stack([COEFFICIENTS, [[1, 0, -1], [0, 0.2, 1]]], axis=1)


class Case(NamedTuple):
    family: type[mk.Emission] | mk.Recipe
    coefficients: np.ndarray
    arguments: dict
    #: Takes the emission, a state and its predictors of shape (T,) or (T, K).
    create_distribution: Callable | None = None


def create_negative_binomial(emission, state, predictors):
    size = emission.sizes[state]
    return stats.nbinom(size, size / (size + np.exp(predictors)))


def create_gamma(emission, state, predictors):
    return stats.gamma(emission.shapes[state], scale=np.exp(predictors) / emission.shapes[state])


CASES = {
    "gaussian": Case(
        mk.Gaussian,
        COEFFICIENTS,
        {"variances": [0.5, 1.5]},
        lambda emission, state, mean: stats.norm(mean, emission.variances[state] ** 0.5),
    ),
    "diagonal": Case(
        mk.Gaussian.recipe(covariance="diagonal"), MATRICES, {"variances": [[1, 2], [0.5, 1]]}
    ),
    "full": Case(mk.Gaussian.recipe(covariance="full"), MATRICES, {"covariances": COVARIANCES}),
    "student": Case(
        mk.StudentT,
        COEFFICIENTS,
        {"variances": [0.3, 0.6], "degrees": [3, 6]},
        lambda e, state, mean: stats.t(e.degrees[state], mean, e.variances[state] ** 0.5),
    ),
    "poisson": Case(mk.Poisson, COEFFICIENTS, {}, lambda _, __, log: stats.poisson(np.exp(log))),
    "negative binomial": Case(
        mk.NegativeBinomial, COEFFICIENTS, {"sizes": [2, 5]}, create_negative_binomial
    ),
    "bernoulli": Case(
        mk.Bernoulli, COEFFICIENTS * 2, {}, lambda _, __, x: stats.bernoulli(special.expit(x))
    ),
    "binomial": Case(
        mk.Binomial.recipe(trials=7),
        COEFFICIENTS,
        {},
        lambda _, __, logits: stats.binom(7, special.expit(logits)),
    ),
    "gamma": Case(mk.Gamma.recipe(zeros=False), COEFFICIENTS, {"shapes": [2, 6]}, create_gamma),
    "gamma with zeros": Case(
        mk.Gamma, COEFFICIENTS, {"shapes": [2, 6], "zero_probabilities": [0.3, 0.1]}
    ),
    "categorical": Case(mk.Categorical, np.insert(2 * MATRICES, 0, 0, axis=1), {}),
}


def create_covariates(step_count, seed=0):
    """Correlated covariates, one of which is far from 0."""
    x, z = np.random.default_rng([seed, 1]).normal(size=(2, step_count))
    return {"x": 10 + 2 * x, "z": z + x / 2}


def build_columns(data):
    """The design of `FORMULA`, in the units of the covariates."""
    x, z = data.covariates["x"], data.covariates["z"]
    return np.column_stack([np.ones(len(x)), x, z])


def sample_data(model, covariates, seed=0, lengths=None):
    """The states, and the observations with their covariates."""
    step_count = len(next(iter(covariates.values())))
    data = mk.Sequences(np.zeros(step_count), lengths or [step_count], covariates)
    chain = mk.HMM(model.start, model.transitions, mk.Poisson(np.ones(model.n_states)))
    states = chain.sample(data.lengths.tolist(), seed=seed).states
    emission = model.emission.bind_covariates(data, slice(None))
    values = emission.sample_sequences(data.with_values(states), np.random.default_rng([seed, 2]))
    return states, data.with_values(values)


def create_emission(case, covariates, shared=()):
    """The emission of a case, with the values of state 0 for what is shared."""
    step_count = len(covariates["x"])
    design = mk.Design.fit(FORMULA, mk.Sequences(np.zeros(step_count), [step_count], covariates))
    coefficients = np.where(np.isin(design.names, shared), case.coefficients[0], case.coefficients)
    arguments = {name: [x[0]] * 2 if name in shared else x for name, x in case.arguments.items()}
    return mk.Regression(design, coefficients, case.family, shared, **arguments)


def simulate_case(case, step_count, seed=0, shared=(), lengths=None):
    """The model of a case, its states and its data."""
    covariates = create_covariates(step_count, seed)
    model = mk.HMM(START, TRANSITIONS, create_emission(case, covariates, shared))
    return model, *sample_data(model, covariates, seed, lengths)


def list_shared_names(case):
    """A term, and each parameter of the case that can be shared."""
    return ["x", *case.arguments.keys() - {"zero_probabilities"}]


def remove_steps(data, rows):
    values = data.values.astype(float)
    values[rows] = np.nan
    return data.with_values(values)
