"""Begins the first look on other cores, while this one is still importing and reading its options. It only reads."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from ci_gpu.child import Child
from ci_gpu.gpus import probe
from ci_gpu.host.scan import Scanner

PATIENCE = 10.0  # a sweep has shorter deadlines of its own


class HeadStart:
    def __init__(self) -> None:
        self.probe: Child | None = None
        self._sweeper: Child | None = None
        with suppress(OSError):  # whoever needs them will try again, and report it
            self.probe = probe.new_child()
            self._sweeper = Child()
            self._sweeper.ask(PATIENCE, _sweep, os.getpid(), self.probe.pid)

    def scanner(self) -> Scanner | None:
        """One that has swept already. There is only one."""
        sweeper, self._sweeper = self._sweeper, None
        if not sweeper:
            return None
        try:
            swept: Scanner | None = sweeper.answer() if sweeper.is_ready(PATIENCE) else None
        except EOFError:
            swept = None
        finally:
            sweeper.close()
        return swept

    def close(self) -> None:
        for child in filter(None, (self.probe, self._sweeper)):
            child.close()


def _sweep(me: int, helper: int) -> Iterator[Scanner]:
    yield Scanner(me).sweep(helper)
