"""Shares a scan of many processes among worker processes."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from contextlib import suppress

from ci_gpu.host import clock, proc
from ci_gpu.host.scan import Scanner
from ci_gpu.util.worker import Worker

TIMEOUT = 10.0  # a scan has shorter deadlines of its own
MOST_WORKERS = 4
PROCESSES_EACH = {False: 600, True: 150}  # by whether the scan is thorough; fewer than a third are not worth a fork


class ParallelScan:
    """It starts at once, and leaves out our own `workers`."""

    def __init__(self, workers: Collection[int], is_thorough: bool) -> None:
        self._workers: list[Worker] = []
        # A quick scan runs beside the imports and the driver's query, and gains only from cores that those leave free.
        cores = len(os.sched_getaffinity(0)) - (0 if is_thorough else 2)
        taken, each = clock.now(), PROCESSES_EACH[is_thorough]
        pids = [pid for pid in proc.pids() if pid not in workers] if cores > 0 else []
        self._count = min(cores, MOST_WORKERS, (len(pids) + each * 2 // 3) // each)
        with suppress(OSError):  # the caller will then scan for itself
            for share in range(self._count):
                self._workers.append(Worker())
                self._workers[-1].ask(TIMEOUT, _scan, os.getpid(), is_thorough, pids[share :: self._count], taken)

    def scanner(self) -> Scanner | None:
        """Gives a scanner that has scanned, or None if the caller must do that."""
        try:
            shares = [each.answer() for each in self._workers if each.is_ready(TIMEOUT)]
            return Scanner.joined(shares) if shares and len(shares) == self._count else None
        except EOFError:
            return None
        finally:
            self.close()

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()


def _scan(me: int, is_thorough: bool, pids: list[int], taken: int) -> Iterator[Scanner]:
    yield Scanner(me, is_thorough).scan_these(pids, taken)
