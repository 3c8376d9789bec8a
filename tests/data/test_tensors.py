"""Tensors as observations, and the `device` argument."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import markovia as mk
from markovia.data import sequences

CHAIN = [0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]]
GAUSSIAN_MODEL = mk.HMM(*CHAIN, mk.Gaussian([0.0, 3.0], [1.0, 2.0]))
VALUES = np.array([0.5, 3.25, np.nan, 2.5, -1.0])


@pytest.fixture
def move_to_gpu(cuda, monkeypatch):
    """A function that makes a GPU tensor or, for the interpreter, a tensor that is treated so."""
    if torch.cuda.is_available():
        return lambda values, **options: torch.tensor(values, device=cuda, **options)
    monkeypatch.setattr(sequences, "is_gpu_tensor", torch.is_tensor)
    monkeypatch.delattr(torch.Tensor, "__array__")
    return torch.tensor


def assert_tensor_matches(actual, expected, like):
    assert actual.device == like.device
    assert actual.shape == np.shape(expected)
    assert_allclose(actual.numpy(force=True), expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_cpu_tensor_gives_arrays(dtype):
    posteriors = GAUSSIAN_MODEL.smooth(torch.tensor(VALUES, dtype=dtype))
    assert type(posteriors) is np.ndarray
    assert_allclose(posteriors, GAUSSIAN_MODEL.smooth(VALUES))


def test_tensor_that_requires_a_gradient_is_refused(move_to_gpu):
    with pytest.raises(ValueError, match=r"markovia\.torch\.compute_log_partition"):
        GAUSSIAN_MODEL.log_likelihood(move_to_gpu(VALUES, requires_grad=True))


@pytest.mark.parametrize("is_batch", [False, True])
def test_gpu_tensor_gives_tensors(move_to_gpu, is_batch):
    tensor, model = move_to_gpu(VALUES), GAUSSIAN_MODEL
    data = mk.Sequences.of([tensor[:2], tensor[2:]]) if is_batch else tensor
    host_data = mk.Sequences(VALUES, [2, 3]) if is_batch else VALUES
    names = "log_likelihood filter smooth forward backward pair_posteriors expected_transitions"
    for name in [*names.split(), "impute", "residuals"]:
        assert_tensor_matches(getattr(model, name)(data), getattr(model, name)(host_data), tensor)
    for find_path in (
        model.viterbi,
        model.posterior_path,
        lambda x: model.sample_paths(x, seed=0)[0],
    ):
        actual, expected = find_path(data), find_path(host_data)
        for name in "indices", "states", "log_probability":
            assert_tensor_matches(getattr(actual, name), getattr(expected, name), tensor)
    assert_tensor_matches(model.log_joint(data, actual.states), expected.log_probability, tensor)
    confidences = model.segments(host_data, expected).confidence
    assert_allclose(model.segments(data, actual).confidence, confidences)
    assert_allclose(model.forecast(data, 2).states, model.forecast(host_data, 2).states)
    assert_allclose(mk.Classifier([model, model]).probabilities(data), 0.5)


@pytest.mark.parametrize(
    ("emission", "values"),
    [
        (mk.Gaussian([0.0, 3.0], [1.0, 2.0]), VALUES.astype(np.float32)),
        (
            mk.Categorical([[0.9, 0.1], [0.2, 0.8]], symbols=[5, 7]),
            np.array([5, 7, 7, 5, 7], np.uint8),
        ),
        (mk.Categorical([[0.9, 0.1], [0.2, 0.8]]), np.array([0, 1, np.nan, 1, 1])),
        (mk.Poisson([1.0, 4.0]), np.array([0, 5, 3, 1, 0], np.uint16)),
        (mk.LogScores(2), np.array([[0, -np.inf], [-1, 2], [3, 0], [0, 0], [1, 5]])),
    ],
)
def test_gpu_tensor_is_not_copied_to_the_host(move_to_gpu, emission, values):
    model, data = mk.HMM(*CHAIN, emission), mk.Sequences(move_to_gpu(values), [2, 3])
    actual, expected = (
        mk.baum_welch(model, x, iterations=1, weights=weights)
        for x, weights in [(data, move_to_gpu([1, 2])), (mk.Sequences(values, [2, 3]), [1, 2])]
    )
    assert_allclose(actual.history, expected.history, rtol=1e-10)
    assert [len(each) for each in data.split(model.smooth(data))] == [2, 3]
    assert "values" not in vars(data)


@pytest.mark.parametrize(
    ("emission", "values"),
    [
        (mk.Gaussian([0.0, 3.0], [1.0, 2.0]), [0.0, 1.0, np.inf]),
        (mk.Gaussian([0.0, 3.0], [1.0, 2.0]), [[0.0, 1.0]]),
        (mk.Gaussian([0.0, 3.0], [1.0, 2.0]), [[[0.0]]]),
        (mk.Categorical([[0.9, 0.1], [0.2, 0.8]]), [0, 1, 2]),
        (mk.Categorical([[0.9, 0.1], [0.2, 0.8]]), [0, -1, 1]),
        (mk.Categorical([[0.9, 0.1], [0.2, 0.8]]), [0, 0.5, 1]),
        (mk.Categorical([[0.9, 0.1], [0.2, 0.8]]), [0, np.inf, 1]),
        (mk.Poisson([1.0, 4.0]), [0, 1.5]),
        (mk.Poisson([1.0, 4.0]), [0, -1]),
        (mk.Gamma([1.0, 4.0], [1.0, 1.0]), [1.0, -1.0]),
        (mk.LogScores(2), [[0, 0], [0, np.nan]]),
    ],
)
def test_invalid_gpu_tensor_has_the_host_error(move_to_gpu, emission, values):
    messages = []
    for convert in np.array, move_to_gpu:
        with pytest.raises(ValueError, match=r"step|column|shape") as error:
            mk.HMM(*CHAIN, emission).log_likelihood(convert(values))
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_fit_and_plot_take_a_gpu_tensor(move_to_gpu):
    from markovia import plots

    values, options = [0.1, 0.3, -0.2, 5.0, 5.5, 4.9], {"restarts": 1, "iterations": 1}
    actual, expected = (
        mk.fit(x, states=2, emission=mk.Gaussian, **options).model
        for x in (move_to_gpu(values), values)
    )
    assert_allclose(actual.emission.means, expected.emission.means, rtol=1e-6)
    assert plots.series(actual, move_to_gpu(values)).figure.axes


@pytest.mark.parametrize("device", ["gpu", "cuda:", "mps", 0])
def test_unknown_device_is_refused(device):
    with pytest.raises(ValueError, match="device must be 'cpu', 'cuda' or"):
        mk.baum_welch(GAUSSIAN_MODEL, VALUES, device=device)


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("pass", "device 'cuda' is not available: PyTorch"),
        ("sys.modules['torch'] = None", "torch is not installed: pip install 'markovia[cuda]'"),
    ],
)
def test_command_names_what_is_missing(setup, message):
    arguments = ["fit", "example:nile", "-c", "volume", "--device", "cuda"]
    code = f"import sys; {setup}; from markovia.cli import main; sys.exit(main({arguments}))"
    environment = os.environ | {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    process = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert process.returncode
    assert message in " ".join(process.stderr.split())
    assert "Traceback" not in process.stderr
