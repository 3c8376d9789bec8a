"""`markovia compile`."""

from ..console import print_notice, show_progress


def run_compile(*, max_states: int = 5) -> None:
    """Compile the kernels for this processor now, as in the build of a container image.

    Args:
        max_states: Large input has its own kernels for each state count up to 5. Compile those
            from 2 to this count.
    """
    from ...backends.simd.compiler import CACHE
    from ..workloads import list_workloads

    workloads = list_workloads(max_states)
    with show_progress("Compiling") as update:
        for index, run_workload in enumerate(workloads):
            update("Compiling", index, len(workloads))
            run_workload()
            if CACHE.write_error:
                raise ValueError(
                    f"the kernel cache is not writable ({CACHE.write_error}): "
                    "set NUMBA_CACHE_DIR to a writable directory"
                )
    print_notice("The kernels are compiled and cached.")
