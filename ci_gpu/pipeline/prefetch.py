"""Begins the first scan on other cores, while this one is still importing and reading its options. It only reads."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from ci_gpu.host import clock, proc
from ci_gpu.host.scan import Scanner
from ci_gpu.util.worker import Worker
from ci_gpu.vendors import driver_query

TIMEOUT = 10.0  # a scan has shorter deadlines of its own
MOST_SCANNERS, PROCESSES_EACH = 4, 150


class Prefetch:
    """It starts the driver's query and the scan in worker processes, while the command line is parsed."""

    def __init__(self) -> None:
        self.driver_query: Worker | None = None
        self._scanners: list[Worker] = []
        self._is_whole = False
        with suppress(OSError):  # whoever needs them will try again, and report it
            taken, pids = clock.now(), proc.pids()
            count = min(len(os.sched_getaffinity(0)), MOST_SCANNERS, len(pids) // PROCESSES_EACH + 1)
            for share in range(count):
                self._scanners.append(Worker())
                self._scanners[-1].ask(TIMEOUT, _scan, os.getpid(), pids[share::count], taken)
            self._is_whole = True
            self.driver_query = driver_query.new_worker()

    def scanner(self) -> Scanner | None:
        """Gives a scanner that has already scanned, but only the first time."""
        scanners, self._scanners = self._scanners, []
        try:
            shares = [each.answer() for each in scanners if self._is_whole and each.is_ready(TIMEOUT)]
            return Scanner.joined(shares) if shares and len(shares) == len(scanners) else None
        except EOFError:
            return None
        finally:
            for each in scanners:
                each.close()

    def close(self) -> None:
        for worker in filter(None, (self.driver_query, *self._scanners)):
            worker.close()


def _scan(me: int, pids: list[int], taken: int) -> Iterator[Scanner]:
    yield Scanner(me).scan_these(pids, taken)
