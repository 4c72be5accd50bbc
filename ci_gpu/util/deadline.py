"""Runs calls that the kernel may never return from, without hanging on them."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

STALL = 0.05
MOST_THREADS = 256


def start_thread(work: Callable[[], object]) -> threading.Thread | None:
    """Starts a daemon thread, or gives None at the user's process limit, which counts threads too."""
    thread = threading.Thread(target=work, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def gather(
    function: Callable[[K], V], items: Iterable[K], timeout: float, may_wedge: Callable[[K], bool] | None = None
) -> dict[K, V]:
    """Calls `function` on each item. Calls that block are left out, once nothing has answered for `timeout`.

    concurrent.futures would join its stuck threads at exit. If no thread can be had, the calls are made in this one,
    and the items that `may_wedge` it are left out.
    """
    pending = deque(items)
    results: dict[K, V] = {}
    errors: list[Exception] = []
    threads: list[threading.Thread] = []

    def work() -> None:
        while not errors:
            try:
                item = pending.popleft()
            except IndexError:
                return
            try:
                results[item] = function(item)
            except Exception as error:
                errors.append(error)

    answered, idle, is_at_limit = 0, 0.0, False
    while (idle < timeout or len(results) > answered) and not errors:
        began = time.monotonic()
        if len(results) > answered:
            answered, idle = len(results), 0
        elif pending:  # every thread is stuck, or there is none yet
            for _ in range(min(len(threads) or 1, len(pending), MOST_THREADS - len(threads))):
                if thread := start_thread(work):
                    threads.append(thread)
                is_at_limit = not thread
        threads = [thread for thread in threads if thread.is_alive()]
        if threads:
            threads[-1].join(STALL)
        elif is_at_limit or not pending:
            break
        idle += min(time.monotonic() - began, 4 * STALL)  # while we were stopped, so were the threads
    if errors:
        raise errors[0]
    if is_at_limit:
        from ci_gpu.util.alarm import call_each

        rest = []
        with suppress(IndexError):  # a thread that was only slow may still be taking items
            while True:
                rest.append(pending.popleft())
        results.update(call_each(function, (each for each in rest if not (may_wedge and may_wedge(each))), timeout))
    return dict(results)
