"""Classes, stationary distributions and hitting times, against closed forms and linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import markovia as mk
from markovia.chains import stationary
from tests.reference import to_dense

TRANSITIONS = [[0.4, 0.3, 0.3], [0.2, 0.6, 0.2], [0.1, 0.1, 0.8]]


def build_random_walk(state_count, up_probability):
    """A walk on a line, with a self-transition at each end."""
    down_probability, diagonal = 1 - up_probability, np.zeros(state_count)
    diagonal[[0, -1]] = down_probability, up_probability
    lower, upper = np.outer([down_probability, up_probability], np.ones(state_count - 1))
    return sparse.diags_array([lower, diagonal, upper], offsets=[-1, 0, 1]).tocsr()


def build_expander_graph(state_count, rng):
    """Symmetric weights with a large bandwidth. The stationary vector is their row sums."""
    sources, edge_count = np.repeat(np.arange(state_count), 3), 3 * state_count
    targets = rng.integers(state_count, size=edge_count)
    targets[::3] = (sources[::3] + 1) % state_count
    weights = sparse.csr_array((rng.random(edge_count) + 0.1, (sources, targets)))
    return weights + weights.T


def test_textbook_chain(convert_matrix):
    chain = mk.MarkovChain(convert_matrix(TRANSITIONS), start=[0, 0, 1])
    matrix, expected = np.array(TRANSITIONS), np.array([2, 3, 6]) / 11
    assert_allclose(np.exp(chain.log_likelihood([2, 2, 2, 0, 0, 2, 1, 2])), 1.536e-4)
    assert_allclose(np.exp(chain.log_likelihood([2, None, 0])), (matrix @ matrix)[2, 0])
    assert_allclose(chain.expected_stays(), [5 / 3, 2.5, 5])
    assert_allclose(chain.stationary_distribution(), expected)
    assert_allclose(chain.distribution(3, 1), np.linalg.matrix_power(matrix, 3)[1])
    assert_allclose(chain.distribution(10**18), expected)
    assert_allclose(chain.distribution(np.int64(10**18)), expected)
    assert_allclose(chain.entropy_rate(), -expected @ (matrix * np.log(matrix)).sum(1))
    assert chain.is_reversible()


def test_nearly_decomposable_chain(convert_matrix):
    matrix = [[0.5, 0.5, 0, 0], [0.5, 0.5, 1e-17, 0], [0, 0, 0.5, 0.5], [3e-17, 0, 0.5, 0.5]]
    chain = mk.MarkovChain(convert_matrix(matrix))
    assert_allclose(chain.stationary_distribution(), np.array([3, 3, 1, 1]) / 8, rtol=1e-14)
    assert_allclose(chain.mean_first_passage_times()[0, 2], 2e17, rtol=1e-14)
    assert_allclose(chain.mean_first_passage_times(2)[0], 2e17, rtol=1e-14)


@pytest.mark.parametrize(
    ("state_count", "up_probability"), [(200, 0.01), (200, 0.99), (5000, 0.3), (5000, 0.7)]
)
def test_stationary_distribution_beyond_float_range(state_count, up_probability):
    chain = mk.MarkovChain(build_random_walk(state_count, up_probability))
    odds = up_probability / (1 - up_probability)
    ratio = min(odds, 1 / odds)
    expected = ((1 - ratio) * ratio ** np.arange(state_count))[:: 1 if odds < 1 else -1]
    assert_allclose(chain.stationary_distribution(), expected, rtol=1e-10, atol=1e-280)


def test_gamblers_ruin(convert_matrix):
    matrix = build_random_walk(7, 0.5).toarray()
    matrix[[0, -1]] = np.eye(7)[[0, -1]]
    chain, k = mk.MarkovChain(convert_matrix(matrix)), np.arange(7)
    assert [c.tolist() for c in chain.communicating_classes()] == [[0], [1, 2, 3, 4, 5], [6]]
    assert [c.tolist() for c in chain.closed_classes()] == [[0], [6]]
    assert chain.periods().tolist() == [1, 2, 2, 2, 2, 2, 1]
    assert_allclose(chain.absorption_probabilities(), np.column_stack([1 - k / 6, k / 6]))
    assert_allclose(chain.absorption_times(), k * (6 - k))
    assert_allclose(chain.mean_first_passage_times([0, 6]), k * (6 - k))
    assert chain.mean_first_passage_times()[:, 0].tolist() == [0] + [np.inf] * 6
    assert_allclose(to_dense(chain.stationary_distributions()), matrix[[0, -1]])
    with pytest.raises(ValueError, match=r"2 closed classes.*stationary_distributions"):
        chain.stationary_distribution()


def test_deterministic_cycle(convert_matrix):
    chain = mk.MarkovChain(convert_matrix(np.roll(np.eye(6), 1, axis=1)))
    assert (chain.period(), chain.is_reversible(), chain.entropy_rate()) == (6, False, 0)
    assert_allclose(chain.mean_first_passage_times()[2], [4, 5, 0, 1, 2, 3])


@pytest.mark.parametrize("state_count", [1, 2, 9, 40])
def test_random_chain_matches_fundamental_matrix(state_count):
    matrix = np.random.default_rng(state_count).dirichlet(np.ones(state_count), state_count)
    chain = mk.MarkovChain(matrix)
    expected = linalg.null_space(matrix.T - np.eye(state_count), rcond=1e-10)[:, 0]
    expected /= expected.sum()
    fundamental = np.linalg.inv(np.eye(state_count) - matrix + expected)
    assert_allclose(chain.stationary_distribution(), expected)
    expected_times = (np.diag(fundamental) - fundamental) / expected
    assert_allclose(chain.mean_first_passage_times(), expected_times)


def test_iterative_solvers_converge_or_raise(monkeypatch):
    monkeypatch.setattr(stationary, "_MAX_EDGE_VISITS", 2e8)
    weights = build_expander_graph(20_000, np.random.default_rng(0))
    chain = mk.MarkovChain(weights / weights.sum(1)[:, None])
    assert_allclose(chain.stationary_distribution(), weights.sum(1) / weights.sum(), rtol=1e-6)
    times = chain.mean_first_passage_times(range(100))
    assert_allclose((1 + chain.transitions @ times)[100:], times[100:])
    coupling = sparse.eye_array(20_000) * 1e-17
    weights = sparse.block_array([[weights, coupling], [coupling, 5 * weights]]).tocsr()
    with pytest.raises(ValueError, match=r"40,000 states .* power iteration did not converge"):
        mk.MarkovChain(weights / weights.sum(1)[:, None]).stationary_distribution()


def test_hidden_chain_of_hmm(weather):
    assert_allclose(weather.chain.stationary_distribution(), [5 / 9, 4 / 9])
    model = mk.HMM([1, 0], [[0.75, 0.25], [0, 0.5]], mk.Poisson([1, 2]), end=[0, 0.5])
    assert_allclose(model.chain.absorption_times(), [6, 2, 0])
