"""Covariates stay aligned with the steps of `Sequences`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import markovia as mk
from markovia.data.frames import ColumnSchema
from markovia.data.sequences import as_sequences, concatenate_sequences
from markovia.training.dataset import InMemoryDataset

#: In each row, x is 10 times y, and f is the letter of y.
COLUMNS = {
    "id": [1, 2, 1, 2, 1],
    "t": [3, 2, 1, 1, 2],
    "y": [2.0, 4, 0, 3, 1],
    "x": [20, 40, 0, 30, 10],
    "f": ["c", "e", "a", "d", "b"],
}


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
def frame(request):
    return request.param(COLUMNS)


def read_frame(frame):
    return mk.Sequences.from_frame(frame, "y", sequence="id", order="t")


def assert_aligned(data):
    assert_array_equal(data.covariates["x"], 10 * data.values)
    assert data.covariates["f"].tolist() == ["abcde"[int(value)] for value in data.values]


def test_covariates_survive_every_copy(frame):
    data = read_frame(frame)
    assert list(data.covariates) == list(COLUMNS)
    ranges = data.select_ranges(np.array([3, 1]), np.array([2, 1]))
    copies = [
        ranges,
        data.with_values(data.values),
        data.with_device("cuda").with_device(None),
        data.with_covariates(frame),
        data.with_covariates(COLUMNS),
        data.with_covariates(data.covariates),
        data.with_covariates({**data.covariates, "x": COLUMNS["x"]}),
        concatenate_sequences([ranges, data.select_covariates(["x", "f"])]),
        mk.Sequences.of([ranges, data, frame]),
        mk.labelled(data, list("uvuvu")),
        as_sequences(frame, data.schema),
        as_sequences(mk.Sequences.from_frame(frame, ["x", "y"]), ColumnSchema(("y",))),
        pickle.loads(pickle.dumps(ranges)),
    ]
    for copy in copies:
        assert_aligned(copy.with_values(copy.values.ravel()))


def test_covariates_follow_time_index():
    frame = pd.DataFrame(COLUMNS, pd.date_range("2020", periods=5, name="day")[::-1])
    data = mk.Sequences(frame["y"], [2, 3], frame)
    assert data.values.tolist() == [4, 2, 1, 3, 0]
    assert_aligned(data)
    assert_array_equal(data.covariates["day"], frame.index[[1, 0, 4, 3, 2]])
    batch = mk.Sequences.of([frame[["y", "x"]][:2], frame[["x", "y"]][2:]])
    assert batch.covariates["x"].tolist() == [40, 20, 10, 30, 0]


def test_index_levels_with_integer_names_and_wide_integers():
    frame = pd.DataFrame({"y": [1, 2], 1: [3, 4], 0: [5, 6]}).set_index([1, 0])
    assert mk.Sequences.from_frame(frame).covariates["1"].tolist() == [3, 4]
    frame = pl.DataFrame({"y": [1, 2], "x": pl.Series([3, 4], dtype=pl.Int128)})
    assert mk.Sequences.from_frame(frame, "y").covariates["x"].tolist() == [3, 4]


def test_frames_with_duplicate_names_concatenate():
    frame = pd.DataFrame(np.eye(2), columns=["y", "y"])
    assert mk.Sequences.of([frame, frame]).shape == (4, 2)


def test_batches_concatenate_with_row_order_and_labels(frame):
    data = read_frame(frame)
    batch = mk.Sequences.of([data, data])
    assert batch.lengths.tolist() == [3, 2, 3, 2]
    assert batch.restore_row_order(batch.values).tolist() == COLUMNS["y"] * 2
    with pytest.raises(ValueError, match="only some of the sequences have labels"):
        mk.Sequences.of([data, mk.labelled(data, list("uvuvu"))])


def test_later_mutation_of_frame_has_no_effect(frame):
    data = read_frame(frame)
    if isinstance(frame, pd.DataFrame):
        frame.loc[0, "x"] = -1
        del frame["f"]
    else:
        frame[0, "x"] = -1
        frame.drop_in_place("f")
    assert_aligned(data)


def test_unused_columns_are_neither_copied_nor_pickled():
    count = 100_000
    frame = pd.DataFrame({"y": np.zeros(count), "x": np.ones(count), "lists": [[1], []] * 50_000})
    data = mk.Sequences.from_frame(frame, "y")
    assert np.shares_memory(data.covariates["x"], frame["x"].to_numpy())
    assert len(pickle.dumps(data.select_ranges(np.array([5]), np.array([9])))) < 2000
    assert len(pickle.dumps(data.select_covariates([]))) < 8.1 * count


@pytest.mark.parametrize("convert", [np.array, pd.Series, lambda x: np.array(x)[:, None]])
def test_later_change_to_an_array_leaves_covariates_and_design_in_agreement(convert):
    x = convert([1.0, 2.0, 4.0])
    data = mk.Sequences(np.zeros(3), [3], {"x": x})
    design = mk.Design.fit("x", data)
    design.build_matrix(data)
    x[0] = 9.0
    columns = design.build_matrix(data) @ np.linalg.inv(design.whitening)
    np.testing.assert_allclose([data.covariates["x"], columns[:, 1]], [[1, 2, 4]] * 2)


def test_bare_array_is_named_x_and_read_only():
    data = mk.Sequences([1, 2, 3], [3], np.eye(3))
    assert list(data.covariates) == ["x"]
    assert "z" not in data.covariates
    with pytest.raises(ValueError, match="read-only"):
        data.covariates["x"][0] = 1
    assert not as_sequences(np.ones(3)).covariates
    assert not data.with_covariates(None).covariates


def test_concatenation_merges_levels():
    columns = [["b", "c"], [None, None], np.array(["a", "b"])]
    parts = [mk.Sequences([0, 1], [2], {"f": column}) for column in columns]
    covariates = concatenate_sequences(parts).covariates
    assert covariates["f"].tolist() == ["b", "c", None, None, "a", "b"]
    assert covariates.get_column("f").levels == ("a", "b", "c")


def test_dataset_keeps_only_named_covariates(frame):
    dataset = InMemoryDataset(read_frame(frame))
    assert list(dataset.with_covariates(["f"]).sequences.covariates) == ["f"]
    with pytest.raises(ValueError, match="there is no column 'w'; the columns are 'id', 't'"):
        dataset.with_covariates(["w"])


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        ({"z": [1, 2]}, "covariate 'z' has 2 rows, but the data has 3 steps"),
        (pl.DataFrame({"z": [1]}), "covariates has 1 rows"),
        ({"z": 1.5}, r"covariate 'z'.* shape \(T,\) or \(T, K\), not \(\)"),
        ({"z": "abc"}, r"covariate 'z'.* shape \(T,\) or \(T, K\), not \(\)"),
        (np.ones((3, 2, 2)), r"covariate 'x'.* not \(3, 2, 2\)"),
        ({"z": [[1], [1, 2], [1]]}, "covariate 'z'.* rows differ in length"),
        ({"z": np.ones(3, complex)}, "covariate 'z'.* not complex128"),
    ],
)
def test_invalid_covariates_are_rejected(covariates, message):
    with pytest.raises(ValueError, match=message):
        mk.Sequences([1, 2, 3], [3], covariates)
