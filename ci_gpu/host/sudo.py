"""Calls our own functions as root, in one helper started through `sudo -n`. It judges nothing and writes no report."""

from __future__ import annotations

import os
import pickle
import select
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any, NoReturn

from ci_gpu import programs

START_PATIENCE = 10.0  # sudo may be waiting for a directory service
CALL_PATIENCE = 60.0  # every call has a shorter deadline of its own
READY = b"gpu-hygiene\n"
# -I and -B: root neither reads the caller's PYTHON variables nor leaves its bytecode in the caller's folders.
START = "import sys; sys.path[:] = sys.argv[1:]; from ci_gpu.host.sudo import serve; serve()"


class RefusedError(Exception):
    """We cannot become root."""


class Root:
    def __init__(self) -> None:
        sudo = programs.find("sudo")
        if not sudo:
            raise RefusedError("sudo is not installed")
        package = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        # Not the working folder, which `python -m` puts first, and which is the job's.
        folders = [package, *(each for each in sys.path if each not in ("", os.getcwd()))]
        command = [sudo, "-n", sys.executable, "-IBSc", START, *folders]
        with tempfile.TemporaryFile() as complaints:
            # In a session of its own, it hears no Ctrl-C, and ends when we close its input.
            helper = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=complaints, start_new_session=True
            )
            assert helper.stdin
            assert helper.stdout
            self._helper, self._orders, self._answers = helper, helper.stdin, helper.stdout
            answered = select.select([self._answers], [], [], START_PATIENCE)[0]
            if not answered or self._answers.readline() != READY:
                self._orders.close()
                complaints.seek(0)
                lines = complaints.read().decode(errors="replace").strip().splitlines()
                raise RefusedError(lines[-1] if lines else "sudo gave no answer")

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        pickle.dump((function, arguments), self._orders)
        self._orders.flush()
        if not select.select([self._answers], [], [], CALL_PATIENCE)[0]:
            raise TimeoutError("the helper that runs as root does not answer")
        answer = pickle.load(self._answers)
        if isinstance(answer, Exception):
            raise answer
        return answer


def serve() -> NoReturn:
    answers = sys.stdout.buffer
    try:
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
