"""The features from which the search clusters the steps of a regression."""

import numpy as np

from ...core.arrays import Floats, as_matrix

# Of the features of a restart: the products with every column, with one, or the residuals alone.
_VARIANT_PROBABILITIES = 0.75, 0.1, 0.15
_MAX_COLUMN_COUNT = 16


def compute_residual_features(
    responses: Floats, features: Floats, rng: np.random.Generator
) -> Floats:
    """The residuals of one least-squares fit to all the steps, or their products with the terms.

    Residuals separate states whose intercepts or variances differ. The mean of the products within
    a state points toward its slopes. They use the signs of the residuals and the square roots of
    the terms, because a few large values would otherwise form a cluster.

    Args:
        responses: Shape (T, K): the plain family's clustering features.
        features: Shape (T, P): the whitened design. A missing step has NaN in one of the two.
        rng: Selects the variant.
    """
    is_observed = ~np.isnan(responses[:, 0] + features[:, 0])
    coefficients = np.linalg.lstsq(features[is_observed], responses[is_observed])[0]
    residuals = responses - features @ coefficients
    count = rng.choice([_MAX_COLUMN_COUNT, 1, 0], p=_VARIANT_PROBABILITIES)
    terms = features[:, 1 + rng.permutation(features.shape[1] - 1)[:count]]
    if not terms.size:
        return residuals
    roots = np.sign(terms) * np.sqrt(np.abs(terms))
    return as_matrix(np.sign(residuals)[:, :, None] * roots[:, None, :])
