"""Expected results from enumeration and from the textbook recursions, and random models."""

import itertools
from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_allclose
from scipy import sparse

import markovia as mk

#: In an "ill-scaled" chain, the transition probabilities span hundreds of orders of magnitude.
TOPOLOGIES = ["dense", "sticky", "sparse", "left-to-right", "periodic", "reducible", "ill-scaled"]


def to_dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def compute_log_parameters(model):
    """The log start, transition and end probabilities."""
    end = np.ones(model.n_states) if model.end is None else model.end
    with np.errstate(divide="ignore"):
        return np.log(model.start), np.log(to_dense(model.transitions)), np.log(end)


def enumerate_paths(model, scores):
    """Every path, and log P(O, Q) of each, given T x N log `scores`."""
    start, transitions, end = compute_log_parameters(model)
    paths = np.array(list(itertools.product(range(len(start)), repeat=len(scores))))
    log_priors = start[paths[:, 0]] + transitions[paths[:, :-1], paths[:, 1:]].sum(1)
    return paths, log_priors + end[paths[:, -1]] + scores[np.arange(len(scores)), paths].sum(1)


def logsumexp(values, axis):
    """Log-sum-exp that keeps extended precision."""
    maxima = values.max(axis, keepdims=True)
    shift = np.where(maxima > -np.inf, maxima, 0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - shift).sum(axis)) + shift.squeeze(axis)


def run_recursions(model, scores):
    """The forward, backward and Viterbi recursions, in log space and extended precision."""
    start, transitions, end = (part.astype(np.longdouble) for part in compute_log_parameters(model))
    alpha, beta, delta = np.empty((3, *scores.shape), np.longdouble)
    alpha[0] = delta[0] = start + scores[0]
    beta[-1] = end
    for t in range(1, len(scores)):
        alpha[t] = logsumexp(alpha[t - 1][:, None] + transitions, 0) + scores[t]
        delta[t] = (delta[t - 1][:, None] + transitions).max(0) + scores[t]
        beta[-1 - t] = logsumexp(transitions + scores[-t] + beta[-t], 1)
    total = logsumexp(alpha[-1] + end, 0)
    with np.errstate(invalid="ignore"):
        log_xi = alpha[:-1, :, None] + transitions + (scores + beta)[1:, None] - total
        results = {
            "log_likelihood": total,
            "viterbi_log_probability": (delta[-1] + end).max(),
            "alpha": alpha,
            "beta": beta,
            "delta": delta,
            "filtered": np.exp(alpha - logsumexp(alpha, 1)[:, None]),
            "gamma": np.exp(alpha + beta - total),
            "xi": np.exp(log_xi.astype(float)),
        }
    return SimpleNamespace(**{name: value.astype(float) for name, value in results.items()})


def assert_inference_matches(model, batch):
    """Compare every inference method with the recursions, on a `batch` of T x N log scores."""
    data, results = mk.Sequences.of(batch), [run_recursions(model, scores) for scores in batch]

    def assert_field_matches(actual, name, rtol=1e-11):
        expected = np.concatenate([np.atleast_1d(getattr(result, name)) for result in results])
        assert_allclose(actual, expected, rtol=rtol, atol=1e-9, err_msg=name)

    assert_field_matches(model.log_likelihood(data), "log_likelihood")
    assert_field_matches(model.forward(data), "alpha")
    assert_field_matches(model.backward(data), "beta")
    assert_field_matches(model.trellis(data).log_scores, "delta")
    assert_field_matches(model.filter(data), "filtered", rtol=0)
    assert_field_matches(model.smooth(data), "gamma", rtol=0)
    assert_field_matches(model.pair_posteriors(data), "xi", rtol=0)
    path = model.viterbi(data)
    assert_field_matches(path.log_probability, "viterbi_log_probability")
    assert_field_matches(model.log_joint(data, path.states), "viterbi_log_probability")
    counts = to_dense(model.expected_transitions(data))
    assert_allclose(counts, sum(result.xi.sum(0) for result in results), rtol=1e-9, atol=1e-9)


def create_random_chain(rng, state_count, topology="dense", has_end=False):
    """Random `start`, `transitions` and `end` arguments for a model."""
    weights, start = rng.random((state_count, state_count)) + 0.01, rng.random(state_count) + 0.01
    offsets = np.arange(state_count) - np.arange(state_count)[:, None]
    is_ring_edge = offsets % state_count == 1 % state_count
    if topology == "sticky":
        weights += 200 * state_count * np.eye(state_count)
    elif topology == "sparse":
        weights *= (rng.random(weights.shape) < 1.5 / state_count) | is_ring_edge
    elif topology == "left-to-right":
        weights *= (offsets == 0) * 50 + (offsets == 1)
        start[1:] = 0
    elif topology == "periodic":
        weights *= is_ring_edge
    elif topology == "reducible":
        weights *= offsets % 2 == 0
    elif topology == "ill-scaled":
        weights **= rng.choice([1, 30, 150], weights.shape)
        weights += 1e-3 * np.eye(state_count)
    elif topology != "dense":
        raise ValueError(f"topology must be one of {TOPOLOGIES}, got {topology!r}")
    ends = rng.random(state_count) * 0.1 * has_end
    weights *= ((1 - ends) / weights.sum(1))[:, None]
    transitions = sparse.csr_array(weights) if topology == "sparse" else weights
    return {
        "start": start / start.sum(),
        "transitions": transitions,
        "end": ends if has_end else None,
    }


def create_scored_model(rng, state_count, topology="dense", has_end=False):
    """A random model whose observations are log scores."""
    chain = create_random_chain(rng, state_count, topology, has_end)
    return mk.HMM(emission=mk.LogScores(state_count), **chain)
