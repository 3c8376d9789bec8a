"""A small multilayer perceptron that scores every state from a frame and its context.

Unlike the Gaussian mixtures, it learns to ignore the perturbations of augmented recordings.
A layer is a matrix whose last row is its bias. All layers but the last are followed by a ReLU.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array, Floats, Integers, build_slices, make_read_only
from ..core.validation import validate_array, validate_entries, validate_shape
from .features import FEATURE_COUNT, find_neighbors

type Layers = Sequence[Array]

_CONTEXT_OFFSETS = np.array([-8, -4, 0, 4, 8])  # Frames.
_INPUT_COUNT = len(_CONTEXT_OFFSETS) * FEATURE_COUNT
_HIDDEN_SIZES = 128, 128
_BATCH_SIZE = 256
_LEARNING_RATE, _WEIGHT_DECAY, _LABEL_SMOOTHING = 0.01, 0.1, 0.1
_MAX_WEIGHT = 1e4  # So that no float32 output overflows.
_MAX_LAYER_COUNT = 4


def validate_layers(layers: Sequence[ArrayLike], name: str, state_count: int) -> list[Array]:
    """Require matrices that map the input to `state_count` outputs."""
    if not isinstance(layers, list | tuple) or not 0 < len(layers) <= _MAX_LAYER_COUNT:
        raise ValueError(f"{name} must be a list of 1 to 4 matrices, not {layers!r:.80}")
    matrices, input_count = [], _INPUT_COUNT
    for index, layer in enumerate(layers):
        matrix = validate_array(layer, layer_name := f"{name}[{index}]", 2)
        output_count = matrix.shape[1] if index + 1 < len(layers) else state_count
        validate_shape(matrix.shape, (input_count + 1, output_count), layer_name, "its neighbors")
        validate_entries(
            np.abs(matrix) <= _MAX_WEIGHT, matrix, layer_name, "it must be within 10,000"
        )
        matrices.append(make_read_only(matrix))
        input_count = output_count
    return matrices


def _run_layers(layers: Layers, features: Array, neighbors: Integers) -> list[Array]:
    """The input of each layer, and then the logits."""
    activations = [features.take(neighbors, axis=0).reshape(len(neighbors), -1)]
    for layer in layers:
        outputs = activations[-1] @ layer[:-1]
        outputs += layer[-1]
        activations.append(outputs if layer is layers[-1] else np.maximum(outputs, 0, out=outputs))
    return activations


def score_frames(layers: Layers, features: Array, lengths: Integers, frames: Integers) -> Array:
    """Each state's log likelihood at `frames`, up to a constant for each frame."""
    return _run_layers(layers, features, find_neighbors(frames, _CONTEXT_OFFSETS, lengths))[-1]


class NetworkTrainer:
    """Minimizes the cross entropy by AdamW, in float32, in one pass over `block_count` blocks."""

    def __init__(self, state_count: int, block_count: int, rng: np.random.Generator) -> None:
        sizes = _INPUT_COUNT, *_HIDDEN_SIZES, state_count
        shapes = [(rows + 1, columns) for rows, columns in itertools.pairwise(sizes)]
        slices = build_slices([rows * columns for rows, columns in shapes])
        self.weights, self.gradient, self.mean, self.variance = np.zeros((4, slices[-1].stop), "f4")
        self.layers, self.gradients = (  # Views of one vector, so that one update covers them all.
            [vector[part].reshape(shape) for part, shape in zip(slices, shapes, strict=True)]
            for vector in (self.weights, self.gradient)
        )
        for layer in self.layers[:-1]:  # The last starts at 0.
            layer[:-1] = rng.normal(0, len(layer) ** -0.5, layer[:-1].shape)
        self.rng, self.block_count, self.block_index, self.step_count = rng, block_count, 0, 0
        self.state_counts = np.ones(state_count)

    def train_block(self, features: Array, lengths: Integers, states: Integers) -> None:
        """Visit the frames of recordings in random order. The first block sets their scale."""
        if not self.block_index:
            self.center, self.scale = features.mean(axis=0), features.std(axis=0) + np.float32(1e-3)
        features, order = (features - self.center) / self.scale, self.rng.permutation(len(states))
        neighbors = find_neighbors(order, _CONTEXT_OFFSETS, lengths)
        self.state_counts += np.bincount(states, minlength=len(self.state_counts))
        for start in range(0, len(order), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            self._compute_gradient(features, neighbors[rows], states[order[rows]])
            fraction = (self.block_index + start / len(order)) / self.block_count
            self._update_weights(_LEARNING_RATE * min(0.04 + 10 * fraction, 1 - fraction))
        self.block_index += 1

    def export_layers(self) -> list[Floats]:
        """The layers, for unscaled features, and with posteriors divided by state frequencies."""
        layers = [layer.astype(np.float64) for layer in self.layers]
        layers[0][:-1] /= np.tile(self.scale, len(_CONTEXT_OFFSETS))[:, None]
        layers[0][-1] -= np.tile(self.center, len(_CONTEXT_OFFSETS)) @ layers[0][:-1]
        layers[-1][-1] -= np.log(self.state_counts / self.state_counts.mean())
        return [layer.round(5) for layer in layers]

    def _compute_gradient(self, features: Array, neighbors: Integers, states: Integers) -> None:
        *inputs, errors = _run_layers(self.layers, features, neighbors)
        np.exp(errors.clip(-30, 30, out=errors), out=errors)  # Label smoothing bounds the logits.
        errors /= (errors @ np.ones(errors.shape[1], np.float32))[:, None]
        errors -= _LABEL_SMOOTHING / errors.shape[1]
        errors[np.arange(len(states)), states] -= 1 - _LABEL_SMOOTHING
        for index in reversed(range(len(inputs))):
            np.matmul(inputs[index].T, errors, out=self.gradients[index][:-1])
            self.gradients[index][-1] = np.ones(len(errors), np.float32) @ errors
            if index:
                errors = errors @ self.layers[index][:-1].T
                errors *= inputs[index] > 0

    def _update_weights(self, learning_rate: float) -> None:
        self.step_count += 1
        self.mean *= 0.9
        self.mean += self.gradient
        self.variance *= 0.999
        self.variance += np.square(self.gradient, out=self.gradient)
        correction = (
            0.1 / (1 - 0.9**self.step_count) * ((1 - 0.999**self.step_count) / 0.001) ** 0.5
        )
        step = np.sqrt(self.variance, out=self.gradient)
        step += 1e-5
        np.divide(self.mean, step, out=step)
        step *= learning_rate * correction
        self.weights *= 1 - learning_rate * _WEIGHT_DECAY
        self.weights -= step
