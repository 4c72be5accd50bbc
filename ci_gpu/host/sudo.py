"""Calls our own functions as root, in a helper started through `sudo -n`. It judges nothing and writes no report."""

from __future__ import annotations

import os
import pickle
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, NoReturn

from ci_gpu.util import cancelling, programs

START_TIMEOUT = 10.0  # sudo may be waiting for a directory service
CALL_TIMEOUT = 60.0  # every call has a shorter deadline of its own
READY = b"gpu-hygiene\n"


class RefusedError(Exception):
    """We cannot become root."""


class Root:
    def __init__(self) -> None:
        sudo = programs.find("sudo")
        if not sudo:
            raise RefusedError("sudo is not installed")
        command = [sudo, "-n", *programs.own_command(__name__, "serve", "-B")]  # -B: no bytecode that is root's
        with tempfile.TemporaryFile() as complaints:
            # In a session of its own, it hears no Ctrl-C, and ends when we close its input.
            helper = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=complaints, start_new_session=True
            )
            assert helper.stdin
            assert helper.stdout
            self._helper, self._orders, self._answers = helper, helper.stdin, helper.stdout
            answered = select.select([self._answers], [], [], START_TIMEOUT)[0]
            if not answered or self._answers.readline() != READY:
                self._orders.close()
                complaints.seek(0)
                lines = complaints.read().decode(errors="replace").strip().splitlines()
                raise RefusedError(lines[-1] if lines else "sudo gave no answer")

    def call(self, function: Callable[..., Any], *arguments: object, timeout: float = CALL_TIMEOUT) -> Any:
        pickle.dump((function, arguments), self._orders)
        self._orders.flush()
        if not select.select([self._answers], [], [], timeout)[0]:
            raise TimeoutError("the helper that runs as root does not answer")
        answer = pickle.load(self._answers)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self._orders.close()
        self._answers.close()


def run(argv: Sequence[str], timeout: float) -> programs.Result:
    """In a helper of its own, so that several can run at once. Only root can end a root program that hangs."""
    try:
        with closing(Root()) as root:
            result: programs.Result = root.call(programs.run, argv, timeout, timeout=timeout + START_TIMEOUT)
            return result
    except (RefusedError, OSError, EOFError) as error:
        return programs.Result(1, complaint=f"sudo failed: {error}")


def serve() -> NoReturn:
    answers = sys.stdout.buffer
    try:
        signal.signal(signal.SIGINT, lambda *_: sys.exit())
        cancelling.interrupt_at_hang_up()
        answers.write(READY)
        while True:
            answers.flush()
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                answer = function(*arguments)
            except Exception as error:
                answer = error
            answers.write(pickle.dumps(answer))
    finally:
        os._exit(0)  # at the end of input, even with threads stuck in /proc
