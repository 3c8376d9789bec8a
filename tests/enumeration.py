"""Checks of a model's methods against the joint probability of every path."""

import itertools

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

import markovia as mk


def list_paths(state_count, step_count):
    return np.array(list(itertools.product(range(state_count), repeat=step_count)))


def compute_marginals(paths, log_joints, state_count):
    """Shape (T, N): the posterior of each step."""
    return np.einsum("p,ptn->tn", softmax(log_joints), np.eye(state_count)[paths])


def assert_matches_enumeration(model, data, compute_log_joint):
    """`compute_log_joint(path)` is log P(O, Q) of the first `len(path)` steps of one sequence."""
    count, length = model.n_states, data.shape[0]
    paths = list_paths(count, length)
    log_joints = np.array([compute_log_joint(path) for path in paths])
    posteriors, ranking = compute_marginals(paths, log_joints, count), np.argsort(-log_joints)
    total = logsumexp(log_joints)
    assert_allclose(model.log_likelihood(data), total, rtol=1e-11)
    assert_allclose(model.smooth(data), posteriors, atol=1e-11)
    assert_allclose(
        np.exp(model.forward(data) + model.backward(data) - total), posteriors, atol=1e-11
    )
    for step, row in enumerate(model.filter(data)):
        prefixes = list_paths(count, step + 1)
        logs = [compute_log_joint(path) for path in prefixes]
        assert_allclose(row, compute_marginals(prefixes, logs, count)[-1], atol=1e-11)

    indicators = np.eye(count)[paths]
    pairs = np.einsum("p,pti,ptj->tij", softmax(log_joints), indicators[:, :-1], indicators[:, 1:])
    assert_allclose(model.pair_posteriors(data), pairs, atol=1e-11)
    assert_allclose(model.expected_transitions(data), pairs.sum(0), atol=1e-11)

    best = model.viterbi(data)
    assert best.indices.tolist() == paths[ranking[0]].tolist()
    assert_allclose(best.log_probability, log_joints[ranking[0]])
    best_paths = np.ravel(np.array(model.n_best(data, 4), object))
    assert_allclose([each.log_probability for each in best_paths], log_joints[ranking[:4]])
    for index in ranking[[1, 3, -1]]:
        assert_allclose(model.log_joint(data, model.decode_states(paths[index])), log_joints[index])
    accuracies = np.where(log_joints > -np.inf, posteriors[np.arange(length), paths].sum(1), -1)
    assert model.posterior_path(data).indices.tolist() == paths[accuracies.argmax()].tolist()
    segments = model.segments(data)
    sums = np.add.reduceat(posteriors[np.arange(length), best.indices], segments.start)
    assert_allclose(segments.confidence * (segments.end - segments.start), sums, atol=1e-11)

    (sample,) = model.sample_paths(
        data.select_ranges(np.zeros(4000, int), np.full(4000, length)), seed=0
    )
    indices = sample.indices.reshape(-1, length) @ count ** np.arange(length)[::-1]
    assert_allclose(sample.log_probability, log_joints[indices])
    assert_allclose(
        np.bincount(indices, minlength=len(paths)) / 4000, softmax(log_joints), atol=0.03
    )


def assert_gradients_match_differences(model, data):
    """Along a random direction of each parameter's coordinates."""
    rng, gradients, values = (
        np.random.default_rng(0),
        model.compute_gradients(data),
        model.parameters,
    )
    for name, domain in model.domains.items():
        center, direction = (
            domain.unconstrain_values(values[name]),
            1e-5 * rng.normal(size=values[name].shape),
        )
        after, before = (domain.constrain_values(center + sign * direction) for sign in (1, -1))
        totals = [
            np.sum(model.replace_unchecked(values | {name: x}).log_likelihood(data))
            for x in (after, before)
        ]
        assert_allclose(
            np.vdot(gradients[name], after - before),
            totals[0] - totals[1],
            1e-4,
            1e-11,
            err_msg=name,
        )


def assert_stream_matches_batch(model, x, directory, covariates=None, lag=3):
    """In blocks of random sizes, with the stream saved and loaded after each."""
    data = mk.Sequences(x, [len(x)], covariates)
    stream, results = model.stream(lag=lag, decode=True), []
    for rows in np.split(np.arange(len(x)), [1, 2, 9, len(x) - 5]):
        block_covariates = covariates and {name: each[rows] for name, each in covariates.items()}
        results.append(
            (
                stream.update(x[rows], block_covariates),
                stream.smoothed,
                stream.decoded,
                stream.surprise,
            )
        )
        stream.save(directory / "stream.json")
        stream = mk.load(directory / "stream.json")
    filtered, smoothed, decoded, surprise = map(np.concatenate, zip(*results, strict=True))
    remainder = stream.finish()
    assert_allclose(filtered, model.filter(data), atol=1e-9)
    assert_allclose(stream.filtered, filtered[-1])
    assert_allclose([remainder.log_likelihood, -surprise.sum()], model.log_likelihood(data)[0])
    assert [*decoded, *remainder.decoded] == model.viterbi(data).states.tolist()
    assert_allclose(remainder.smoothed, model.smooth(data)[-lag:], atol=1e-9)
    for step in 0, 7, len(x) // 2, len(x) - lag - 1:
        prefix = data.select_ranges(np.zeros(1, int), np.array([step + lag + 1]))
        assert_allclose(smoothed[step], model.smooth(prefix)[step], atol=1e-9)
