"""Ordered parallel maps that keep a bounded amount of work in flight."""

import collections
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController, threadpool_limits

from cnnpipe.errors import CnnpipeError, UsageError
from cnnpipe.running.limits import available_threads

_this_thread = threading.local()
_inherited: Callable[[Any], Any]


def thread_count(threads: int | None) -> int:
    if threads is not None and threads < 1:
        raise UsageError(f"--threads must be at least 1, not {threads}")
    return threads or available_threads()


@contextmanager
def limited_threads(threads: int | None) -> Iterator[int]:
    """Bound the libraries' own pools, and give the number of threads to use."""
    with threadpool_limits(count := thread_count(threads)):
        yield count


@contextmanager
def standing_threads(threads: int | None) -> Iterator[Callable[..., list[Any]]]:
    """Give a `map` for many short rounds of work, on which BLAS's own threads would gain nothing."""
    libraries = ThreadpoolController()

    def parallel_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        with libraries.limit(limits=1):
            return list(pool.map(function, items))

    with limited_threads(threads) as count, ThreadPoolExecutor(count) as pool:
        yield parallel_map


@contextmanager
def waiting_for_disk() -> Iterator[None]:
    """Let another block use this thread's CPU meanwhile."""
    cpus = getattr(_this_thread, "cpus", None)
    if cpus:
        cpus.release()
    try:
        yield
    finally:
        if cpus:
            cpus.acquire()


def map_on_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, in_flight: int | None = None
) -> Iterator[Result]:
    """Up to `in_flight` items are under way, of which `threads` compute; the others wait for the disk."""
    cpus = threading.Semaphore(threads)

    def run(item: Item) -> Result:
        with cpus:
            _this_thread.cpus = cpus
            return function(item)

    workers = in_flight or threads
    with threadpool_limits(1):
        yield from _in_order(ThreadPoolExecutor(workers), run, items, 2 * workers)


def map_on_processes[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    """For work that holds Python's lock. Forked workers need no start-up, but only Linux forks safely."""
    if workers == 1:
        return map(function, items)
    # A fork waits for OpenBLAS's threads to stop, and they never do if another thread is giving them work.
    has_other_threads = threading.active_count() > 1
    if sys.platform != "linux" or multiprocessing.current_process().daemon or has_other_threads:
        return map_on_threads(function, items, workers)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (function,))
    return _in_order(pool, _call_inherited, items, 2 * workers)


def _start_worker(function: Callable[[Any], Any]) -> None:
    global _inherited
    _inherited = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call_inherited(item: Any) -> Any:
    return _inherited(item)


def _in_order[Item, Result](
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    pending: collections.deque[Future[Result]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor as error:
        raise CnnpipeError("a worker process died, perhaps for want of memory; try fewer --threads") from error
    finally:
        pool.shutdown(cancel_futures=True)
