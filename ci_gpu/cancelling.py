"""Turns the signals that cancel a job into an exception."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
EXIT_STATUS = 130


class Cancelled(BaseException):
    """Not an Exception, so that no error handling swallows it."""


def handle(handler: Callable[..., None]) -> None:
    for number in SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means it
            signal.signal(number, handler)


@contextmanager
def cancellable() -> Iterator[None]:
    """Only the first signal counts, and none afterwards: the reports are still to be written."""
    armed = True

    def cancel(*_: object) -> None:
        nonlocal armed
        if armed:
            armed = False
            raise Cancelled

    handle(cancel)
    try:
        yield
    finally:
        armed = False
