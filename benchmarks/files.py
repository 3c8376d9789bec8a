"""The command on large files."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import markovia as mk

from .engine import run_python

_MEASUREMENT_SCRIPT = """
import resource, sys
from markovia.cli import main
assert main(sys.argv[1:]) == 0
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024, end="")
"""


def _measure_decode(model, directory, name, write_file, sizes):
    model.save(directory / "model.json")
    for size in sizes:
        write_file(directory / name, size)
        arguments = (
            "decode",
            directory / "model.json",
            directory / name,
            "-o",
            directory / "out.txt",
        )
        megabytes, elapsed = min(
            (run_python("-c", _MEASUREMENT_SCRIPT, *arguments) for _ in range(2)),
            key=lambda run: run[1],
        )
        print(f"{name}, {size:,} steps: {elapsed:.2f} s, {megabytes} MB")


def measure_table():
    model = mk.HMM(
        [0.5, 0.5],
        [[0.99, 0.01], [0.02, 0.98]],
        mk.Gaussian([0, 2], [1, 1]),
        columns="x",
        order="t",
    )

    def write_file(path, rows):
        pl.DataFrame(
            {"t": np.arange(rows), "x": model.sample(rows, seed=0).observations.round(5)}
        ).write_csv(path)

    with tempfile.TemporaryDirectory() as directory:
        _measure_decode(
            model, Path(directory), "data.csv", write_file, [100, 1_000_000, 10_000_000]
        )


def measure_genome():
    bases = mk.Categorical([[0.3, 0.2, 0.2, 0.3], [0.2, 0.3, 0.3, 0.2]], symbols="ACGT")
    model = mk.HMM([0.5, 0.5], [[0.9998, 0.0002], [0.0005, 0.9995]], bases)

    def write_file(path, steps):
        with path.open("wb") as file:
            file.write(b">one\n")
            for seed in range(steps // 1_000_000):
                letters = (
                    model.sample(1_000_000, seed=seed).observations.astype("S1").reshape(-1, 80)
                )
                file.write(
                    np.pad(letters.view(np.uint8), [(0, 0), (0, 1)], constant_values=10).tobytes()
                )

    with tempfile.TemporaryDirectory() as directory:
        _measure_decode(model, Path(directory), "genome.fa", write_file, [100_000_000])


BENCHMARKS = [measure_table, measure_genome]
