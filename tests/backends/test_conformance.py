"""Every backend matches the reference backend, which matches enumeration of all paths."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import markovia as mk
from markovia.backends import tuning
from markovia.backends.cpu.backend import CpuBackend
from markovia.backends.cpu.evaluators.base import Evaluator
from markovia.backends.densities import Density, WeightedDensity
from markovia.backends.interface import Backend, Recursion, WeightedPath
from markovia.backends.reference.backend import ReferenceBackend
from markovia.backends.selection import use_backend
from markovia.core.estimation import ConstrainedEstimator
from tests.backends.helpers import is_interpreted
from tests.families import EXAMPLES
from tests.reference import TOPOLOGIES, create_random_chain, create_scored_model, enumerate_paths

REFERENCE = ReferenceBackend()
LENGTHS = {"single": [1], "ragged": [1, 2, 40, 7, 33, 40, 5, 19, 3, 28, 12], "long": [1500, 70]}
INTERPRETER_LENGTHS = {"single": [1], "ragged": [1, 2, 7, 3, 5], "long": [26, 5]}
#: Between them, these cover each kernel, topology and layout.
INTERPRETER_CASES = {
    "cuda-dense-2-False-single",
    "cuda-sparse-5-True-single",
    "cuda-dense-19-False-ragged",
    "cuda-periodic-19-False-ragged",
    "cuda-sticky-5-True-ragged",
    "cuda-ill-scaled-2-False-ragged",
    "cuda-small-reducible-2-False-ragged",
    "cuda-small-dense-5-True-ragged",
    "cuda-small-left-to-right-2-False-long",
}
#: Between them, these cover each form of observations and of statistics that blocks must merge.
INTERPRETER_BLOCK_EMISSIONS = {
    "categorical",
    "full student",
    "negative binomial",
    "product",
    "vector autoregressive",
}


class ScaledPoisson(mk.Poisson):
    def log_density(self, x):
        return super().log_density(x) / 2


def build_emissions():
    emissions = {name: example.emission for name, example in EXAMPLES.items()}
    stacked = mk.Stacked([mk.Gaussian([0.0], [1.0]), mk.Gaussian([2.0, 4.0], [0.5, 2.0])])
    tied = mk.Tied(mk.Categorical([[0.9, 0.1], [0.2, 0.8]]), [1, 0, 1])
    return emissions | {"stacked": stacked, "tied": tied, "overridden": ScaledPoisson([1.0, 6.0])}


EMISSIONS = build_emissions()


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


def assert_backends_match(backend, operation, *arguments, **options):
    actual, expected = (getattr(b, operation)(*arguments, **options) for b in (backend, REFERENCE))
    is_tuple = isinstance(expected, tuple)
    for pair in zip(actual, expected, strict=True) if is_tuple else [(actual, expected)]:
        assert_close(*pair)


def test_backends_implement_the_interface():
    operations = {name for name in vars(Backend) if not name.startswith("_")}
    for backend_type in CpuBackend, ReferenceBackend:
        assert {name for name in vars(backend_type) if not name.startswith("_")} == operations


def test_every_density_has_an_evaluator_and_an_example():
    def list_types(density):
        members = [v for value in vars(density).values() for v in np.ravel(np.array(value, object))]
        return {type(density)}.union(*(list_types(m) for m in members if isinstance(m, Density)))

    emissions = [*EMISSIONS.values(), mk.LogScores(2)]
    covered = set().union(*(list_types(emission.density) for emission in emissions))
    covered.add(WeightedDensity)  # No emission has it, so it has a test of its own.
    assert covered == set(Density.__subclasses__()) == set(Evaluator.registry)


@pytest.mark.parametrize("has_end", [False, True])
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_reference_matches_enumeration(topology, has_end):
    rng = np.random.default_rng(0)
    model, scores = create_scored_model(rng, 3, topology, has_end), 3 * rng.normal(size=(6, 3))
    paths, log_joints = enumerate_paths(model, scores)
    log_likelihood = np.logaddexp.reduce(log_joints)
    weights, indicators = np.exp(log_joints - log_likelihood), np.eye(3)[paths]
    with use_backend(REFERENCE):
        assert_close(model.log_likelihood(scores), log_likelihood)
        assert_array_equal(model.viterbi(scores).indices, paths[log_joints.argmax()])
        assert_close(model.smooth(scores), np.einsum("p,ptn->tn", weights, indicators))
        counts = np.einsum("p,pti,ptj->ij", weights, indicators[:, :-1], indicators[:, 1:])
        assert_close(model.expected_transitions(scores) @ np.eye(3), counts)


@pytest.mark.parametrize("layout", LENGTHS)
@pytest.mark.parametrize(("state_count", "has_end"), [(2, False), (5, True), (19, False)])
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_recursions_match_reference(backend, topology, state_count, has_end, layout, request):
    if is_interpreted(backend) and request.node.callspec.id not in INTERPRETER_CASES:
        pytest.skip("needs a GPU: the interpreter runs a subset of these cases")
    rng = np.random.default_rng(state_count)
    lengths = (INTERPRETER_LENGTHS if is_interpreted(backend) else LENGTHS)[layout]
    model = create_scored_model(rng, state_count, topology, has_end)
    data = mk.Sequences(2 * rng.normal(size=(sum(lengths), state_count)), lengths)
    arguments = model.table, model.bind_observations(data)

    for operation in "run_forward", "run_filter", "run_forward_backward", "run_viterbi":
        assert_backends_match(backend, operation, *arguments)
    assert_backends_match(backend, "run_filter", *arguments, data.last_indices)
    bounds = np.union1d(rng.integers(sum(lengths), size=9), [0, sum(lengths)])
    states = rng.integers(state_count, size=len(bounds) - 1).astype(np.int32)
    assert_backends_match(backend, "sum_segment_posteriors", *arguments, bounds, states)
    if (layout, topology) == ("ragged", "dense"):
        projection = np.eye(2)[np.arange(state_count) % 2]
        assert_backends_match(backend, "run_filter", *arguments, None, projection)
        assert_backends_match(backend, "run_forward_backward", *arguments, projection)
        segments = bounds, states % 2, projection
        assert_backends_match(backend, "sum_segment_posteriors", *arguments, *segments)
    assert_backends_match(backend, "propagate_log_messages", model.table, 400 * data.values[:11])
    for recursion in Recursion:
        actual, expected = (
            each.compute_log_messages(*arguments, recursion) for each in (backend, REFERENCE)
        )
        assert_close(actual.add_shifts(), expected.add_shifts())
        assert_close(actual.totals, expected.totals)

    candidate = model.bind_observations(data.with_values(rng.normal(size=data.values.shape)))
    actual, expected = (
        b.compute_expected_score(*arguments, candidate) for b in (backend, REFERENCE)
    )
    assert_close(actual[0], expected[0])
    assert_close(actual[1].edges, expected[1].edges)

    weights = rng.random(len(lengths))
    actual, expected = (each.run_e_step(*arguments, weights) for each in (backend, REFERENCE))
    assert_close(actual.log_likelihood, expected.log_likelihood)
    for name in "starts", "ends", "edges":
        assert_close(getattr(actual.transitions, name), getattr(expected.transitions, name))


def sample_with_missing_values(model, lengths, rng):
    values = model.sample(lengths, seed=rng).observations.values.astype(float)
    values = values.reshape(len(values), -1)
    values[rng.random(len(values)) < 0.05] = np.nan
    if not isinstance(model.emission, mk.Multinomial):
        values[rng.random(values.shape) < 0.05] = np.nan
    return mk.Sequences(values, lengths)


@pytest.mark.parametrize("name", EMISSIONS)
def test_densities_match_reference(backend, name, request):
    """Statistics may differ in layout, so they are compared through the M-step."""
    is_small = request.node.callspec.params["backend"].endswith("small")
    if is_interpreted(backend) and is_small and name not in INTERPRETER_BLOCK_EMISSIONS:
        pytest.skip("needs a GPU: the interpreter runs this emission in one block only")
    rng, emission = np.random.default_rng(1), EMISSIONS[name]
    model = mk.HMM(emission=emission, **create_random_chain(rng, emission.n_states))
    lengths = [14, 1, 9, 12, 13, 14] if is_interpreted(backend) else [300, 1, 45, 60, 52]
    data = sample_with_missing_values(model, lengths, rng)
    path = rng.integers(emission.n_states, size=len(data.values))
    labels = np.where(rng.random(len(path)) < 0.1, path, np.nan)
    source = model.bind_observations(mk.labelled(data, labels))
    assert_backends_match(backend, "compute_scores", source)
    assert_backends_match(backend, "compute_path_scores", source, path)

    weights = rng.random((len(path), emission.n_states))
    estimator = ConstrainedEstimator(emission.parameters, emission.domains)
    for compute_statistics in (
        lambda each: each.compute_statistics(source, weights),
        lambda each: each.compute_statistics(source, WeightedPath(path, weights[:, 0])),
        lambda each: each.run_e_step(model.table, source, emission_size=1).emission,
    ):
        actual, expected = (
            emission.updated(compute_statistics(each), estimator) for each in (backend, REFERENCE)
        )
        for parameter, values in expected.parameters.items():
            assert_allclose(actual.parameters[parameter], values, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", ["diagonal", "full", "poisson"])
def test_weighted_densities_match_reference(backend, name):
    rng, emission = np.random.default_rng(2), EMISSIONS[name]
    model = mk.HMM(emission=emission, **create_random_chain(rng, emission.n_states))
    log_weights = -rng.random((emission.n_states, 1 if name == "full" else emission.n_columns))
    for data in (
        sample_with_missing_values(model, [30], rng),
        model.sample([9], seed=0).observations,
    ):
        source = model.bind_observations(data)
        source.density = WeightedDensity(source.density, log_weights)
        assert_backends_match(backend, "compute_scores", source)


@pytest.mark.parametrize("options", [{}, {"lag": 3, "decode": True}])
@pytest.mark.parametrize("name", [name for name in EMISSIONS if "auto" in name or "pois" in name])
@pytest.mark.usefixtures("small_stream_batches")
def test_streams_match_reference(backend, name, options):
    rng = np.random.default_rng(2)
    model = mk.HMM(emission=EMISSIONS[name], **create_random_chain(rng, 2, has_end=True))
    values = model.sample(400, seed=rng).observations

    def collect_outputs(each):
        with use_backend(each):
            stream, outputs = model.stream(**options), []
            for block in np.split(values, [1, 2, 9, 300, 301]):
                outputs += [stream.update(block), stream.surprise, stream.smoothed, stream.decoded]
            return [*outputs, *stream.finish()]

    for pair in zip(collect_outputs(backend), collect_outputs(REFERENCE), strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("fraction", [0, 0.47, 1, None])
def test_impossible_sequence_error_matches_reference(backend, fraction):
    """With `fraction` None, the only reachable state at the last step cannot end."""
    model = mk.HMM([0.5, 0.5], [[0.5, 0.4], [0.5, 0.5]], mk.LogScores(2), end=[0.1, 0])
    length = 24 if is_interpreted(backend) else 1500
    scores, step = (
        np.zeros((10 + length, 2)),
        round((length - 1) * (1 if fraction is None else fraction)),
    )
    scores[(-1, 0) if fraction is None else 10 + step] = -np.inf
    arguments = model.table, model.bind_observations(mk.Sequences(scores, [10, length]))
    assert_backends_match(backend, "run_forward", *arguments)
    for operation in "run_forward_backward", "run_viterbi", "run_e_step":
        errors = []
        for each in backend, REFERENCE:
            with pytest.raises(mk.ImpossibleSequenceError) as error:
                getattr(each, operation)(*arguments)
            errors.append((str(error.value), error.value.sequence, error.value.step))
        assert errors[0] == errors[1]
        assert errors[0][1:] == (1, step)


def test_tuning_constants_do_not_change_a_fit(monkeypatch):
    """The data is large enough to be subsampled, which the cost estimates determine."""
    emission = mk.Gaussian([0.0, 2.0, 5.0], [1.0, 0.5, 2.0])
    chain = create_random_chain(np.random.default_rng(3), 3, "sticky")
    values = mk.HMM(emission=emission, **chain).sample(80_000, seed=0).observations

    def record_objectives():
        reports = []
        mk.fit(values, states=3, emission=mk.Gaussian, restarts=4, progress=reports.append)
        return [reports[0].objective, reports[-1].objective], reports[-1].model.emission.means

    expected_objectives, expected_means = record_objectives()
    assert expected_objectives[0] > expected_objectives[1] / 1.5
    for name, value in vars(tuning).copy().items():
        if name.isupper() and isinstance(value, int | float):
            monkeypatch.setattr(
                tuning, name, type(value)(value * 4 if "UNIT" in name else value / 2)
            )
    objectives, means = record_objectives()
    assert_allclose(objectives, expected_objectives, rtol=1e-10)
    assert_allclose(means, expected_means, atol=1e-7)
