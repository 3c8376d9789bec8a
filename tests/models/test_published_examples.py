"""Results that textbooks and tutorials publish."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import markovia as mk


def test_ice_cream_likelihood_and_path(weather):
    assert_allclose(np.exp(weather.log_likelihood([3, 1, 3])), 0.028562)
    assert_allclose(np.exp(weather.forward([3, 1, 3])[1]), [0.0404, 0.069])
    path = weather.viterbi([3, 1, 3])
    assert path.states.tolist() == ["hot", "cold", "hot"]
    assert_allclose(np.exp(path.log_probability), 0.0128)
    assert_allclose(np.exp(weather.log_joint([3, 1, 3], ["hot"] * 3)), 0.009216)
    assert weather.trellis([3, 1, 3]).pointers.tolist() == [[-1, -1], [0, 0], [1, 1]]


def test_urn_path_probabilities():
    probabilities = [[0.2, 0.3, 0.5], [0.3, 0.4, 0.3], [0.6, 0.3, 0.1]]
    emission = mk.Categorical(probabilities, symbols=["red", "green", "blue"])
    urns = mk.HMM([0.5, 0.2, 0.3], [[0.4, 0.3, 0.3], [0.2, 0.6, 0.2], [0.1, 0.1, 0.8]], emission)
    colors = ["red", "red", "blue", "blue"]
    assert_allclose(np.exp(urns.log_joint(colors, [0, 1, 1, 2])), 0.0000324)
    assert_allclose(np.exp(urns.log_conditional(colors, [0, 1, 1, 2])), 0.2 * 0.3 * 0.3 * 0.1)


def test_ice_cream_supervised_estimates():
    data = mk.Sequences.of([[3, 3, 2], [1, 1, 2], [1, 2, 3]])
    paths = ["hot hot cold", "cold cold cold", "cold hot hot"]
    labels = mk.Sequences.of([line.split() for line in paths])
    model = mk.fit_labelled(data, labels, emission=mk.Categorical)
    assert model.states == ("cold", "hot")
    assert_allclose(model.start, [2 / 3, 1 / 3])
    assert_allclose(np.diag(model.transitions), 2 / 3)
    assert_allclose(model.emission.probabilities, [[0.6, 0.4, 0], [0, 0.25, 0.75]])


def test_only_final_state_underflows():
    model = mk.HMM([1, 0], [[0.5, 0.5], [0, 0.5]], mk.Gaussian([0, 40], [1, 1]), end=[0, 0.5])
    assert model.log_likelihood([0, 0]) == pytest.approx(-803.224171, abs=1e-6)
    assert model.smooth([0, 0]).tolist() == [[1, 0], [0, 1]]
    assert_allclose(model.filter([0, 0]), [[1, 0], [1, 0]])


def test_eisner_baum_welch_iterations(get_dataset_path):
    example = json.loads(get_dataset_path("textbook/eisner.json").read_text())
    tables = pd.read_csv(get_dataset_path("textbook/eisner_trellis.csv"))
    x, iterations = example["observations"], example["iterations"]
    first = iterations[0]
    emission = mk.Categorical(first["emit"], symbols=example["symbols"])
    initial = mk.HMM(first["start"], first["trans"], emission, end=first["stop"])
    for index, expected in enumerate(iterations):
        result = mk.baum_welch(initial, x, iterations=index, tolerance=None)
        model, table = result.model, tables[tables.iteration == index]
        assert len(result.history) == index + 1
        assert_allclose(np.exp(result.history[0]), 9.12756490829306e-19)
        assert_allclose(model.start, expected["start"], atol=1e-12)
        assert_allclose(model.transitions, expected["trans"], atol=1e-12)
        assert_allclose(model.end, expected["stop"], atol=1e-12)
        assert_allclose(model.emission.probabilities, expected["emit"], atol=1e-12)
        if table.empty:
            continue
        assert_allclose(np.exp(model.forward(x)), table[["alpha_C", "alpha_H"]])
        assert_allclose(np.exp(model.backward(x)), table[["beta_C", "beta_H"]])
        assert_allclose(model.smooth(x), table[["post_C", "post_H"]], atol=1e-12)
    assert_allclose(np.exp(result.history[10]), 4.513572822841109e-16)


def test_tree_ring_posteriors(get_dataset_path):
    example = json.loads(get_dataset_path("textbook/tree_rings.json").read_text())
    emission = mk.Categorical(example["emit"])
    model = mk.HMM(example["start"], example["trans"], emission, states=example["states"])
    x = example["observations"]
    assert_allclose(np.exp(model.log_likelihood(x)), 0.0096296)
    assert "".join(model.viterbi(x).states) == "CCCH"
    assert "".join(np.take(model.states, model.smooth(x).argmax(1))) == "CHCH"
    assert_allclose(model.smooth(x)[:, 0], example["table2_posterior_H"], atol=2e-4)


def test_casino_viterbi_path(get_dataset_path):
    rolls = pd.read_csv(get_dataset_path("textbook/casino.csv"))
    dice = mk.Categorical([[1 / 6] * 6, [0.1] * 5 + [0.5]], symbols=range(1, 7))
    model = mk.HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], dice, states=["F", "L"])
    assert model.log_likelihood(rolls.roll) == pytest.approx(-516.927712, abs=1e-6)
    assert model.viterbi(rolls.roll).states.tolist() == rolls.viterbi.tolist()
