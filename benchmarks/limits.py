"""This machine's rates of arithmetic and of memory traffic."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

import markovia as mk
from markovia.backends.simd.arithmetic import fma
from markovia.backends.simd.memory import load, store
from markovia.backends.simd.vectors import LANES, PANEL_SIZE, splat_panel

from .timing import time_call


@numba.njit(nogil=True)
def _multiply_add(out, count):
    total = load(out, 0, splat_panel(PANEL_SIZE, 0.0))
    for _ in range(count):
        total = fma(total, 0.5, 1.0)
    store(out, 0, total)


_limits = np.zeros(2)


def get_limits():
    """Multiply-adds and bytes copied a second, on all threads: the best that have been measured."""
    return _limits


def measure_limits():
    """Measure again, since a shared machine is not always at its best."""
    threads = mk.get_threads()
    source = np.ones((threads, 1 << 24))
    target = source.copy()
    with ThreadPoolExecutor(threads) as pool:

        def time_fastest(task):
            return min(time_call(lambda: list(pool.map(task, range(threads))))[1] for _ in range(4))

        arithmetic = time_fastest(lambda _: _multiply_add(np.arange(64.0), 10**7))
        memory = time_fastest(lambda thread: np.copyto(target[thread], source[thread]))
    rates = threads * 10**7 * PANEL_SIZE * LANES / arithmetic, 2 * source.nbytes / memory
    np.maximum(_limits, rates, out=_limits)
