"""Calls our own functions as root, in a worker process that `sudo -n` starts. It judges nothing and reports nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TypeVar

from ci_gpu.util import programs
from ci_gpu.util.worker import PythonWorker, WorkerStartError

T = TypeVar("T")

START_TIMEOUT = 10.0  # sudo may be waiting for a directory service
CALL_TIMEOUT = 60.0  # every call has a shorter deadline of its own


class RefusedError(Exception):
    """We cannot become root."""


class Root(PythonWorker):
    """A worker process that runs as root. Making one raises RefusedError if sudo does not allow it."""

    def __init__(self) -> None:
        sudo = programs.find("sudo")
        if not sudo:
            raise RefusedError("sudo is not installed")
        super().__init__(through=[sudo, "-n"])
        try:
            self.await_start(START_TIMEOUT)
        except WorkerStartError as error:
            self.close()
            raise RefusedError(str(error) or "sudo gave no answer") from None

    def call(self, function: Callable[..., T], *arguments: object, timeout: float | None = CALL_TIMEOUT) -> T:
        return super().call(function, *arguments, timeout=timeout)


def run(argv: Sequence[str], timeout: float) -> programs.Result:
    """Runs a program as root, from a worker process of its own, so that several can run at once.

    Plain `sudo PROGRAM` would not do, because only root can end a root program that hangs.
    """
    try:
        with closing(Root()) as root:
            return root.call(programs.run, argv, timeout, timeout=timeout + START_TIMEOUT)
    except (RefusedError, OSError, EOFError) as error:
        return programs.Result(1, complaint=f"sudo failed: {error}")
