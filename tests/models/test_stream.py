"""Streams match batch inference, for any split of the data into blocks."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import markovia as mk
from tests import reference
from tests.backends.test_hard_cases import CASES, load_case
from tests.families import EXAMPLES

pytestmark = pytest.mark.usefixtures("small_stream_batches")


def split_randomly(x, rng, sizes=(1, 1, 2, 7, 60, 400)):
    bounds = np.cumsum(rng.choice(sizes, len(x)))
    return np.split(x, bounds[bounds < len(x)])


@pytest.mark.parametrize("has_end", [False, True])
@pytest.mark.parametrize("topology", ["dense", "sparse", "left-to-right", "periodic", "ill-scaled"])
def test_filter_matches_reference(topology, has_end):
    rng = np.random.default_rng(0)
    model = reference.create_scored_model(rng, 9, topology, has_end)
    x = rng.normal(size=(9000, 9)) * rng.choice([1, 300], (9000, 1), p=[0.995, 0.005])
    expected, stream = reference.run_recursions(model, x), model.stream()
    blocks = [*split_randomly(x[:2000], rng), x[2000:-1], x[-1:]]
    updates = [(stream.update(block), stream.surprise) for block in blocks]
    rows, surprises = zip(*updates, strict=True)
    log_likelihoods = reference.logsumexp(expected.alpha, 1)
    assert_allclose(np.concatenate(rows), expected.filtered, atol=1e-9)
    assert_allclose(np.concatenate(surprises), -np.diff(log_likelihoods, prepend=0), atol=1e-8)
    assert_allclose(stream.log_likelihood, log_likelihoods[-1])
    assert_allclose(stream.finish().log_likelihood, expected.log_likelihood)


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_hard_cases(path):
    model, x, expected = load_case(path)
    x, stream = mk.Sequences.of([x]).values, model.stream()
    blocks = split_randomly(x, np.random.default_rng(0), (1, 3, 60, len(x) // 20 + 1))
    if expected["log_likelihood"] == "-inf":
        with pytest.raises(mk.ImpossibleSequenceError):
            list(map(stream.update, blocks))
    else:
        rows = np.concatenate(list(map(stream.update, blocks)))
        assert_allclose(rows, model.filter(x), atol=1e-8)
        assert_allclose(stream.log_likelihood, expected["log_likelihood"], rtol=1e-9)


@pytest.mark.parametrize("topology", ["dense", "sticky", "left-to-right", "periodic"])
def test_smoother_and_decoder_match_batch(topology):
    rng = np.random.default_rng(1)
    model, x = (
        reference.create_scored_model(rng, 4, topology, has_end=True),
        rng.normal(size=(900, 4)),
    )
    stream, smoothed, decoded = model.stream(lag=3, decode=True), [], []
    for block in split_randomly(x, rng, (1, 1, 2, 30)):
        stream.update(block)
        smoothed.extend(stream.smoothed)
        decoded.extend(stream.decoded)
    if topology == "dense":
        assert len(decoded) > 880
    result = stream.finish()
    assert [*decoded, *result.decoded] == model.viterbi(x).states.tolist()
    assert_allclose(result.smoothed, model.smooth(x)[-3:], atol=1e-12)
    for step in 0, 1, 50, 896:
        alpha, beta = model.forward(x[: step + 1])[-1], np.zeros(4)
        for scores in x[step + 3 : step : -1]:
            beta = reference.logsumexp(
                reference.compute_log_parameters(model)[1] + scores + beta, 1
            )
        expected = np.exp(alpha + beta - reference.logsumexp(alpha + beta, 0))
        assert_allclose(smoothed[step], expected, atol=1e-10)


@pytest.mark.parametrize("family", EXAMPLES)
def test_saved_stream_resumes(family, tmp_path):
    model = mk.HMM([1, 0], [[0.9, 0.1], [0.2, 0.8]], EXAMPLES[family].emission)
    x = model.sample(200, seed=0).observations
    for options in {}, {"lag": 2, "decode": True}:
        stream, unsplit = model.stream(**options), model.stream(**options)
        rows = [stream.update(x[0]), stream.update(x[1:9])]
        stream.save(tmp_path / "stream.json")
        stream = pickle.loads(pickle.dumps(mk.load(tmp_path / "stream.json")))
        rows += [stream.update(x[9:-1]), stream.update(x[-1].tolist())]
        assert_allclose(np.vstack(rows), model.filter(x), atol=1e-12)
        unsplit.update(x)
        assert_allclose(stream.log_likelihood, model.log_likelihood(x))
        assert_allclose(stream.finish().smoothed, unsplit.finish().smoothed, atol=1e-12)
        assert stream.finish().decoded.tolist() == unsplit.finish().decoded.tolist()


@pytest.mark.parametrize("steps", [0, 5, 500])
@pytest.mark.parametrize("symbol", ["never", "unknown"])
def test_failed_update_preserves_state(symbol, steps):
    emission = mk.Categorical([[0.7, 0.3, 0], [0.2, 0.8, 0]], symbols=["dry", "wet", "never"])
    model = mk.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emission)
    stream = model.stream()
    stream.update("wet")
    with pytest.raises(ValueError, match=f"step {steps + (symbol == 'never')}"):
        stream.update(["dry"] * steps + [symbol])
    assert stream.update([]).shape == (0, 2)
    assert_allclose(stream.update(None), model.filter(["wet", None])[1])
    assert stream.steps == 2
    assert_allclose(stream.log_likelihood, model.log_likelihood(["wet"]))


@pytest.mark.parametrize("steps", [0, 1, 5])
def test_finish_preserves_state(weather, steps):
    stream, x = weather.stream(lag=2, decode=True), [3, 1, 1, 2, 3]
    stream.update(x[:steps])
    state = mk.Stream(**stream.arguments).arguments["state"]
    assert len(stream.finish().smoothed) == min(steps, 2)
    np.testing.assert_equal(stream.arguments["state"], state)


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["model"], 3, "model must be an HMM"),
        (["lag"], 1, "smoothing window must be"),
        (["decode"], False, "trellis must be"),
        (["state"], 3, "state is invalid"),
        (["state"], [], "state is invalid"),
        (["state", 0], -1, "steps must be"),
        (["state", 0], 1, "smoothing window must be"),
        (["state", 1], None, "log_likelihood"),
        (["state", 1], 10**400, "log_likelihood"),
        (["state", 2], "yes", "flag cannot be 'yes'"),
        (["state", 3], None, "history has 0 observations"),
        (["state", 3], [1.0], "history has 1 observations"),
        (["state", 3], [1.0, "x"], "'x'"),
        (["state", 3], [[1.0, 2.0], [3.0, 4.0]], "column"),
        (["state", 4], [0.0], "filter must be"),
        (["state", 4], [None, None], "finite maximum"),
        (["state", 4], [5.0, 0.0], "must sum to 1"),
        (["state", 4], [-9.0, -9.0], "must sum to 1"),
        (["state", 5], [], "smoothing window must be"),
        (["state", 5], [[0.0, 0.0]] * 4, "flat list"),
        (["state", 6], [], "trellis must be"),
        (["state", 6], [0.0] * 3, "trellis must be"),
        (["state", 6], [0.0] * 10, "trellis must be"),
        (["state", 6], ["x", 0.0], "state is invalid"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_damaged_state_raises_value_error(keys, value, message, tmp_path):
    emission = mk.Autoregressive([0.5, -1], [[0.8, -0.2], [-0.4, 0.3]], [0.5, 2])
    stream = mk.HMM([1, 0], [[0.9, 0.1], [0.2, 0.8]], emission).stream(lag=2, decode=True)
    stream.update([0.1, 1.0, 0.4, 2.0])
    path = tmp_path / "stream.json"
    stream.save(path)
    document = json.loads(path.read_text())
    (document if len(keys) == 1 else document[keys[0]])[keys[-1]] = value
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=message):
        mk.load(path)


def test_stream_resumes_after_extreme_scores():
    stream = mk.HMM([0, 0.5, 0.5], np.eye(3), mk.LogScores(3)).stream(lag=1, decode=True)
    stream.update([0, -1e300, -1e300])
    assert_allclose(mk.Stream(**stream.arguments).filtered, stream.filtered)


@pytest.mark.parametrize("seed", range(12))
def test_viterbi_ties_do_not_depend_on_block_boundaries(seed):
    """Probabilities are ratios of small integers, so many paths are tied in exact arithmetic."""
    rng, state_count = np.random.default_rng(seed), [2, 3, 4, 20][seed % 4]
    start, transitions, symbols = (
        (counts := rng.integers(1, 4, shape)) / counts.sum(-1, keepdims=True)
        for shape in (state_count, (state_count, state_count), (state_count, 3))
    )
    model = mk.HMM(start, transitions, mk.Categorical(symbols))
    observations = model.sample([40, 600, 30_000][seed % 3], seed=rng).observations
    stream, decoded = model.stream(decode=True), []
    for block in np.array_split(observations, 40):
        stream.update(block)
        decoded.extend(stream.decoded)
    expected = model.viterbi(observations).indices.tolist()
    assert [*decoded, *stream.finish().decoded] == expected
    assert model.viterbi(mk.Sequences.of([observations] * 9)).indices.tolist() == expected * 9
