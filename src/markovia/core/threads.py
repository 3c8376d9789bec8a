"""A thread pool that supports concurrent callers, nested calls, forks and interrupts."""

import functools
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import cast

from .validation import validate_integer

_MAX_THREADS = 1024
_thread_count: int | None = None
_threading_disabled = ContextVar("threading_disabled", default=False)


def set_threads(count: int | None) -> None:
    """Set the maximum number of threads per call. Results are identical for any number.

    Args:
        count: From 1 to 1,024, or None to restore the default that `get_threads` describes.

    Raises:
        ValueError: `count` is not an integer in that range.
    """
    global _thread_count
    _thread_count = None if count is None else validate_integer(count, "threads", 1, _MAX_THREADS)


def get_threads() -> int:
    """Get the maximum number of threads per call.

    Returns:
        The count passed to `set_threads`, or else the environment variable `MARKOVIA_THREADS`,
        or else the number of CPUs that this process may use.

    Raises:
        ValueError: `MARKOVIA_THREADS` is not an integer from 1 to 1,024.
    """
    if _thread_count is not None:
        return _thread_count
    if setting := os.environ.get("MARKOVIA_THREADS"):
        if not setting.isdecimal() or not 1 <= int(setting) <= _MAX_THREADS:
            raise ValueError(f"MARKOVIA_THREADS must be from 1 to {_MAX_THREADS}, not {setting!r}")
        return int(setting)
    return os.process_cpu_count() or 1


@contextmanager
def disable_threading() -> Iterator[None]:
    """Make `reduce_tasks` calls from the current thread run sequentially on it."""
    token = _threading_disabled.set(True)
    try:
        yield
    finally:
        _threading_disabled.reset(token)


@functools.cache
def _get_pool(worker_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(worker_count, thread_name_prefix="markovia")


if hasattr(os, "register_at_fork"):  # A child process inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


def reduce_tasks[R, T](
    reducer: Callable[[R | None, T], R], tasks: Sequence[Sequence[T]]
) -> list[R]:
    """Reduce the items of each task in order, starting from None. Tasks run in parallel.

    The calling thread also runs tasks, so nested calls cannot deadlock. After an exception or
    Ctrl-C, every thread stops before its next item. All see the caller's context variables.
    """
    if len(tasks) == 1:
        return [cast(R, functools.reduce(reducer, tasks[0], None))]
    results: dict[int, R] = {}
    pending_indices = iter(range(len(tasks)))
    is_cancelled = False

    def run_pending_tasks() -> None:
        nonlocal is_cancelled
        try:
            for index in pending_indices:
                for item in tasks[index]:
                    if is_cancelled:
                        return
                    results[index] = reducer(results.get(index), item)
        except BaseException:
            is_cancelled = True
            raise

    thread_count = get_threads() if tasks and not _threading_disabled.get() else 1
    # A cancelled future stays in the queue of a busy pool, where it must not keep the data alive.
    futures, proxy = [], weakref.proxy(run_pending_tasks)
    try:
        with suppress(RuntimeError):  # No thread can start during interpreter shutdown.
            for _ in range(min(thread_count, len(tasks)) - 1):
                futures.append(_get_pool(thread_count - 1).submit(copy_context().run, proxy))
        run_pending_tasks()
        for future in futures:
            if not future.cancel():
                future.result()
    except BaseException:
        is_cancelled = True
        wait([future for future in futures if not future.cancel()])
        raise
    return [results[index] for index in range(len(tasks))]
