"""`markovia compile` runs its workloads. All of them would take minutes to compile."""

from markovia.backends.simd.numba_pipeline import listen_for_compilation
from markovia.cli import workloads


def test_workloads_leave_nothing_to_compile(run_command, monkeypatch):
    all_workloads = workloads.list_workloads(2)
    selected = [all_workloads[0], all_workloads[-9]]  # Those of the diagonal Gaussian.
    monkeypatch.setattr(workloads, "list_workloads", lambda _: selected)
    run_command("compile")
    calls = []
    with listen_for_compilation(lambda: calls.append(None)):
        run_command("fit example:nile --column volume --order year --states 2 -e gaussian")
    assert calls == []
