"""Data and arguments for each estimator."""

import markovia as mk
from tests.families import EXAMPLES

LENGTHS = [300, 1, 199]
COVARIANCE_TYPES = ["diag", "spherical", "full", "tied"]
#: The class name, the emission in `EXAMPLES` that generates its data, and its arguments.
CASES = [
    ("CategoricalHMM", "categorical", {}),
    ("MultinomialHMM", "multinomial", {"n_trials": 7}),
    ("PoissonHMM", "binomial", {}),
    ("GaussianHMM", "gaussian", {"covars_prior": 0}),
    *[("GaussianHMM", "full", {"covariance_type": c, "covars_prior": 0}) for c in COVARIANCE_TYPES],
    *[("GMMHMM", "mixture", {"covariance_type": c, "n_mix": 2}) for c in COVARIANCE_TYPES],
]


def sample_data(family):
    """Return `X` of shape (500, D) from a model with two states, and its state path."""
    model = mk.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], EXAMPLES[family].emission)
    states, observations = model.sample(sum(LENGTHS), seed=0)
    return observations.reshape(sum(LENGTHS), -1), states
