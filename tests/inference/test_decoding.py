"""Viterbi's tie-breaking and back pointers."""

import numpy as np
import pytest

import markovia as mk
from tests.reference import create_scored_model


@pytest.mark.parametrize("state_count", [2, 9, 20])
@pytest.mark.parametrize("lengths", [[6], [6] * 9, [40_000]])
def test_ties_select_lowest_state(state_count, lengths):
    uniform = np.full((state_count, state_count), 1 / state_count)
    model = mk.HMM(uniform[0], uniform, mk.LogScores(state_count))
    scores = np.zeros((sum(lengths), state_count))
    scores[::2, 0] = -1
    assert (model.viterbi(mk.Sequences(scores, lengths)).indices == (scores[:, 0] < 0)).all()


def test_backpointers_trace_viterbi_path():
    rng = np.random.default_rng(3)
    model, scores = create_scored_model(rng, 11, "sparse"), rng.normal(size=(40, 11))
    deltas, pointers = model.trellis(scores)
    path = [deltas[-1].argmax()]
    for row in pointers[:0:-1]:
        path.append(row[path[-1]])
    assert path[::-1] == model.viterbi(scores).indices.tolist()
