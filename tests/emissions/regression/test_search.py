"""The search reaches the published maxima with no starting values."""

import polars as pl
import pytest

import markovia as mk

pytestmark = pytest.mark.parametrize("seed", range(2))


def fit_federal_funds(frame, lag_term, states, seed):
    recipe = mk.Regression.recipe(f"fedfunds ~ {lag_term} + ogap + inf", shared="variances")
    return mk.fit(frame, states=states, emission=recipe, stationary=True, pseudocounts=0, seed=seed)


@pytest.fixture
def federal_funds(get_dataset_path):
    return pl.read_csv(get_dataset_path("series/fedfunds.csv"))


@pytest.mark.parametrize(("lag_term", "first_row"), [("lag(fedfunds, 1)", 3), ("previous", 4)])
def test_federal_funds_matches_stata(federal_funds, lag_term, first_row, seed):
    frame = federal_funds.with_columns(previous=pl.col("fedfunds").shift())[first_row:]
    result = fit_federal_funds(frame, lag_term, 2, seed)
    assert result.log_likelihood == pytest.approx(-229.25614, abs=1e-5)
    assert (result.n_parameters, result.n_observations) == (11, len(federal_funds) - 4)


def test_federal_funds_reaches_best_maximum_of_three_states(federal_funds, seed):
    result = fit_federal_funds(federal_funds[3:], "lag(fedfunds, 1)", 3, seed)
    assert result.log_likelihood > -180.80563


def test_seatbelts_matches_depmix(get_dataset_path, seed):
    frame = pl.read_csv(get_dataset_path("series/seatbelts.csv"))
    recipe = mk.Regression.recipe("DriversKilled ~ law + periodic(month, 12)", mk.Poisson)
    result = mk.fit(frame, states=2, emission=recipe, pseudocounts=0, seed=seed)
    assert result.log_likelihood == pytest.approx(-819.091883, abs=1e-5)
