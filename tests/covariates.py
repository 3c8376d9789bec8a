"""Models with covariates, and their probabilities by enumeration."""

import itertools

import numpy as np
from scipy.special import softmax
from scipy.stats import norm

import markovia as mk

MEANS, DEVIATION = np.array([-1.0, 0.5, 2.0]), 1.2
#: The log odds in the user's units, for the columns (intercept, depth, lag(wind, 1)).
TRANSITION_COEFFICIENTS = np.random.default_rng(0).normal(size=(3, 3, 3)) * [1, 0.02, 1]
TRANSITION_COEFFICIENTS[range(3), range(3)] = 0.0
TRANSITION_COEFFICIENTS[0, 2] = -np.inf, 0.0, 0.0
START_COEFFICIENTS = np.array([[0.0, 0.0], [0.3, 0.8], [-0.2, -0.5]])
#: For the columns (intercept, wind), when the emission is a regression.
MEAN_COEFFICIENTS = np.column_stack([MEANS, [0.7, -0.4, 0.1]])


def create_covariates(step_count, seed=1):
    rng = np.random.default_rng(seed)
    return {"depth": rng.normal(30, 40, step_count), "wind": rng.normal(size=step_count)}


def create_model(is_regression=True):
    covariates = create_covariates(200)
    data = mk.Sequences(np.zeros(200), [200], covariates)
    edge_design, wind_design = (
        mk.Design.fit(each, data) for each in ("depth + lag(wind, 1)", "wind")
    )
    means = [1, covariates["depth"][1:].mean(), covariates["wind"][:-1].mean()]
    emission = mk.Gaussian(MEANS, np.full(3, DEVIATION**2))
    if is_regression:
        emission = mk.Regression(wind_design, MEAN_COEFFICIENTS, variances=emission.variances)
    return mk.HMM(
        softmax(START_COEFFICIENTS @ [1, covariates["wind"].mean()]),
        softmax(TRANSITION_COEFFICIENTS @ means, axis=1),
        emission,
        transition_effects=mk.Effects(edge_design, TRANSITION_COEFFICIENTS[:, :, 1:]),
        start_effects=mk.Effects(wind_design, START_COEFFICIENTS[:, 1:]),
    )


def compute_matrix(covariates, step):
    row = [1, covariates["depth"][step], covariates["wind"][step - 1]]
    return softmax(TRANSITION_COEFFICIENTS @ row, axis=1)


def compute_means(covariates):
    """Shape (T, N)."""
    return MEANS + np.outer(covariates["wind"], MEAN_COEFFICIENTS[:, 1])


def enumerate_paths(values, covariates):
    """Every path of one sequence, with its joint probability. A NaN value is missing."""
    step_count = len(values)
    paths = np.array(list(itertools.product(range(3), repeat=step_count)))
    densities = norm.pdf(values[:, None], compute_means(covariates)[:step_count], DEVIATION)
    joint = np.nan_to_num(densities, nan=1.0)[range(step_count), paths].prod(axis=1)
    joint *= softmax(START_COEFFICIENTS @ [1, covariates["wind"][0]])[paths[:, 0]]
    for step in range(1, step_count):
        joint *= compute_matrix(covariates, step)[paths[:, step - 1], paths[:, step]]
    return paths, joint


def compute_marginals(values, covariates):
    """Shape (T, N): the probability of each state, given all the `values`."""
    paths, joint = enumerate_paths(values, covariates)
    return np.einsum("k,ktn->tn", joint, np.eye(3)[paths]) / joint.sum()
