"""Covariates reach every shard, and the representative sample."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import markovia as mk
from markovia.core.arrays import compute_group_ranks
from markovia.distributed import Partitions
from tests.distributed.helpers import KEY_COLUMNS, write_parquet_files


@pytest.fixture(scope="module")
def covariate_frame(frame):
    rng, count = np.random.default_rng(1), len(frame)
    sizes = pd.Categorical(rng.choice(["small", "large"], count), ["small", "large"], ordered=True)
    columns = {"z": rng.gamma(2, size=count), "size": sizes, "g": rng.choice(["u", "v"], count)}
    return frame[["user", "time", "x"]].assign(**columns)


@pytest.mark.parametrize("buffer_bytes", [0, 1e15], ids=["p2p_shuffle", "spilling_shuffle"])
def test_design_matches_in_memory(covariate_frame, client, buffer_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr("markovia.distributed.sharding.SHARD_BYTES", 600_000)
    monkeypatch.setattr("markovia.distributed.sharding._P2P_BUFFER_BYTES", buffer_bytes)
    directory = write_parquet_files(covariate_frame, tmp_path / "input")
    partitions = Partitions.from_parquet(directory, **KEY_COLUMNS, client=client)
    partitions = partitions.with_covariates(["z", "size", "g", "time"])
    assert partitions.schema.columns == ("x",)
    data, formula = partitions.load_into_memory().sequences, "spline(z, 3) + size * lag(g)"
    assert_array_equal(
        data.covariates["z"], covariate_frame.set_index("time").z[data.covariates["time"]]
    )
    actual = mk.Design.fit(formula, partitions.get_representative_sample())
    expected = mk.Design.fit(formula, mk.Sequences.from_frame(covariate_frame, "x", **KEY_COLUMNS))
    assert actual.names == expected.names
    assert_allclose(actual.whitening, expected.whitening, atol=1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {"emission": mk.Gaussian, "transition_formula": "z + size", "start_formula": "g"},
        {"emission": mk.Regression.recipe("spline(z, 2) + size + g + lag(x)")},
    ],
    ids=["transitions", "regression"],
)
def test_fit_and_inference_match_in_memory(covariate_frame, client, options, tmp_path, monkeypatch):
    monkeypatch.setattr("markovia.distributed.sharding.SHARD_BYTES", 200_000)
    frame = covariate_frame[covariate_frame.time > 8500]
    partitions = Partitions.from_dask(dd.from_pandas(frame, 3), "x", **KEY_COLUMNS, client=client)
    sequences = mk.Sequences.from_frame(frame, "x", **KEY_COLUMNS)
    actual, expected = (
        mk.fit(data, states=2, pseudocounts=0, tolerance=1e-12, restarts=2, seed=0, **options)
        for data in (partitions, sequences)
    )
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-5)
    for name, values in actual.model.parameters.items():
        assert_allclose(values, expected.model.parameters[name], atol=2e-3)
    partitions.decode(expected.model, tmp_path / "states")
    decoded = frame.merge(pd.read_parquet(tmp_path / "states"), "left", ["user", "time"])
    assert_allclose(decoded[["p_0", "p_1"]], expected.model.smooth(sequences), atol=1e-10)
    partitions.score(expected.model, tmp_path / "scores")
    scores = pd.read_parquet(tmp_path / "scores").log_likelihood
    assert scores.sum() == pytest.approx(expected.log_likelihood)


def test_fit_from_sample_matches_in_memory(covariate_frame, monkeypatch):
    """The start's covariate exists only at first steps, and a lagged level occurs once."""
    monkeypatch.setattr("markovia.distributed.partitions._SAMPLE_STEP_COUNT", 640)
    frame = covariate_frame[covariate_frame.time > 7000].sort_values("time")
    frame["z"] = frame.z.mask(frame.user.duplicated())
    frame["g"] = frame.g.mask(frame.time == 8000, "rare")
    frame = frame.drop(columns="size")
    options = {"emission": mk.Regression.recipe("lag(g, 3)"), "start_formula": "z"}
    actual, expected = (
        mk.fit(data, states=2, pseudocounts=0, restarts=2, seed=0, **options)
        for data in (
            Partitions.from_dask(dd.from_pandas(frame, 2), **KEY_COLUMNS),
            mk.Sequences.from_frame(frame, "x", **KEY_COLUMNS),
        )
    )
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-2)


def test_shards_hold_only_named_covariates(covariate_frame):
    frame = dd.from_pandas(covariate_frame[["user", "time", "x"]].rename_axis("row"), 2)
    partitions = Partitions.from_dask(frame, **KEY_COLUMNS)
    assert not partitions.get_representative_sample().covariates
    sample = partitions.with_covariates(["x", "row"]).get_representative_sample()
    assert (list(sample.covariates), sample.columns) == (["x", "row"], ("x",))
    assert_array_equal(covariate_frame.x[sample.covariates["row"]], sample.values)
    with pytest.raises(ValueError, match="there is no column 'w'"):
        partitions.with_covariates(["w"])


def test_sample_includes_rare_levels(covariate_frame, monkeypatch):
    monkeypatch.setattr("markovia.distributed.partitions._SAMPLE_STEP_COUNT", 640)
    monkeypatch.setattr("markovia.distributed.sharding.SHARD_BYTES", 600_000)
    frame = covariate_frame.sort_values("time", ignore_index=True).assign(f="common", k=0.5)
    frame.loc[3000:3020, ["f", "x"]] = "unobserved at first", np.nan
    frame.loc[[5000, 7000, 8000], "f"] = "single", "unobserved at first", "single"
    frame.loc[[4000, 6000], "k"] = 1.5, 2.5
    frame.loc[[3000, 5000], "g"], frame.loc[[7000, 8000], "g"] = "u", "v"
    partitions = Partitions.from_dask(dd.from_pandas(frame, 4), "x", **KEY_COLUMNS)
    sample = partitions.with_covariates(["f", "k", "z", "g"], 3).get_representative_sample()
    assert sample.shape[0] < 3000
    assert sample.covariates["z"].max() == frame.z.max()
    for formula in "f + factor(k) + z", "lag(f, 3) + lag(factor(k), 2)":
        designs = [
            mk.Design.fit(formula, d, ~np.isnan(d.values) & (compute_group_ranks(d.lengths) > 0))
            for d in (sample, mk.Sequences.from_frame(frame, "x", **KEY_COLUMNS))
        ]
        assert designs[0].names == designs[1].names
    assert len(mk.Design.fit("f * g", sample).names) == 6


@pytest.mark.parametrize("sample_size", [10, 1000])
def test_start_sample_has_only_first_steps(covariate_frame, sample_size, monkeypatch):
    monkeypatch.setattr("markovia.distributed.partitions._SAMPLE_STEP_COUNT", sample_size)
    frame = covariate_frame.sort_values("time", ignore_index=True)
    frame["g"] = frame.g.mask(frame.user == "id40", "rare").mask(frame.user.duplicated())
    partitions = Partitions.from_dask(dd.from_pandas(frame, 2), "x", **KEY_COLUMNS)
    sample = partitions.with_covariates(["g"]).get_start_sample()
    assert mk.Design.fit("g", sample).names == ("intercept", "g[u]", "g[v]")
    assert len(sample) == 81 if sample_size > 81 else len(sample) < 20
