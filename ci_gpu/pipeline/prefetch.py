"""Begins the first scan on other cores, while this one is still importing and reading its options. It only reads."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from ci_gpu.host import clock, proc
from ci_gpu.host.scan import Scanner
from ci_gpu.util.worker import Worker
from ci_gpu.vendors import driver_query

TIMEOUT = 10.0  # a sweep has shorter deadlines of its own
MOST_SWEEPERS, PROCESSES_EACH = 4, 150


class Prefetch:
    def __init__(self) -> None:
        self.driver_query: Worker | None = None
        self._sweepers: list[Worker] = []
        self._is_whole = False
        with suppress(OSError):  # whoever needs them will try again, and report it
            taken, pids = clock.now(), proc.pids()
            count = min(len(os.sched_getaffinity(0)), MOST_SWEEPERS, len(pids) // PROCESSES_EACH + 1)
            for share in range(count):
                self._sweepers.append(Worker())
                self._sweepers[-1].ask(TIMEOUT, _sweep, os.getpid(), pids[share::count], taken)
            self._is_whole = True
            self.driver_query = driver_query.new_worker()

    def scanner(self) -> Scanner | None:
        """One that has swept already. There is only one."""
        sweepers, self._sweepers = self._sweepers, []
        try:
            shares = [each.answer() for each in sweepers if self._is_whole and each.is_ready(TIMEOUT)]
            return Scanner.joined(shares) if shares and len(shares) == len(sweepers) else None
        except EOFError:
            return None
        finally:
            for each in sweepers:
                each.close()

    def close(self) -> None:
        for child in filter(None, (self.driver_query, *self._sweepers)):
            child.close()


def _sweep(me: int, pids: list[int], taken: int) -> Iterator[Scanner]:
    yield Scanner(me).scan_these(pids, taken)
