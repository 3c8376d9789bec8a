"""The text and HTML of model summaries."""

import numpy as np
from scipy import sparse

import markovia as mk


def test_hmm_summary_tables(weather):
    summary = weather.summary()
    assert summary.lines == ["Categorical HMM with 2 state(s)"]
    assert summary.tables[0].rows == [["hot", "0.8000", "2.5"], ["cold", "0.2000", "2.0"]]
    assert summary.tables[1].rows == [["hot", "0.6000", "0.4000"], ["cold", "0.5000", "0.5000"]]
    assert summary.tables[2].rows[1] == ["cold", "0.5000", "0.4000", "0.1000"]


def test_summary_escapes_state_names():
    chain = mk.MarkovChain([[0.9, 0.1], [0.2, 0.8]], states=["<b>", "\x1b[2J"])
    assert "\x1b" not in str(chain.summary())
    assert "<tr><th>&lt;b&gt;</th><td>0.9000</td><td>0.1000</td></tr>" in chain._repr_html_()


def test_summary_truncates_large_matrix():
    summary = mk.MarkovChain(sparse.eye_array(300)).summary()
    assert summary.tables[1].title.endswith("(first 100 x 100 of 300 x 300)")
    assert np.shape(summary.tables[1].rows) == (100, 101)
    assert (summary.to_frame().parameter == "transitions").sum() == 300


def test_wide_matrix_wraps_to_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    matrix = np.random.default_rng(0).dirichlet(np.full(22, 50), 22)
    lines = str(mk.MarkovChain(matrix, states=[f"grade{i}" for i in range(22)]).summary()).split(
        "\n"
    )
    assert max(map(len, lines)) <= 60
    cells = [cell for line in lines if line.startswith("  grade7 ") for cell in line.split()[1:]]
    assert cells[2:] == [f"{value:.4f}" for value in matrix[7]]


def test_higher_order_summary_marks_start():
    chain = mk.HigherOrderChain([[-1, 1], [1, 0]], [[1, 0], [0.5, 0.5]], states="ab")
    assert [row[0] for row in chain.summary().tables[0].rows] == ["^ b", "b a"]


def test_summary_formats_large_and_infinite_durations():
    chain = mk.MarkovChain([[0.5, 0.5, 0], [0, 1 - 1e-12, 1e-12], [0, 0, 1]])
    table = chain.summary().tables[0]
    assert table.header == ["", "start", "mean duration"]
    assert [row[-1] for row in table.rows] == ["2.0", "1.0e+12", "inf"]
