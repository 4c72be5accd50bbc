"""Each part of a dump may block for good, so each runs in a worker process that is abandoned at its deadline."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ci_gpu.util.worker import Worker


class Errand(Worker):
    """A worker process that leads a process group, so that closing it also ends the programs that it has started."""

    def __init__(self) -> None:
        super().__init__()
        os.setpgid(self.pid, self.pid)

    def begin(self, deadline: float, function: Callable[..., Iterator[object]], *arguments: object) -> None:
        self.ask(max(deadline - time.monotonic(), 0), _then_none, function, *arguments)

    def answers(self, deadline: float) -> Iterator[Any]:
        """Yields what the function yields, until it ends, the worker process dies or the deadline has passed."""
        with suppress(EOFError):
            while (left := deadline - time.monotonic()) > 0 and self.is_ready(left):
                if (answer := self.answer()) is None:
                    return
                yield answer

    def is_ours(self) -> bool:
        """Says whether its PID is still its own. A launcher whose guardian was killed reaps all that it finds."""
        try:
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except OSError:
            return False
        return True

    def close(self) -> None:
        if self.is_ours():
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        else:
            self.pid = 0
        super().close()


def _then_none(function: Callable[..., Iterator[object]], *arguments: object) -> Iterator[object]:
    yield from function(*arguments)
    yield None
