"""Puts a deadline on calls where no thread or process can be started to make them."""

from __future__ import annotations

import ctypes
import signal
import struct
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

KILLED_AFTER = 10  # seconds past the deadline
CLOCK_MONOTONIC, SIGEV_SIGNAL, SIGEVENT_SIZE = 1, 0, 64


class _Late(BaseException):
    """The deadline has come. This is not an Exception, so that no error handling swallows it."""


def call_each(function: Callable[[K], V], items: Iterable[K], timeout: float) -> dict[K, V]:
    """Calls `function` on each item in turn. A call that takes longer than `timeout` is interrupted and left out."""
    if threading.current_thread() is not threading.main_thread():  # whoever started this thread can abandon it
        return {item: function(item) for item in items}
    results = {}
    for item in items:
        with suppress(_Late), _killed_after(int(timeout) + KILLED_AFTER), _interrupted_after(timeout):
            results[item] = function(item)
    return results


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise _Late

    handler = signal.signal(signal.SIGALRM, interrupt)
    earlier = signal.setitimer(signal.ITIMER_REAL, seconds)  # a worker process has an alarm of its own
    try:
        yield
    finally:
        try:
            signal.setitimer(signal.ITIMER_REAL, 0)
        finally:  # even if the alarm came just now
            signal.signal(signal.SIGALRM, handler)
            signal.setitimer(signal.ITIMER_REAL, *earlier)


@contextmanager
def _killed_after(seconds: int) -> Iterator[None]:
    """Some waits, as for a dead network mount, end only for a fatal signal. A failed step is better than a hung one."""
    library = ctypes.CDLL(None)
    library = library if hasattr(library, "timer_create") else ctypes.CDLL("librt.so.1")  # before glibc 2.34
    timer, event = ctypes.c_void_p(), struct.pack("Pii", 0, signal.SIGKILL, SIGEV_SIGNAL).ljust(SIGEVENT_SIZE, b"\0")
    if library.timer_create(CLOCK_MONOTONIC, event, ctypes.byref(timer)):
        yield
        return
    try:
        library.timer_settime(timer, 0, struct.pack("4l", 0, 0, seconds, 0), None)
        yield
    finally:
        library.timer_delete(timer)
