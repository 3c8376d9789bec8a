"""The sequence index plot, the shares by wave, and the outcomes of a chain."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia import plots

CHAIN = mk.MarkovChain(np.full((2, 2), 0.5), states="ab", columns="s", sequence="id", order="year")
PANEL = pd.DataFrame(
    {"id": [7, 7, 7, 8, 8], "year": [2003, 2001, 2002, 2002, 2003], "s": ["b", "a", None, "b", "a"]}
)


def test_index_plot_aligns_sequences_by_wave(ax):
    plots.sequences(CHAIN, PANEL, ax=ax)
    (a, b), white, gray = plots.get_state_colors(2), [1] * 4, [0xBB / 255] * 3 + [1]
    assert_allclose(ax.images[0].get_array(), [[a, gray, b], [white, b, a]])
    assert [each.get_text() for each in ax.get_xticklabels()] == ["2001", "2002", "2003"]
    assert [each.get_text() for each in ax.get_yticklabels()] == ["7", "8"]


def test_index_plot_of_many_sequences_is_sorted_and_proportional(ax):
    states = np.random.default_rng(0).permutation(["a"] * 3000 + ["b"] * 1000).repeat(3)
    plots.sequences(CHAIN, mk.Sequences(states, [3] * 4000), ax=ax)
    is_first = (ax.images[0].get_array()[:, 0] == plots.get_state_colors(2)[0]).all(axis=1)
    assert is_first.tolist() == [True] * 750 + [False] * 250


def test_shares_are_among_observed_sequences(ax):
    plots.shares(CHAIN, PANEL, ax=ax)
    assert [[bar.get_height() for bar in bars] for bars in ax.containers] == [
        [1, 0, 0.5],
        [0, 1, 0.5],
    ]
    assert_allclose(ax.lines[0].get_ydata(), [0.5, 0.5, 1])


def test_hidden_shares_are_mean_posteriors(build_model, ax):
    model = build_model(mk.Poisson([2, 5]))
    data = model.sample([4] * 50, seed=0).observations
    plots.shares(model, data, ax=ax)
    expected = model.smooth(data).reshape(50, 4, 2).mean(axis=0)
    assert_allclose([[bar.get_height() for bar in bars] for bars in ax.containers], expected.T)


def test_absorption_bars(ax):
    chain = mk.MarkovChain([[0.5, 0.1, 0.4], [0, 1, 0], [0, 0, 1]], start=[0.5, 0, 0.5])
    plots.absorption(chain, ax=ax)
    assert_allclose(
        [[bar.get_width() for bar in bars] for bars in ax.containers], [[0.1, 0.2], [0.9, 0.8]]
    )
    with pytest.raises(ValueError, match="no transient state"):
        plots.absorption(CHAIN, ax=ax)
