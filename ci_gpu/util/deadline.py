"""Runs calls that the kernel may never return from, without hanging on them."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

STALL = 0.05
MOST_THREADS = 256


def gather(function: Callable[[K], V], items: Iterable[K], timeout: float) -> dict[K, V]:
    """Calls `function` on each item. Calls that block are left out, once nothing has answered for `timeout`.

    concurrent.futures would join its stuck threads at exit.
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

    answered, idle = 0, 0.0
    while (idle < timeout or len(results) > answered) and not errors:
        began = time.monotonic()
        if len(results) > answered:
            answered, idle = len(results), 0
        elif pending:  # every thread is stuck, or there is none yet
            for _ in range(min(len(threads) or 1, len(pending), MOST_THREADS - len(threads))):
                threads.append(threading.Thread(target=work, daemon=True))
                threads[-1].start()
        threads = [thread for thread in threads if thread.is_alive()]
        if threads:
            threads[-1].join(STALL)
        elif not pending:
            break
        idle += min(time.monotonic() - began, 4 * STALL)  # while we were stopped, so were the threads
    if errors:
        raise errors[0]
    return dict(results)
