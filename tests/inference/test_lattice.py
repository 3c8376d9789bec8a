"""Second-order lattices, against enumeration."""

import itertools

import numpy as np
from numpy.testing import assert_allclose

from markovia.inference.lattice import Lattice


def test_lattice_matches_enumeration():
    rng = np.random.default_rng(0)
    states = np.append(0, rng.integers(1, 4, 9))
    scores_by_previous, scores_by_next = rng.normal(size=(2, 10, 4))
    scores_by_previous[0] = scores_by_next[0] = 0
    log_transitions = rng.normal(size=(4, 4, 4))
    log_transitions[0] = log_transitions[0, :, :1]
    rows, own_scores = rng.permutation(10), rng.normal(size=10)
    tables = (
        (scores_by_previous - own_scores[:, None])[rows.argsort()],
        scores_by_next[rows.argsort()],
    )
    lattice = Lattice(states, own_scores, rows, *tables, log_transitions)
    offsets, sizes = np.array([1, 4, 1, 6, 7, 2, 3]), np.array([3, 2, 1, 4, 3, 2, 2])
    best_path, posteriors = [], []
    for steps in np.split(np.arange(7), [4, 5]):
        candidates = (range(offsets[step], offsets[step] + sizes[step]) for step in steps)
        paths = np.array(list(itertools.product(*candidates)))
        padded = states[np.pad(paths, [(0, 0), (2, 2)])]
        scores = scores_by_previous[paths, padded[:, 1:-3]] + scores_by_next[paths, padded[:, 3:-1]]
        log_priors = log_transitions[padded[:, 1:-1], padded[:, 2:], padded[:, :-2]].sum(1)
        weights = np.exp(log_priors + scores.sum(1))
        best_path += paths[weights.argmax()].tolist()
        posteriors += [np.bincount(step - step.min(), weights) / weights.sum() for step in paths.T]
    arguments = np.tile(offsets, 3000), np.tile(sizes, 3000), np.tile([4, 1, 2], 3000)
    assert lattice.decode_candidates(*arguments).tolist() == best_path * 3000
    expected = np.tile(np.concatenate(posteriors), 3000)
    assert_allclose(lattice.compute_posteriors(*arguments), expected)
