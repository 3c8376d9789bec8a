"""Training gives the same result after a worker or the driver is killed."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import markovia as mk
from markovia.distributed import Partitions
from tests.distributed.helpers import KEY_COLUMNS, MODEL


def test_worker_killed_during_iteration(input_directory, cluster_client):
    partitions = Partitions.from_parquet(input_directory, "x", **KEY_COLUMNS, client=cluster_client)
    expected = mk.baum_welch(MODEL, partitions, iterations=12, tolerance=None)
    worker_pid = min(cluster_client.run(os.getpid).values())

    def kill_worker(progress):
        if progress.done == 3:
            threading.Timer(0.005, os.kill, [worker_pid, signal.SIGKILL]).start()

    actual = mk.baum_welch(MODEL, partitions, iterations=12, tolerance=None, progress=kill_worker)
    assert actual.history == expected.history
    cluster_client.wait_for_workers(2)
    assert worker_pid not in cluster_client.run(os.getpid).values()


def test_killed_driver_resumes_from_checkpoint(tmp_path):
    x, path = MODEL.sample(20_000, seed=0).observations, tmp_path / "checkpoint.json"
    np.save(tmp_path / "x.npy", x)
    code = f"""
import time, numpy, markovia as mk
add_delay = lambda progress: time.sleep(0.3 * (progress.stage == "refining"))
mk.fit(numpy.load({str(tmp_path / "x.npy")!r}), states=3, emission=mk.Gaussian, restarts=1,
       iterations=60, tolerance=None, checkpoint={str(path)!r}, progress=add_delay)
"""
    with subprocess.Popen([sys.executable, "-c", code]) as driver:
        while not path.exists() and driver.poll() is None:
            time.sleep(0.05)
        time.sleep(0.7)
        driver.kill()
    options = {"states": 3, "emission": mk.Gaussian, "restarts": 1}
    options |= {"iterations": 60, "tolerance": None}
    reports = []
    actual = mk.fit(x, **options, checkpoint=path, progress=reports.append)
    expected = mk.fit(x, **options)
    assert (actual.model, actual.history) == (expected.model, expected.history)
    assert reports[0].stage == "refining"
    assert reports[0].done < 60
    for data, overrides in (x[1:], {}), (x, {"emission": mk.Gaussian.recipe(min_variance=5)}):
        with pytest.raises(ValueError, match="data or options"):
            mk.fit(data, **options | overrides, checkpoint=path)
