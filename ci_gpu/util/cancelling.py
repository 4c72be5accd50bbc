"""Turns the signals that cancel a job into an exception."""

from __future__ import annotations

import select
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ci_gpu.util.deadline import start_thread

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Cancelled(BaseException):
    """The job was cancelled. This is not an Exception, so that no error handling swallows it."""


def handle(handler: Callable[..., None]) -> None:
    """Installs `handler` for the signals that cancel a job."""
    for number in SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means it
            signal.signal(number, handler)


def interrupt_at_hang_up(descriptor: int = 0) -> None:
    """Sends us SIGINT once our input is closed at its other end, so that we do not outlive whoever started us."""

    def watch() -> None:
        hang_up = select.poll()
        hang_up.register(descriptor, select.POLLHUP | select.POLLRDHUP)
        hang_up.poll()
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    start_thread(watch)  # at the process limit we go without, and end at our own timeouts


@contextmanager
def cancellable() -> Iterator[None]:
    """Raises Cancelled in the block at the first signal.

    Later signals are ignored, even after the block, because the reports are still to be written.
    """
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


@contextmanager
def held() -> Iterator[None]:
    """Puts a cancellation off until the block ends. A signal mask would be inherited by what the block starts."""
    if threading.current_thread() is not threading.main_thread():  # no handler runs here
        yield
        return
    came: list[signal.Signals] = []
    before = {number: signal.getsignal(number) for number in SIGNALS}
    handle(lambda number, _: came.append(number))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for number in came:
            signal.raise_signal(number)
