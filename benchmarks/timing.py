"""Timing a call."""

import statistics
import time

import numpy as np


def time_call(call):
    """A call's result, and the seconds it took."""
    start_time = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start_time


def time_median(call, min_seconds=0.25, min_count=3):
    """The median time of a warm call. A pause first lets other libraries' threads stop spinning."""
    time.sleep(0.05)
    times = []
    while len(times) < min_count or (sum(times) < min_seconds and len(times) < 10_000):
        times.append(time_call(call)[1])
    return statistics.median(times)


def time_interleaved(*calls, min_seconds=0.6):
    """Median seconds for each call, interleaved so that all see the same noise."""
    rounds = [[time_call(call)[1] for call in calls] for _ in range(2)][1:]
    while len(rounds) < 3 or (len(rounds) < 2000 and np.sum(rounds) < min_seconds):
        rounds.append([time_call(call)[1] for call in calls])
    return np.median(rounds, axis=0)
