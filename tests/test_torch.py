"""`markovia.torch` against enumeration, a plain recursion under autograd, and PyTorch's CTC."""

import itertools
import math
import subprocess
import sys
import tracemalloc
import weakref
from unittest.mock import Mock

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from markovia.torch import autograd, compute_log_partition, compute_viterbi_paths

#: The leading axes of `transitions`, from the batch size and the step count.
LEADING_SHAPES = {
    "shared": lambda b, t: (),
    "unit axes": lambda b, t: (1, 1),
    "by time": lambda b, t: (t - 1,),
    "by sequence": lambda b, t: (b, 1),
    "by step": lambda b, t: (b, t - 1),
}
each_kind = pytest.mark.parametrize("kind", LEADING_SHAPES)
both_table_kinds = pytest.mark.parametrize("kind", ["shared", "by step"])


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    """Also seeds PyTorch, and keeps it on one thread, which is faster for these small tensors."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield request.param
    torch.set_num_threads(thread_count)


def create_inputs(device, kind="shared", shape=(3, 5, 4), endpoint_shape=None):
    batch_size, step_count, state_count = shape
    shapes = {
        "scores": shape,
        "transitions": (*LEADING_SHAPES[kind](batch_size, step_count), state_count, state_count),
        "start": endpoint_shape or (state_count,),
        "end": endpoint_shape or (state_count,),
    }
    return {name: torch.randn(s, dtype=torch.float64).to(device) for name, s in shapes.items()}


def split_batch(scores, transitions, start, end, lengths):
    """Iterate over the inputs of each sequence, without padding."""
    batch_size, step_count, state_count = scores.shape
    transitions = transitions.expand(batch_size, step_count - 1, state_count, state_count)
    start, end = start.expand(batch_size, -1), end.expand(batch_size, -1)
    for index, length in enumerate(lengths or [step_count] * batch_size):
        yield scores[index, :length], transitions[index, : length - 1], start[index], end[index]


def run_recursion(reduce=torch.logsumexp, **inputs):
    """The forward recursion. It floors -inf, for which autograd would give NaN."""
    totals = []
    for sequence in split_batch(**inputs):
        scores, transitions, start, end = (each.clamp(min=-1e200) for each in sequence)
        alpha = start + scores[0]
        for step_scores, matrix in zip(scores[1:], transitions, strict=True):
            alpha = reduce(alpha[:, None] + matrix, 0) + step_scores
        totals.append(reduce(alpha + end, 0))
    totals = torch.stack(totals)
    return totals.where(totals > -1e199, -math.inf)


def score_paths(paths, scores, transitions, start, end):
    steps = torch.arange(len(scores), device=scores.device)
    edges = transitions[steps[:-1], paths[..., :-1], paths[..., 1:]]
    return start[paths[..., 0]] + scores[steps, paths].sum(-1) + edges.sum(-1) + end[paths[..., -1]]


def compute_gradients(function, inputs, lengths=None, weights=None):
    """The totals, and the gradients of their weighted sum, by name."""
    leaves = {name: each.detach().requires_grad_() for name, each in inputs.items()}
    totals = function(**leaves, lengths=lengths)
    weights = (torch.arange(len(totals)) + 2.0).cos() if weights is None else weights
    gradients = torch.autograd.grad(
        totals, [*leaves.values()], weights.to(totals), materialize_grads=True
    )
    return {"totals": totals.detach(), **dict(zip(leaves, gradients, strict=True))}


def assert_matches_recursion(inputs, lengths=None, tolerance=1e-9):
    host_inputs = {name: each.cpu() for name, each in inputs.items()}
    actual = compute_gradients(compute_log_partition, inputs, lengths)
    expected = compute_gradients(run_recursion, host_inputs, lengths)
    assert_close(actual, expected, rtol=1e-10, atol=tolerance, check_device=False)
    paths = compute_viterbi_paths(**inputs, lengths=lengths).cpu()
    maxima = run_recursion(torch.amax, **host_inputs, lengths=lengths)
    sequences = split_batch(**host_inputs, lengths=lengths)
    for path, maximum, sequence in zip(paths, maxima, sequences, strict=True):
        length = len(sequence[0]) if maximum > -math.inf else 0
        assert (path >= 0).tolist() == [step < length for step in range(len(path))]
        if length:
            assert_close(score_paths(path[:length], *sequence), maximum, rtol=1e-10, atol=tolerance)


def assert_identical(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


@each_kind
def test_matches_enumeration(device, kind):
    inputs, lengths = create_inputs(device, kind, (3, 5, 3)), [5, 1, 3]
    totals = compute_log_partition(**inputs, lengths=lengths)
    best_paths = compute_viterbi_paths(**inputs, lengths=torch.tensor(lengths, device=device))
    assert (best_paths.dtype, best_paths.device.type) == (torch.int64, device)
    for index, sequence in enumerate(split_batch(**inputs, lengths=lengths)):
        paths = torch.tensor([*itertools.product(range(3), repeat=lengths[index])], device=device)
        logs = score_paths(paths, *sequence)
        assert_close(totals[index], logs.logsumexp(0), rtol=1e-12, atol=1e-12)
        padding = [-1] * (5 - lengths[index])
        assert best_paths[index].tolist() == paths[logs.argmax()].tolist() + padding


@each_kind
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (4, 1, 3), (3, 4, 1), (1, 9, 5), (19, 7, 18)], ids=str
)
def test_matches_recursion(device, kind, shape):
    lengths = torch.randint(1, shape[1] + 1, shape[:1]).tolist()
    assert_matches_recursion(create_inputs(device, kind, shape))
    assert_matches_recursion(create_inputs(device, kind, shape, shape[::2]), lengths)


@each_kind
@pytest.mark.parametrize("endpoint_shape", [(3,), (2, 3)], ids=str)
def test_gradcheck(device, kind, endpoint_shape):
    def compute_totals(scores, transitions, start, end):
        return compute_log_partition(scores, transitions, start=start, end=end, lengths=[2, 4])

    inputs = create_inputs(device, kind, (2, 4, 3), endpoint_shape)
    assert torch.autograd.gradcheck(compute_totals, [x.requires_grad_() for x in inputs.values()])


@each_kind
@pytest.mark.parametrize("seed", range(12))
def test_hostile_magnitudes(device, kind, seed):
    torch.manual_seed(seed)
    shape = 10, 6, 2 + seed % 5
    inputs = create_inputs(device, kind, shape, shape[::2] if seed % 3 == 0 else None)
    for tensor in inputs.values():
        tensor *= [1, 100, 300, 1e4][torch.randint(4, ())]
        tensor += [0, 1000, -1e4][torch.randint(3, ())]
        tensor[torch.rand(tensor.shape) < [0, 0.1, 0.4][torch.randint(3, ())]] = -math.inf
    assert_matches_recursion(inputs, torch.randint(1, 7, (10,)).tolist(), tolerance=1e-8)


@both_table_kinds
@pytest.mark.parametrize("mask", [-1e4, -1e9, -1e30, torch.finfo(torch.float64).min])
def test_large_negative_mask_equals_infinite_mask(device, kind, mask):
    inputs, results = create_inputs(device, kind), []
    for value in mask, -math.inf:
        inputs["transitions"][..., 0] = inputs["start"][1] = inputs["end"][2] = value
        inputs["scores"][:, 2, 3] = value
        results.append(
            [compute_gradients(compute_log_partition, inputs), compute_viterbi_paths(**inputs)]
        )
    assert_close(*results, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_ties_go_to_lower_states(device, seed):
    torch.manual_seed(seed)
    inputs = {name: x.round() for name, x in create_inputs(device, shape=(9, 20, 3)).items()}
    expected = compute_viterbi_paths(**inputs)
    inputs["transitions"] = inputs["transitions"].repeat(9, 19, 1, 1)
    assert_identical(compute_viterbi_paths(**inputs), expected)
    assert not compute_viterbi_paths(**{name: 0 * x for name, x in inputs.items()}).any()


def test_forced_masked_transition_is_possible(device):
    scores = torch.eye(2, dtype=torch.float64, device=device).log()[None]
    transitions = scores.new_tensor([[1000, -1e9], [0, 0]])
    results = compute_gradients(
        compute_log_partition, {"scores": scores, "transitions": transitions}, weights=torch.ones(1)
    )
    assert results["totals"].item() == -1e9
    assert results["transitions"].tolist() == [[0, 1], [0, 0]]


@both_table_kinds
def test_long_sequences(device, kind):
    assert_matches_recursion(create_inputs(device, kind, (2, 5000, 12)), [5000, 300], 1e-8)


@each_kind
def test_results_are_identical_for_any_thread_count(device, kind, set_threads):
    for shape in (2, 20_000, 4), (800, 50, 4):
        inputs, results = create_inputs(device, kind, shape), []
        lengths = torch.randint(shape[1] // 2, shape[1], shape[:1])
        for count in 1, 2, 7:
            set_threads(count)
            paths = compute_viterbi_paths(**inputs, lengths=lengths)
            results.append([compute_gradients(compute_log_partition, inputs, lengths), paths])
            assert_identical(results[-1], results[0])


def test_ctc_matches_pytorch(device):
    targets = torch.tensor([[1, 1, 2, 2], [3, 1, 3, 0], [2, 0, 0, 0], [0, 0, 0, 0], [1, 1, 1, 2]])
    label_counts, lengths = torch.tensor([4, 3, 1, 0, 4]), torch.tensor([12, 7, 1, 4, 5])
    classes = functional.pad(torch.stack([0 * targets, targets], 2).flatten(1), (0, 1))
    states = torch.arange(9)
    jumps, remaining = states - states[:, None], 2 * label_counts[:, None] - states
    can_skip = (jumps == 2) & (classes[:, :, None] != classes[:, None])
    masks = {
        "transitions": ((jumps == 0) | (jumps == 1) | can_skip)[:, None],
        "start": states < 2,
        "end": (remaining == 0) | (remaining == 1),
    }
    topology = {name: mask.double().log().to(device) for name, mask in masks.items()}

    def compute_losses(logits, lengths):
        scores = logits.log_softmax(2).take_along_dim(classes[:, None], 2).to(device)
        losses = -compute_log_partition(scores, **topology, lengths=lengths).cpu()
        assert losses.isinf().tolist() == [False] * 4 + [True]
        return losses.nan_to_num(posinf=0)

    def compute_expected_losses(logits, lengths):
        arguments = logits.log_softmax(2).transpose(0, 1), targets, lengths, label_counts
        return functional.ctc_loss(*arguments, reduction="none", zero_infinity=True)

    inputs = {"logits": torch.randn(5, 12, 4, dtype=torch.float64)}
    results = [
        compute_gradients(f, inputs, lengths) for f in (compute_losses, compute_expected_losses)
    ]
    assert_close(*results, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("kind", ["shared", "by time", "by step"])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_padding_has_no_effect(device, kind, value):
    lengths = [5, 1, 3, 4, 2, 5, 5, 4, 1]
    inputs = create_inputs(device, kind, (9, 6, 4), (9, 4))
    expected = compute_gradients(compute_log_partition, inputs, lengths)
    expected_paths = compute_viterbi_paths(**inputs, lengths=lengths)
    for index, length in enumerate(lengths):
        inputs["scores"][index, length:] = value
        if kind == "by step":
            inputs["transitions"][index, length - 1 :] = value
    if kind == "by time":
        inputs["transitions"][4] = value
    assert_identical(compute_gradients(compute_log_partition, inputs, lengths), expected)
    assert_identical(compute_viterbi_paths(**inputs, lengths=lengths), expected_paths)
    assert not any(expected[name][~each.isfinite()].any() for name, each in inputs.items())


@each_kind
@pytest.mark.parametrize("weight", [1, math.inf, math.nan])
def test_impossible_sequence_has_zero_gradient(device, kind, weight):
    inputs = create_inputs(device, kind)
    expected = compute_gradients(compute_log_partition, inputs, weights=torch.tensor([1, 0, -2]))
    expected_paths = compute_viterbi_paths(**inputs)
    inputs["scores"][1, 2] = expected["totals"][1] = -math.inf
    expected_paths[1] = -1
    actual = compute_gradients(compute_log_partition, inputs, weights=torch.tensor([1, weight, -2]))
    assert_close(actual, expected, rtol=1e-12, atol=1e-12)
    assert_identical(compute_viterbi_paths(**inputs), expected_paths)


@each_kind
@pytest.mark.parametrize("name", ["scores", "transitions", "start", "end"])
def test_input_that_excludes_every_path(device, kind, name):
    inputs = create_inputs(device, kind)
    inputs[name].fill_(-math.inf)
    assert_matches_recursion(inputs)
    assert_matches_recursion(inputs, [1, 5, 1])


@each_kind
def test_empty_batch(device, kind):
    inputs = create_inputs(device, kind, (0, 5, 4))
    results = compute_gradients(compute_log_partition, inputs, [])
    assert results.pop("totals").shape == (0,)
    assert_identical(results, {name: torch.zeros_like(each) for name, each in inputs.items()})
    assert compute_viterbi_paths(**inputs).shape == (0, 5)


@both_table_kinds
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_narrow_dtypes_accumulate_in_float64(device, kind, dtype):
    inputs = {name: x.to(dtype) for name, x in create_inputs(device, kind, (3, 300, 4)).items()}
    actual = compute_gradients(compute_log_partition, inputs)
    wide_inputs = {name: each.double() for name, each in inputs.items()}
    expected = compute_gradients(compute_log_partition, wide_inputs)
    assert_identical(actual.pop("totals"), expected.pop("totals").float())
    assert_close(actual, {name: each.to(dtype) for name, each in expected.items()})
    assert_identical(compute_viterbi_paths(**inputs), compute_viterbi_paths(**wide_inputs))
    assert compute_log_partition(**inputs | {"end": wide_inputs["end"]}).dtype == torch.float64


@both_table_kinds
def test_strided_and_expanded_tensors(device, kind):
    inputs = create_inputs(device, kind, endpoint_shape=(3, 4))
    assert_matches_recursion(
        {name: x.transpose(0, -1).contiguous().transpose(0, -1) for name, x in inputs.items()}
    )
    assert_matches_recursion({name: x[:1].expand_as(x) for name, x in inputs.items()}, [2, 5, 3])


def test_transitions_broadcast_over_states(device):
    inputs = create_inputs(device, "by step")
    assert_matches_recursion(inputs | {"transitions": inputs["transitions"][:, :, :1]})


@both_table_kinds
@pytest.mark.parametrize("name", ["scores", "transitions", "start", "end"])
def test_gradient_of_one_input(device, kind, name):
    inputs = create_inputs(device, kind)
    expected = compute_gradients(compute_log_partition, inputs, weights=torch.ones(3))[name]
    inputs[name].requires_grad_()
    total = compute_log_partition(**inputs).sum()
    total.backward(retain_graph=True)
    total.backward()
    assert_close(inputs[name].grad, 2 * expected, rtol=1e-12, atol=1e-12)


@each_kind
@pytest.mark.parametrize(
    ("names", "weights", "pass_count"),
    [
        (["scores", "transitions", "end"], [0.3, 0.3, 0.3], 1),
        (["scores", "start"], [0.3, 0.0, -2.0], 1),
        (["scores", "transitions"], [0.3, 0.0, -2.0], 2),
    ],
)
def test_backward_reuses_the_forward_pass(device, kind, names, weights, pass_count, monkeypatch):
    inputs, lengths = create_inputs(device, kind, (3, 6, 9)), [6, 1, 4]
    weights = torch.tensor(weights, dtype=torch.float64, device=device)
    expected = compute_gradients(run_recursion, inputs, lengths, weights)
    monkeypatch.setattr(autograd, "select_sequences", spy := Mock(wraps=autograd.select_sequences))
    leaves = [inputs[name].requires_grad_() for name in names]
    totals = compute_log_partition(**inputs, lengths=lengths)
    gradients = torch.autograd.grad(totals, leaves, weights, retain_graph=True)
    assert spy.call_count == pass_count
    assert_close(gradients, [expected[name] for name in names], rtol=1e-11, atol=1e-12)
    copies = [each.clone() for each in gradients]
    for each in gradients:
        each.zero_()
    assert_identical(torch.autograd.grad(totals, leaves, weights), copies)


@both_table_kinds
def test_infinite_upstream_gradient_leaves_padding_zero(device, kind):
    inputs, weights = create_inputs(device, kind), torch.full((3,), math.inf)
    gradients = compute_gradients(compute_log_partition, inputs, [2] * 3, weights)
    assert not gradients["scores"][:, 2:].any()


def test_inputs_are_not_modified(device):
    inputs = create_inputs(device, endpoint_shape=(3, 4))
    originals = {name: each.clone() for name, each in inputs.items()}
    compute_gradients(compute_log_partition, inputs)
    assert_identical(inputs, originals)


@pytest.mark.parametrize("name", ["scores", "transitions", "start", "end"])
def test_inplace_modification_before_backward_raises(device, name):
    inputs = {key: x.requires_grad_().clone() for key, x in create_inputs(device).items()}
    total = compute_log_partition(**inputs).sum()
    inputs[name] += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_result_and_lengths_may_be_modified_before_backward(device):
    def compute_totals(lengths, **inputs):
        lengths = torch.tensor(lengths)
        totals = compute_log_partition(**inputs, lengths=lengths)
        lengths.fill_(1)
        return totals.add_(0)

    inputs = create_inputs(device)
    results = (
        compute_gradients(f, inputs, [5, 2, 3]) for f in (compute_totals, compute_log_partition)
    )
    assert_identical(*results)


def test_double_backward_raises(device):
    inputs = create_inputs(device)
    total = compute_log_partition(**inputs | {"scores": inputs["scores"].requires_grad_()}).sum()
    (gradient,) = torch.autograd.grad(total, inputs["scores"], create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        (total + gradient.square().sum()).backward()


@both_table_kinds
def test_autograd_modes(device, kind):
    inputs = {name: x.float().requires_grad_() for name, x in create_inputs(device, kind).items()}
    expected = compute_gradients(compute_log_partition, inputs)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            totals = compute_log_partition(**inputs)
        assert not totals.requires_grad
        assert_identical(totals, expected["totals"])
    with torch.autocast(device, torch.bfloat16):
        assert_identical(compute_gradients(compute_log_partition, inputs), expected)

    def run_checkpoint(**inputs):
        return checkpoint(compute_log_partition, **inputs, use_reentrant=False)

    assert_identical(compute_gradients(run_checkpoint, inputs), expected)


def test_torch_compile(device):
    def run_training_step(scores, transitions):
        totals = compute_log_partition(scores.tanh(), transitions)
        (gradient,) = torch.autograd.grad(totals.square().sum(), scores)
        return totals, gradient, compute_viterbi_paths(scores, transitions) + 1

    scores, transitions, *_ = (each.requires_grad_() for each in create_inputs(device).values())
    compiled = torch.compile(run_training_step, backend="aot_eager")
    assert_close(compiled(scores, transitions), run_training_step(scores, transitions))


@both_table_kinds
def test_backward_releases_inputs(device, kind):
    inputs = {name: x.requires_grad_() * 2 for name, x in create_inputs(device, kind).items()}
    references = [weakref.ref(each.untyped_storage()) for each in inputs.values()]
    total = compute_log_partition(**inputs).sum()
    del inputs
    total.backward()
    assert not any(reference() is not None for reference in references)


@pytest.mark.parametrize("kind", ["shared", "by sequence"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_cpu_scores_are_not_copied(kind, dtype, set_threads):
    set_threads(1)
    inputs = {name: x.to(dtype) for name, x in create_inputs("cpu", kind, (400, 100, 24)).items()}
    compute_log_partition(**inputs)
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        compute_log_partition(**inputs)
        numpy_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    torch_bytes = max(event.cpu_memory_usage for event in profile.events())
    assert max(numpy_bytes, torch_bytes) < inputs["scores"].nbytes * 0.6


@pytest.mark.parametrize("function", [compute_log_partition, compute_viterbi_paths])
@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize(
    ("kind", "name", "index"),
    [
        ("shared", "scores", [1, 2, 3]),
        ("shared", "transitions", [2, 1]),
        ("by time", "transitions", [3, 2, 1]),
        ("by sequence", "transitions", [1, 0, 2, 1]),
        ("by step", "transitions", [1, 1, 2, 0]),
        ("shared", "start", [2]),
        ("shared", "end", [0]),
    ],
)
def test_invalid_value_is_located(device, function, value, kind, name, index):
    inputs = create_inputs(device, kind)
    inputs["scores"][0, 2:] = math.nan
    inputs[name][tuple(index)] = value
    with pytest.raises(ValueError, match="must be finite or -inf") as error:
        function(**inputs, lengths=[2, 3, 5])
    assert str(error.value).startswith(f"{name}{index} is {value}")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("scores", torch.zeros(5, 4), r"has shape \(5, 4\), but must have \(B, T, N\)"),
        ("scores", torch.zeros(3, 0, 4), r"has shape \(3, 0, 4\)"),
        ("scores", torch.zeros(3, 5, 4, dtype=torch.int64), "must be a floating-point tensor"),
        ("transitions", [[0.0]], "must be a floating-point tensor, not list"),
        ("transitions", torch.zeros(4), r"has shape \(4,\), but must have \(4, 4\)"),
        ("transitions", torch.zeros(3, 4, 4), r"has shape .* broadcast to \(3, 4, 4, 4\)"),
        ("transitions", torch.zeros(3, 5, 4, 4), r"has shape \(3, 5, 4, 4\)"),
        ("transitions", torch.zeros(1, 3, 4, 4, 4), r"has shape \(1, 3, 4, 4, 4\)"),
        ("transitions", torch.eye(4).to_sparse(), "must be dense"),
        ("start", torch.zeros(3), r"has shape \(3,\), but must have \(4,\) or \(3, 4\)"),
        ("end", torch.zeros(4, device="meta"), "is on meta, but scores is on"),
        ("lengths", [5, 5], r"has shape \(2,\), but must have \(3,\)"),
        ("lengths", [5, 0, 5], r"\[1\] is 0, but must be from 1 to 5"),
        ("lengths", torch.tensor([5, 5, 6]), r"\[2\] is 6"),
        ("lengths", [5, 2.5, 5], "must be integers"),
    ],
)
def test_invalid_argument_is_named(device, name, value, message):
    if isinstance(value, torch.Tensor) and not value.is_meta:
        value = value.to(device)
    with pytest.raises(ValueError, match=f"^{name} ?{message}"):
        compute_log_partition(**create_inputs(device) | {name: value})


def test_unsupported_device():
    with pytest.raises(ValueError, match="scores is on meta, but must be on the CPU or a CUDA"):
        compute_log_partition(**create_inputs("meta"))


def test_missing_pytorch_names_the_extra():
    code = "import sys; sys.modules['torch'] = None; import markovia.torch"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'markovia[torch]'" in process.stderr
