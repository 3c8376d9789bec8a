"""Training and inference on `Partitions` match those on data in memory."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from markovia.cli import main
from markovia.distributed import Partitions
from tests.distributed.helpers import KEY_COLUMNS, MODEL, write_parquet_files


def assert_parameters_close(actual, expected):
    for name, values in actual.parameters.items():
        assert_allclose(values, expected.parameters[name], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("shard_bytes", "buffer_bytes"),
    [(1 << 26, 0), (20_000, 0), (20_000, 1e15)],
    ids=["large_shards", "p2p_shuffle", "spilling_shuffle"],
)
def test_training_matches_in_memory(
    frame, input_directory, client, shard_bytes, buffer_bytes, monkeypatch
):
    monkeypatch.setattr("markovia.distributed.sharding.SHARD_BYTES", shard_bytes)
    monkeypatch.setattr("markovia.distributed.sharding._P2P_BUFFER_BYTES", buffer_bytes)
    partitions = Partitions.from_parquet(input_directory, "x", **KEY_COLUMNS, client=client)
    datasets = partitions, mk.Sequences.from_frame(frame, "x", **KEY_COLUMNS)
    actual, expected = (mk.baum_welch(MODEL, x, iterations=5, tolerance=None) for x in datasets)
    assert_parameters_close(actual.model, expected.model)
    assert_allclose(actual.history, expected.history, rtol=1e-12)
    actual, expected = (mk.fit(x, states=2, emission=mk.Gaussian) for x in datasets)
    assert actual.bic == pytest.approx(expected.bic, abs=1e-3)


def test_intervals_and_comparison_match_in_memory(frame, input_directory, monkeypatch):
    monkeypatch.setattr("markovia.distributed.sharding.SHARD_BYTES", 100_000)
    partitions = Partitions.from_parquet(input_directory, "x", **KEY_COLUMNS)
    datasets = partitions, mk.Sequences.from_frame(frame, "x", **KEY_COLUMNS)
    actual, expected = (mk.baum_welch(MODEL, x, accelerated=True) for x in datasets)
    assert_allclose(actual.intervals()["means"], expected.intervals()["means"], rtol=1e-6)
    null = mk.baum_welch(MODEL, datasets[1], fixed="means")
    statistics = [mk.compare_fits(null, fit).statistic for fit in (actual, expected)]
    assert_allclose(*statistics, rtol=1e-6)


def test_sample_includes_rare_symbols_and_labels(frame, client, monkeypatch):
    monkeypatch.setattr("markovia.distributed.partitions._SAMPLE_STEP_COUNT", 100)
    options = {"labels": "label", **KEY_COLUMNS}
    partitions = Partitions.from_dask(dd.from_pandas(frame, 5), "symbol", **options, client=client)
    datasets = partitions, mk.Sequences.from_frame(frame, "symbol", **options)
    actual, expected = (mk.fit_labelled(x, emission=mk.Categorical) for x in datasets)
    assert actual.emission.symbols == ("down", "rare", "up")
    assert_parameters_close(actual, expected)
    assert_parameters_close(*(mk.fit_chain(x).model for x in datasets))


def test_decode_and_score_match_in_memory(frame, input_directory, client, tmp_path):
    partitions = Partitions.from_parquet(input_directory, "x", **KEY_COLUMNS, client=client)
    sequences = mk.Sequences.from_frame(frame, "x", **KEY_COLUMNS)
    partitions.decode(MODEL, tmp_path / "states")
    decoded = frame.merge(pd.read_parquet(tmp_path / "states"), "left", ["user", "time"])
    assert (decoded.state == MODEL.viterbi(sequences).states).all()
    assert_allclose(decoded[["p_0", "p_1"]], MODEL.smooth(sequences), atol=1e-10)
    partitions.score(MODEL, tmp_path / "scores")
    scores = pd.read_parquet(tmp_path / "scores").set_index("user").log_likelihood
    assert_allclose(scores[sequences.keys], MODEL.log_likelihood(sequences))
    with pytest.raises(ValueError, match="scores already exists"):
        partitions.score(MODEL, tmp_path / "scores")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["scores", "states"]


def test_result_column_names(tmp_path):
    frame = dd.from_pandas(pd.DataFrame({"user": [7, 7, 9], "state": [0.5, 1.5, 2.5]}), 1)
    partitions = Partitions.from_dask(frame, "state", sequence="user")
    model = MODEL.changed(columns="state")
    partitions.decode(model, tmp_path / "states", probabilities=False)
    decoded = pd.read_parquet(tmp_path / "states")
    assert list(decoded) == ["user", "step", "state", "decoded_state"]
    assert decoded.step.tolist() == [0, 1, 0]
    partitions.score(model, tmp_path / "scores")
    assert list(pd.read_parquet(tmp_path / "scores")) == ["user", "steps", "log_likelihood"]


def test_input_columns_named_like_results_are_kept(tmp_path):
    frame = dd.from_pandas(pd.DataFrame({"steps": [7, 7, 9], "step": [0.5, 1.5, 2.5]}), 1)
    partitions = Partitions.from_dask(frame, "step", sequence="steps")
    partitions.decode(MODEL.changed(columns="step"), tmp_path / "states")
    partitions.score(MODEL.changed(columns="step"), tmp_path / "scores")
    decoded, scores = (pd.read_parquet(tmp_path / name) for name in ("states", "scores"))
    assert (decoded.step.tolist(), decoded.decoded_step.tolist()) == ([0.5, 1.5, 2.5], [0, 1, 0])
    assert (scores.steps.tolist(), scores.decoded_steps.tolist()) == ([7, 9], [2, 1])


def test_failed_decode_leaves_no_output(frame, client, tmp_path):
    invalid_frame = frame.assign(x=frame.x.mask(frame.user == "id7", np.inf))
    directory = write_parquet_files(invalid_frame, tmp_path / "input")
    partitions = Partitions.from_parquet(directory, "x", **KEY_COLUMNS, client=client)
    with pytest.raises(ValueError, match="sequence 'id7', step 0"):
        partitions.decode(MODEL, tmp_path / "output")
    assert list(tmp_path.iterdir()) == [directory]


def test_cli_reads_parquet_directory(input_directory, cluster_client, tmp_path, capsys):
    model_path, address = tmp_path / "model.json", cluster_client.scheduler.address
    options = f"-c x --sequence user -n 2 -o {model_path} --json --scheduler {address}"
    assert main(f"fit {input_directory} {options}".split()) == 0
    expected = json.loads(capsys.readouterr().out)["log_likelihood"]
    assert main(f"score {model_path} {input_directory} -o {tmp_path / 'scores'}".split()) == 0
    assert_allclose(pd.read_parquet(tmp_path / "scores").log_likelihood.sum(), expected)


def test_durations_match_in_memory(frame, input_directory, monkeypatch):
    monkeypatch.setattr("markovia.distributed.sharding.SHARD_BYTES", 100_000)
    partitions = Partitions.from_parquet(input_directory, "x", **KEY_COLUMNS)
    datasets = partitions, mk.Sequences.from_frame(frame, "x", **KEY_COLUMNS)
    options = {
        "states": 2,
        "emission": mk.Gaussian,
        "durations": mk.Poisson,
        "restarts": 1,
    }
    actual, expected = (mk.fit(x, **options) for x in datasets)
    assert actual.bic == pytest.approx(expected.bic, abs=1e-3)
    assert_allclose(actual.model.expected_stays(), expected.model.expected_stays(), rtol=1e-3)
