"""Speaker adaptation of the word models."""

from collections.abc import Sequence

import numpy as np

from ..core.arrays import Floats
from ..emissions.mixture import GaussianMixture
from ..models.hmm import HMM


def get_mixture(model: HMM) -> GaussianMixture:
    assert isinstance(model.emission, GaussianMixture)
    return model.emission


def adapt_means(models: Sequence[HMM], counts: Floats, observed_means: Floats) -> list[HMM]:
    """Apply one ridge-regularized affine transform to all means (MLLR), then a MAP update to each.

    `counts` and `observed_means` have a row for each mixture component of each model, in order.
    """
    emissions = list(map(get_mixture, models))
    means = np.concatenate([np.concatenate(emission.means) for emission in emissions])
    standardized, weights = (means - means.mean(axis=0)) / means.std(axis=0), counts[:, :1]
    design = np.column_stack([standardized, np.full(len(means), 10.0)])
    residuals = np.where(weights > 0, observed_means - means, 0.0)
    gram_matrix = design.T @ (weights * design) + 200 * np.eye(design.shape[1])
    shifts = design @ np.linalg.solve(gram_matrix, design.T @ (weights * residuals))
    means = means + shifts + (residuals - shifts) * weights / (weights + 10)
    parts = np.split(means, np.cumsum([emission.weights.size for emission in emissions])[:-1])
    return [
        model.changed(emission=emission.replace(means=part.reshape(emission.means.shape)))
        for model, emission, part in zip(models, emissions, parts, strict=True)
    ]
