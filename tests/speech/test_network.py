"""The perceptron's gradient and its exported layers."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import special

from markovia.speech.network import NetworkTrainer, score_frames


def test_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    trainer, features = NetworkTrainer(4, 1, rng), rng.normal(size=(9, 39)).astype(np.float32)
    trainer.weights += rng.normal(0, 0.05, trainer.weights.shape).astype(np.float32)
    states, frames = rng.integers(4, size=9), np.arange(9)
    trainer._compute_gradient(features, (frames[:, None] + [-8, -4, 0, 4, 8]).clip(0, 8), states)
    for index, gradient in enumerate(trainer.gradients):
        direction, losses = rng.normal(size=gradient.shape), []
        for step in 1e-7, -1e-7:
            layers = [each.astype(np.float64) for each in trainer.layers]
            layers[index] += step * direction
            logs = special.log_softmax(
                score_frames(layers, features, np.array([9]), frames), axis=1
            )
            losses.append(-(logs * (0.9 * np.eye(4)[states] + 0.025)).sum())
        assert_allclose((gradient * direction).sum(), (losses[0] - losses[1]) / 2e-7, rtol=1e-3)
