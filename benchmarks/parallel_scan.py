"""dynamax's parallel scans. One takes a minute to compile, so processes compile each shape once."""

import functools
import multiprocessing
import os
import time

import numpy as np

from . import peers
from .cases import EM_ITERATIONS

# On these scans, XLA's Triton products abort the process, and its autotuning takes many minutes.
_COMPILER_OPTIONS = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0}


def _compile_scan(operation, shape):
    """The serialized function of the start, the transitions and scores of `shape`."""
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.hidden_markov_model.parallel_inference import hmm_filter, hmm_smoother
    from jax.experimental.serialize_executable import serialize

    def run_scan(*arguments):
        if operation == "likelihood":
            return peers.map_sequences(hmm_filter, *arguments).marginal_loglik
        posterior = peers.map_sequences(hmm_smoother, *arguments)
        gamma = posterior.smoothed_probs
        return gamma if operation == "smooth" else (gamma, posterior.trans_probs)

    inputs = [jax.ShapeDtypeStruct(each, np.float64) for each in (shape[2:], shape[2:] * 2, shape)]
    return serialize(jax.jit(run_scan).lower(*inputs).compile(_COMPILER_OPTIONS))


class ScanCompiler:
    """Compiles in the background. `close` waits for all results, for up to `timeout` seconds."""

    def __init__(self, timeout=900):
        self.pool = multiprocessing.get_context("spawn").Pool(os.process_cpu_count())
        self.deadline, self.results = time.monotonic() + timeout, {}

    def submit_scan(self, *arguments):
        if arguments not in self.results:
            self.results[arguments] = self.pool.apply_async(_compile_scan, arguments)
        return self.results[arguments]

    def close(self):
        for result in self.results.values():
            result.wait(max(self.deadline - time.monotonic(), 0))
        self.pool.terminate()


def prepare_parallel_scan(compiler, model, data, operation):
    """The call and the reader of `operation`, as in `peers`. Call it after closing `compiler`."""
    import jax
    from jax.experimental.serialize_executable import deserialize_and_load

    state, x, *functions = peers.build_jax_problem(model, data)
    compute_scores, run_m_step = map(jax.jit, functions)
    compilation = compiler.submit_scan(operation, (*x.shape[:2], model.n_states))
    get_scan = functools.cache(lambda: deserialize_and_load(*compilation.get(0)))

    def run_scan(state):
        return get_scan()(*state[:2], compute_scores(state[2], x))

    def run_em(state):
        for _ in range(EM_ITERATIONS):
            state = run_m_step(x, *run_scan(state))
        return state

    function = run_em if operation == "em" else run_scan
    return lambda: jax.block_until_ready(function(state)), lambda state: np.asarray(state[1])
