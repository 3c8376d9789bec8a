"""The convergence and model selection plots."""

import markovia as mk
from markovia import plots
from markovia.examples import nile


def test_convergence_shows_history(weather, ax):
    fit = mk.baum_welch(weather, [3, 1, 3, 2, 1], iterations=3, tolerance=None)
    assert list(plots.convergence(fit, ax=ax).lines[0].get_ydata()) == list(fit.history)
    assert ax.get_title("right") == "not converged"


def test_choice_marks_selected_state_count(ax):
    result = mk.choose_states(nile()[1], states=range(1, 4), emission=mk.Gaussian)
    curve, marker = plots.choice(result, ax=ax).lines
    assert dict(curve.get_xydata()) == result.scores
    assert dict(marker.get_xydata()) == {2: result.scores[2]}
