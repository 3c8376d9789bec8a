"""Threads, forks, memory use, imports, read-only installs and public signatures."""

import ast
import functools
import importlib
import inspect
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
import typing
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
from llvmlite import binding
from scipy import sparse

import markovia as mk
from markovia.core.threads import reduce_tasks
from tests import reference


def create_problem(topology="dense", lengths=(60_000, 5, 900)):
    rng = np.random.default_rng(0)
    model = mk.HMM(
        emission=mk.Gaussian(np.arange(5.0), np.ones(5)),
        **reference.create_random_chain(rng, 5, topology),
    )
    return model, model.sample(lengths, seed=0).observations


def compute_results(model, x):
    trained = mk.baum_welch(model, x, iterations=2, tolerance=None).model
    results = (
        model.log_likelihood(x),
        model.smooth(x),
        model.viterbi(x).indices,
        *trained.parameters.values(),
    )
    return [result.tobytes() for result in results]


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


@pytest.mark.parametrize("lengths", [(90_000,), (30,) * 4000])
@pytest.mark.parametrize("topology", ["dense", "sticky", "periodic", "reducible"])
def test_results_are_identical_for_any_thread_count(set_threads, topology, lengths):
    model, x = create_problem(topology, lengths)
    results = []
    for count in 1, 2, 7:
        set_threads(count)
        results.append(compute_results(model, x))
    assert results[0] == results[1] == results[2]


def test_fit_is_identical_for_any_thread_count(set_threads):
    x = create_problem(lengths=(20_000,))[1]
    results = []
    for count in 1, 2, 7:
        set_threads(count)
        fit = mk.fit(x, states=4, emission=mk.Gaussian)
        results.append((fit.model, fit.history))
    assert results[0] == results[1] == results[2]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_results_are_identical_in_threads_forks_and_joblib():
    model, x = create_problem()
    expected = compute_results(model, x)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_results, [model] * 8, [x] * 8)) == [expected] * 8
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(compute_results, (model, x)).get(120) == expected
    (posteriors,) = joblib.Parallel(2)([joblib.delayed(model.smooth)(x)])
    assert posteriors.tobytes() == expected[1]


def test_sigint_interrupts_training_and_leaves_pool_usable(request):
    # A background job ignores SIGINT unless a handler is installed.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    model, x = create_problem()
    expected = compute_results(model, x)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        mk.baum_welch(model, x, iterations=10**9, tolerance=None)
    assert compute_results(model, x) == expected


def measure_peak_bytes(function):
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_nested_tasks_release_their_data_while_the_pool_is_busy(set_threads):
    set_threads(2)
    barrier = threading.Barrier(2, timeout=30)

    def is_data_released(*_):
        barrier.wait()  # The pool's only worker is now busy, so it takes no nested task.
        data = np.zeros(1)
        reference = weakref.ref(data)
        reduce_tasks(lambda _, item: item, [[data], [data]])
        del data
        is_released = reference() is None
        barrier.wait()
        return is_released

    assert reduce_tasks(is_data_released, [[0], [1]]) == [True, True]


def test_memory_mapped_file_is_not_copied(tmp_path):
    rng = np.random.default_rng(0)
    model = mk.HMM(
        emission=mk.Categorical(rng.dirichlet(np.ones(4), 12)),
        **reference.create_random_chain(rng, 12),
    )
    rng.integers(4, size=8_000_000, dtype=np.uint8).tofile(tmp_path / "symbols")
    x = np.memmap(tmp_path / "symbols", np.uint8, "r")
    assert measure_peak_bytes(lambda: model.log_likelihood(x)) < len(x)
    assert measure_peak_bytes(lambda: mk.baum_welch(model, x, iterations=1)) < len(x)
    assert measure_peak_bytes(lambda: model.viterbi(x)) < 5 * len(x)


def test_sparse_model_allocates_no_dense_matrix():
    state_count = 10_000
    diagonals = 0, 1, 2, 1 - state_count, 2 - state_count
    transitions = sum(sparse.eye_array(state_count, k=k) for k in diagonals) / 3
    emission = mk.Poisson(np.arange(state_count) % 17 + 1)
    model = mk.HMM(np.full(state_count, 1 / state_count), transitions, emission)
    x = mk.Sequences.of([model.sample(40, seed=0).observations])
    assert measure_peak_bytes(lambda: compute_results(model, x)) < state_count**2


def test_import_is_lazy_and_global_state_is_unchanged():
    code = """
import os, sys, markovia as mk
assert not {"numpy", "numba"} & set(sys.modules)
import numpy as np
before = dict(os.environ), np.geterr(), np.random.get_state()[1].tolist()
mk.fit([1, 2, 9, 8, 1], states=2, emission=mk.Poisson, seed=None)
assert before == (dict(os.environ), np.geterr(), np.random.get_state()[1].tolist())
assert np.float64(1e-308) / 100 > 0 and not {"polars", "pandas", "narwhals"} & set(sys.modules)
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(mk.get_threads())
"""
    assert run_python(code, MARKOVIA_THREADS="") == "1"


