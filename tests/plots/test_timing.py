"""The plots of durations and of prevalence, on data from their own models."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import markovia as mk
from markovia import plots


def test_decoded_stays_match_the_fitted_ones_despite_censoring():
    model = mk.HMM(
        [0.5, 0.5], [[0, 1], [1, 0]], mk.Gaussian([0, 20], [1, 1]), durations=mk.Poisson([2, 7])
    )
    x = model.sample([16] * 1500, seed=0).observations
    ax = plots.durations(model, x, ax=Figure().add_subplot())
    for rate, line, histogram in zip([2, 7], ax.lines, ax.patches, strict=False):
        assert_allclose(line.get_ydata(), stats.poisson.pmf(line.get_xdata() - 1, rate))
        assert_allclose(histogram.get_data().values[:12], line.get_ydata()[:12], atol=0.025)
    assert 'alt="Durations"' in plots.report(model, x[0])


def test_observed_prevalence_matches_the_expected_despite_dropout():
    rng, chain = (
        np.random.default_rng(0),
        mk.ContinuousChain([[0, 0.3, 0.1], [0.1, 0, 0.2], [0, 0, 0]], start=[1, 0, 0]),
    )
    parts = []
    for end in rng.uniform(1, 8, 1500):
        jumps = chain.sample(end, seed=rng)
        deaths = jumps.times[jumps.states == 2]
        times = np.append(np.arange(0, min([end, *deaths]), 0.1), deaths)
        parts.append(
            mk.Sequences(
                jumps.states[np.searchsorted(jumps.times, times, "right") - 1],
                [len(times)],
                times=times,
            )
        )
    ax = plots.prevalence(
        mk.fit_panel(mk.Sequences.of(parts), exact_states=2), ax=Figure().add_subplot()
    )
    truth = np.array([chain.distribution(time) for time in ax.lines[0].get_xdata()])
    for index, line in enumerate(ax.lines[:6]):
        assert_allclose(line.get_ydata(), truth[:, index // 2], atol=0.04)


def test_plots_refuse_the_other_kind_of_time(weather):
    with pytest.raises(ValueError, match="does not support"):
        plots.prevalence(weather, [1, 2])
    model = mk.ContinuousHMM([1, 0], [[0, 1], [1, 0]], mk.Gaussian([0, 3], [1, 1]))
    with pytest.raises(ValueError, match="continuous time"):
        plots.durations(model, model.sample(5, seed=0).observations, ax=Figure().add_subplot())
