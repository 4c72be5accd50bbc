"""Signals other programs' processes, and waits for them. Nothing else in the package does."""

from __future__ import annotations

import os
import select
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from ci_gpu.host import proc
from ci_gpu.model.process import Process


def current(process: Process) -> Process | None:
    """Reads the process again, and gives None if it has ended. A zombie has ended."""
    now = proc.basics(process.pid)
    return now if now and now.key == process.key and now.state not in "ZX" else None


@cache
def _has_pidfds() -> bool:
    """Says whether pidfds work. They do not before Linux 5.3, under some seccomp filters, or in some Pythons."""
    try:
        with open(os.pidfd_open(os.getpid()), "rb", 0) as handle:
            signal.pidfd_send_signal(handle.fileno(), 0)
    except (OSError, AttributeError):
        return False
    return True


@contextmanager
def _handle(process: Process) -> Iterator[int | None]:
    """Holds a pidfd for the process, if it can have one.

    Only one is open at a time, so that a thousand leftovers need no thousand descriptors.
    """
    try:
        handle = os.pidfd_open(process.pid) if _has_pidfds() else None
    except OSError:  # it is gone
        handle = None
    if handle is None:
        yield None
        return
    try:
        yield handle
    finally:
        os.close(handle)


def send(process: Process, number: int) -> bool:
    """Signals a process, and gives False if that is not permitted.

    The start time is checked after the pidfd is taken, so a reused PID is never hit.
    """
    with _handle(process) as handle, suppress(ProcessLookupError):
        if not (now := current(process)):
            return True
        # A stopped process sees its SIGTERM only once it runs again.
        for each in (number, signal.SIGCONT) if now.state == "T" else (number,):
            try:
                if handle is None:
                    os.kill(process.pid, each)
                else:
                    signal.pidfd_send_signal(handle, each)
            except PermissionError:
                return False
    return True


def wait(process: Process, deadline: float) -> bool:
    """Waits for a process to end, and gives False if the deadline comes first."""
    with _handle(process) as handle:
        exits, pause = select.poll(), 0.001
        if handle is not None:
            exits.register(handle, select.POLLIN)
        while current(process):
            if (left := deadline - time.monotonic()) <= 0:
                return False
            if exits.poll(1000 * (min(left, pause) if handle is None else left)):
                break
            pause = min(pause * 2, 0.04)
    return True
