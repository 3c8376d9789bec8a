"""The four operations on a list of cases: first that the answers agree, then the times."""

import math
import statistics
from dataclasses import asdict

import numpy as np

import markovia as mk

from . import peers
from .cases import EM_ITERATIONS, OPERATIONS
from .limits import get_limits, measure_limits
from .timing import time_call, time_median

_MAX_EDGE_COUNT = 2e8
_SKIP_RATIO = 2.5  # A peer this many times slower than another, on a first try, is not timed again.


def equalize_lengths(data):
    """About as many steps and sequences, with no padding to waste a peer's time."""
    length = round(data.lengths.mean())
    count = len(data.values) // length
    return mk.Sequences(data.values[: count * length], np.full(count, length))


def take_prefix(data, fraction=0.1):
    """The first part of the data."""
    if len(data) == 1:
        return data.select_ranges(data.offsets, (data.lengths * fraction).astype(int))
    count = math.ceil(len(data) * fraction)
    return data.select_ranges(data.offsets[:count], data.lengths[:count])


def validate_answer(name, operation, model, data, answer):
    """Assert that a peer's answer matches markovia's. Paths may differ where they tie."""
    if operation == "viterbi":
        actual, expected = model.log_joint(data, answer), model.viterbi(data).log_probability
    elif operation == "em" and name == "pomegranate":
        actual, expected = answer, mk.baum_welch(model, data, iterations=1).model.transitions
    else:
        call, read = peers.prepare_markovia(model, data)[operation]
        actual, expected = answer, read(call())
    np.testing.assert_allclose(
        actual, expected, rtol=1e-6, atol=1e-6, err_msg=f"{name} {operation}"
    )


def time_peers(model, ragged, operation, names):
    """Seconds a step, for each peer that gives an answer and is not skipped as too slow."""
    times = {}
    for name in names:
        data = equalize_lengths(ragged) if name in peers.EQUAL_LENGTHS else ragged
        # Past this much work, a peer that goes step by step is timed on a part of the data.
        # So is pomegranate where it holds T x N x N numbers.
        pairs = model.n_states**2 * len(data.values)
        if name == "pomegranate" and operation != "likelihood":
            data = take_prefix(data, min(_MAX_EDGE_COUNT / 3 / pairs, 1))
        elif len(data) == 1 or name not in peers.EQUAL_LENGTHS:
            data = take_prefix(data, min(_MAX_EDGE_COUNT / pairs, 1))
        cutoff = _SKIP_RATIO * min(times.values(), default=np.inf)
        try:
            if times and operation != "em":  # EM on so little data may be singular.
                trial = peers.PEERS[name](model, take_prefix(data))[operation][0]
                trial_cutoff = 2 * cutoff * len(take_prefix(data).values)
                if (first_time := time_call(trial)[1]) > trial_cutoff and (
                    first_time > 0.2 or time_call(trial)[1] > trial_cutoff
                ):
                    continue
            call, read = peers.PEERS[name](model, data)[operation]
            result, first_time = time_call(call)
        except (ValueError, RuntimeError) as error:
            print(f"  {name} cannot do {operation}: {str(error)[:80]}")
            continue
        answer = read(result)
        if not np.isfinite(answer).all():
            print(f"  {name} gives NaN for {operation}")
            continue
        validate_answer(name, operation, model, data, answer)
        elapsed = (
            first_time if first_time / len(data.values) > cutoff else time_median(call, min_count=2)
        )
        times[name] = elapsed / len(data.values)
    return times


def compute_min_time(case, operation, data):
    """The lower bound on a step's seconds, from its arithmetic or its memory traffic."""
    arithmetic, bandwidth = get_limits()
    products = {"likelihood": 1, "viterbi": 1, "smooth": 2, "em": 3}[operation] * case.states**2
    work = products + case.emission_work * (2 if operation == "em" else 1)
    written = {"viterbi": 4, "smooth": 8 * case.states}.get(operation, 0)
    return max(work / arithmetic, (data.values[0].nbytes + written) / bandwidth)


def run_grid(cases, names):
    """Print a line for each cell, and return the cells."""
    cells = []
    for case in cases:
        model, data = case.build_problem()
        candidates = list(names)
        measure_limits()
        for operation in OPERATIONS:
            call = peers.prepare_markovia(model, data)[operation][0]
            call()
            times = time_peers(model, data, operation, candidates)
            if operation == "smooth":  # EM is smoothing and more, so it skips the same peers.
                candidates = [n for n in times if times[n] < 2 * _SKIP_RATIO * min(times.values())]
            per_step = 1e9 / (EM_ITERATIONS if operation == "em" else 1)
            ours = time_median(call) / len(data.values) * per_step
            peer = min(times, key=times.get, default=None)
            theirs = times.get(peer, np.nan) * per_step
            fraction = compute_min_time(case, operation, data) * 1e9 / ours
            measured = {"ours": ours, "peer": peer, "theirs": theirs, "limit": fraction}
            cells.append(
                asdict(case) | {"steps": len(data.values), "operation": operation} | measured
            )
            print(
                f"{case!s:40} {operation:10} {ours:9.1f} ns  {peer!s:12} {theirs:10.1f} ns"
                f" {theirs / ours:6.1f}x  {fraction:4.0%} of the limit",
                flush=True,
            )
    if names:
        ratios = [cell["theirs"] / cell["ours"] for cell in cells if cell["peer"]]
        print(f"geometric mean {statistics.geometric_mean(ratios):.1f}x, worst {min(ratios):.1f}x")
    return cells
