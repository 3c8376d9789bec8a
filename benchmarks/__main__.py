"""Check that markovia and its peers agree, then time them side by side."""

import argparse
import importlib
import os
import warnings
from pathlib import Path

GRID_SUITES = ["core", "grid", "random"]
OTHER_SUITES = [
    "engine",
    "fitting",
    "defaults",
    "estimators",
    "learning",
    "chains",
    "features",
    "covariates",
    "temporal",
    "files",
    "applications",
    "cluster",
    "gradients",
    "gpu",
]


def main():
    # These would hold the peers' BLAS to an older processor's kernels.
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        os.environ.pop(name, None)
    warnings.simplefilter("ignore")
    from . import cases, grid, peers, report, revision

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", choices=GRID_SUITES + OTHER_SUITES + ["revision"])
    parser.add_argument(
        "--only", nargs="+", default=[""], help="run only names that contain this text"
    )
    parser.add_argument("--peers", nargs="*", choices=peers.PEERS, default=list(peers.PEERS))
    parser.add_argument("--count", type=int, default=12, help="how many random shapes")
    parser.add_argument("--seed", type=int, help="of the random shapes")
    parser.add_argument("--page", type=Path, help="write a grid's table here, and a chart beside")
    parser.add_argument("--revision", default="HEAD", help="the git revision to compare with")
    options = parser.parse_args()

    if options.suite != "gpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    if options.suite == "revision":
        return revision.compare_with_revision(options.revision, options.only)
    if options.suite in OTHER_SUITES:
        for benchmark in importlib.import_module(f".{options.suite}", __package__).BENCHMARKS:
            if any(name in benchmark.__name__ for name in options.only):
                print(f"# {benchmark.__name__}", flush=True)
                benchmark()
        return
    all_cases = (
        cases.draw_random_cases(options.count, options.seed)
        if options.suite == "random"
        else getattr(cases, f"list_{options.suite}_cases")()
    )
    cells = grid.run_grid(
        [case for case in all_cases if any(name in str(case) for name in options.only)],
        options.peers,
    )
    if options.page:
        options.page.write_text(report.format_table(cells) + "\n")
        report.save_chart(cells, options.page.with_suffix(".png"))


if __name__ == "__main__":
    main()
