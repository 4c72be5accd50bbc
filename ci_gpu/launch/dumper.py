"""--dump in the launcher."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from ci_gpu.dump import take
from ci_gpu.dump.errand import Errand
from ci_gpu.dump.records import Record
from ci_gpu.host import signals
from ci_gpu.launch.guardian import descendants
from ci_gpu.model.findings import Finding


class Dumper:
    """The launcher starts its worker process, the guardian sets it off, and the launcher then reads its finding.

    It is no descendant of the guardian, which would have to wait for it if it got stuck. Nor is it the launcher itself,
    which may be stuck writing to a reader that has stalled.
    """

    def __init__(self, folder: str) -> None:
        self._folder, self._errand = folder, None
        self._otherwise = take.failure("the ranks had to be stopped first")
        try:
            self._errand = Errand()
        except OSError as error:
            self._otherwise = take.failure(take.cause_of(error))
        self.pid = self._errand.pid if self._errand else 0

    def before_stop(self, is_hurried: Callable[[], bool]) -> None:
        """Runs in the guardian, and returns once the finding is ready or can no longer be awaited."""
        if self._errand:
            deadline = time.monotonic() + take.LONGEST
            with suppress(OSError):
                self._errand.begin(deadline, _dump, self._folder, os.getpid())
                while not (self._errand.is_ready(0.02) or is_hurried()) and time.monotonic() < deadline:
                    pass

    def finish(self, was_due: bool) -> list[Finding]:
        """Ends the worker process, and gives the dump's finding if ranks were stopped."""
        found = []
        if self._errand:
            found = list(self._errand.answers(time.monotonic() + 0.1)) if self._errand.is_ready(0) else []
            is_cut_short = was_due and not found and self._errand.is_ours()
            for process in descendants(self.pid) if is_cut_short else ():
                signals.send(process, signal.SIGKILL)
            self._errand.close()
        return found or [self._otherwise] * was_due


def _dump(folder: str, guardian: int) -> Iterator[Finding]:
    if records := [Record(process) for process in descendants(guardian) if process.state != "Z"]:
        yield take.take(folder, records)