def test_kernels_run_without_writable_cache(tmp_path):
    """As in a read-only install. Root ignores permissions, so each cache directory is a file."""
    (tmp_path / "file").touch()
    code = f"""
import shutil, sys, pathlib
copy = pathlib.Path({str(tmp_path)!r}, "markovia")
shutil.copytree({str(Path(mk.__file__).parent)!r}, copy, ignore=lambda *_: ["__pycache__"])
for module in list(copy.rglob("__init__.py")):
    module.with_name("__pycache__").touch()
sys.path.insert(0, str(copy.parent))
import markovia as mk
from markovia.core.threads import reduce_tasks
assert mk.__file__.startswith(str(copy))
print(mk.MarkovChain([[0, 1], [1, 0]], start=[1, 0]).sample(3).states)
"""
    unwritable = str(tmp_path / "file" / "cache")
    assert (
        run_python(code, NUMBA_CACHE_DIR=unwritable, XDG_CACHE_HOME=unwritable, HOME=unwritable)
        == "[0 1 0]"
    )


#: With no x86 features, the kernels' IR is what they would be on any other processor.
ARM_CODE_GENERATION = """
from llvmlite import binding
from markovia.backends.simd.numba_pipeline import _kernels
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
machine = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
assembly = []
for result in [result for kernel in _kernels.values() for result in kernel.overloads.values()]:
    module = result.library._get_module_for_linking().clone()
    assert "llvm.x86" not in str(module)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    assembly.append(machine.emit_assembly(module))
assert len(assembly) > 20 and any("fmla" in text and ".2d" in text for text in assembly)
"""


@pytest.mark.parametrize("features", ["", "+avx2"])
def test_kernels_run_without_avx512(features):
    if features and "+avx512f" not in binding.get_host_cpu_features().flatten():
        pytest.skip("without AVX-512, every other test runs these kernels")
    test_directory = Path(__file__).parent
    selection = "(ragged and (-3 or -9 or -33) and (dense or sparse))"
    selection += " or (density and (full or poisson))"
    paths = [str(test_directory / name) for name in ("inference", "emissions")]
    arguments = ["-q", "-p", "no:cacheprovider", "-k", selection, *paths]
    code = f"""
import pytest
from markovia.backends.simd.vectors import PANEL_SIZE
assert PANEL_SIZE == 4
assert pytest.main({arguments!r}) == 0
"""
    code += "" if features else ARM_CODE_GENERATION
    assert " passed" in run_python(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features)


@functools.cache
def import_type_checking_names(module_name):
    """Return a module's globals, plus the names that it imports only under `TYPE_CHECKING`."""
    module = sys.modules[module_name]
    namespace = dict(vars(module))
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            exec(compile(ast.Module(node.body), module_name, "exec"), namespace)
    return namespace


def list_public_functions(exported):
    """Return a function itself, or a class's constructor, public methods and properties."""
    members = [exported]
    if inspect.isclass(exported):
        names = [name for name in dir(exported) if name[0] != "_" or name == "__init__"]
        members = [inspect.getattr_static(exported, name) for name in names]
    for attribute in "fget", "func":  # Unwrap properties and cached properties.
        members = [getattr(member, attribute, member) for member in members]
    functions = filter(inspect.isfunction, map(inspect.unwrap, members))
    return [function for function in functions if function.__module__.startswith("markovia")]


def find_unannotated_names(function):
    """Evaluate every annotation, and return the parameters (or "return") that have none."""
    names = {*inspect.signature(function).parameters, "return"} - {"self", "cls"}
    hints = typing.get_type_hints(function, import_type_checking_names(function.__module__))
    return sorted(names - hints.keys())


def test_signature_check_detects_missing_and_undefined_annotations():
    def omit_annotations(first: int, second): ...

    def use_undefined_name(first: "Undefined") -> None: ...  # noqa: F821, UP037

    assert find_unannotated_names(omit_annotations) == ["return", "second"]
    with pytest.raises(NameError):
        find_unannotated_names(use_undefined_name)


PUBLIC_PACKAGE_SUFFIXES = [
    "",
    ".distributed",
    ".estimators",
    ".examples",
    ".plots",
    ".speech",
    ".tagging",
    ".torch",
]


@pytest.mark.parametrize("suffix", PUBLIC_PACKAGE_SUFFIXES)
def test_public_signatures_are_fully_annotated(suffix):
    package = importlib.import_module(f"markovia{suffix}")
    functions = [
        f for name in package.__all__ for f in list_public_functions(getattr(package, name))
    ]
    assert functions
    unannotated = {f.__qualname__: find_unannotated_names(f) for f in functions}
    assert {name: missing for name, missing in unannotated.items() if missing} == {}
