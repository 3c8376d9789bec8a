"""Walk-forward validation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import markovia as mk

TRUTH = mk.HMM([1, 0], [[0.95, 0.05], [0.1, 0.9]], mk.Gaussian([0, 0], [1, 25]))
VALUES = TRUTH.sample(400, seed=0).observations
OPTIONS = {"states": 2, "emission": mk.Gaussian, "start": 200, "every": 150, "restarts": 2}


def test_scores_are_one_step_forecasts_in_time_order():
    dates = pd.date_range("2020-01-01", periods=400)
    result = mk.walk_forward(pd.Series(VALUES, dates)[::-1], **OPTIONS)
    frame = result.to_frame()
    assert result.starts.tolist() == [200, 350]
    assert frame.index.equals(dates[200:])
    for step, model in (200, result.models[0]), (349, result.models[0]), (350, result.models[1]):
        expected = model.forecast(VALUES[:step]).log_density(VALUES[step]).item()
        assert frame.log_score[dates[step]] == pytest.approx(expected)
        assert frame.p_1[dates[step]] == pytest.approx(model.filter(VALUES[: step + 1])[-1, 1])
    baseline = mk.fit(VALUES[:200], states=1, emission=mk.Gaussian).model
    assert_allclose(
        result.baseline_log_scores[:150].sum(), baseline.log_likelihood(VALUES[200:350])
    )
    assert "better than one state in 2 of 2" in str(result)


def test_later_data_changes_no_earlier_result():
    first, second = (
        mk.walk_forward(np.append(VALUES[:360], VALUES[360:] * scale), **OPTIONS)
        for scale in (1, 3)
    )
    assert_array_equal(first.log_scores[:160], second.log_scores[:160])
    assert_allclose(first.probabilities[:160], second.probabilities[:160], rtol=1e-12)


def test_invalid_arguments():
    with pytest.raises(ValueError, match="one sequence, not 2"):
        mk.walk_forward(mk.Sequences(VALUES, [200, 200]), **OPTIONS)
    with pytest.raises(ValueError, match="start is 200, but the limit is 99"):
        mk.walk_forward(VALUES[:100], **OPTIONS)
