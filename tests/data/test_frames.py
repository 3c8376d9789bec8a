"""A pandas time index orders the rows, and results keep the caller's row order."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia import estimators

MODEL = mk.HMM([0.9, 0.1], [[0.7, 0.3], [0.05, 0.95]], mk.Gaussian([0, 2], [1, 1]))
VALUES = MODEL.sample(12, seed=0).observations
DATES = pd.date_range("2024-01-01", periods=12)
INDEXES = {
    "datetime": DATES,
    "time zone": DATES.tz_localize("UTC"),
    "period": DATES.to_period(),
    "timedelta": DATES - DATES[0],
    "date objects": pd.Index(DATES.date),
    "ISO text": DATES.strftime("%Y-%m-%d"),
    "multi-index": pd.MultiIndex.from_product([["a"], DATES]),
}
ROW_ORDERS = [np.arange(12)[::-1], np.random.default_rng(0).permutation(12)]


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("rows", ROW_ORDERS)
def test_unsorted_rows_match_sorted_rows(index, rows):
    series = pd.Series(VALUES, INDEXES[index]).iloc[rows]
    for data in series, series.to_frame(), mk.Sequences(series, [12]), mk.Sequences.of([series]):
        assert_allclose(MODEL.filter(data), MODEL.filter(VALUES)[rows])
    assert_allclose(MODEL.emission.log_density(series), MODEL.emission.log_density(VALUES[rows]))


def test_each_sequence_is_sorted_separately():
    series = pd.Series(VALUES, DATES)
    stacked = pd.concat([series, series[::-1]])
    frame = stacked.to_frame("value").assign(unit=np.repeat(["a", "b"], 12))
    expected = np.concatenate([MODEL.filter(VALUES), MODEL.filter(VALUES)[::-1]])
    for data in (
        mk.Sequences.of([series, series[::-1]]),
        mk.Sequences(stacked, [12, 12]),
        mk.Sequences.from_frame(frame, sequence="unit"),
    ):
        assert_allclose(MODEL.filter(data), expected)
    with pytest.raises(ValueError, match=r"rows 0 and 23 .* 2024-01-01"):
        MODEL.filter(stacked)


def test_equal_times_are_reversed_in_descending_index():
    series = pd.Series(VALUES, DATES[:4].repeat(3))
    assert_allclose(MODEL.filter(series), MODEL.filter(VALUES))
    assert_allclose(MODEL.filter(series[::-1]), MODEL.filter(VALUES)[::-1])


def test_integer_index_is_ignored_and_order_overrides_time_index():
    assert_allclose(MODEL.filter(pd.Series(VALUES)[::-1]), MODEL.filter(VALUES[::-1]))
    frame = pd.DataFrame({"value": VALUES, "step": range(12)}, DATES[::-1])
    assert_allclose(
        MODEL.filter(mk.Sequences.from_frame(frame, order="step")), MODEL.filter(VALUES)
    )


def test_missing_time_is_rejected():
    with pytest.raises(ValueError, match="time index is missing a value at row 3"):
        MODEL.filter(pd.Series(VALUES, DATES.where(np.arange(12) != 3)))


def test_labels_are_sorted_with_observations():
    frame = pd.DataFrame({"value": VALUES, "label": [1, 1] + [None] * 10}, DATES)[::-1]
    expected = MODEL.smooth(mk.labelled(VALUES, [1, 1] + [None] * 10))
    assert_allclose(MODEL.smooth(mk.labelled(frame.value, frame.label)), expected[::-1])


def test_estimator_sorts_by_time_index():
    frame = pd.DataFrame({"value": VALUES}, DATES)
    estimator = estimators.GaussianHMM(2, random_state=0).fit(frame)
    score, posteriors = estimator.score_samples(frame[::-1])
    assert score == pytest.approx(estimator.score(VALUES[:, None]))
    assert_allclose(posteriors[::-1], estimator.predict_proba(VALUES[:, None]))
