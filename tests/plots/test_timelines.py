"""The time series plot."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import markovia as mk
from markovia import plots


def test_series_colors_match_viterbi_path(build_model, ax):
    model = build_model(mk.Gaussian([0, 3], [1, 1]))
    x = model.sample(50, seed=0).observations
    plots.series(model, x, times=np.arange(50).astype("M8[D]"), ax=ax)
    assert_allclose(
        ax.collections[0].get_facecolors(), plots.get_state_colors(2)[model.viterbi(x).indices]
    )


def test_binned_series_preserves_extremes(ax):
    emission = mk.Gaussian(np.arange(20), np.ones(20))
    model = mk.HMM(np.full(20, 0.05), 0.001 + 0.98 * np.eye(20), emission)
    x = model.sample(200_000, seed=0).observations
    ranges = np.array(plots.series(model, x, ax=ax).collections[0].get_segments())[:, :, 1]
    assert (ranges.min(), ranges.max()) == (x.min(), x.max())
    assert len(ranges) < 30_000


def test_sequences_with_overlapping_times_are_concatenated(build_model, ax):
    model = build_model(mk.Gaussian([0, 3], [1, 1]), columns="v", sequence="id")
    frame = pd.DataFrame({"v": [0.0] * 10 + [3.0] * 10, "id": [0] * 10 + [1] * 10})
    plots.series(model, frame.assign(t=[*range(10, 20)] * 2), times="t", ax=ax)
    assert ax.collections[0].get_offsets()[:, 0].tolist() == list(range(20))
    labels = [text.get_text() for text in ax.figure.axes[1].get_xticklabels()]
    assert labels == ["10", "13", "16", "10", "13", "16", "19"]


def test_several_concatenated_sequences_have_ticks_at_their_starts(build_model, ax):
    model = build_model(mk.Gaussian([0, 3], [1, 1]), columns="v", sequence="id", order="t")
    frame = pd.DataFrame({"v": 0.0, "id": np.arange(4).repeat(5), "t": [*range(10, 15)] * 4})
    plots.series(model, frame, ax=ax)
    assert ax.figure.axes[1].get_xticks().tolist() == [0, 5, 10, 15]
    assert [text.get_text() for text in ax.figure.axes[1].get_xticklabels()] == ["10"] * 4
