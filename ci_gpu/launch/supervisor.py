"""Runs a group of programs under a guardian, for `launch` and `burn` alike."""

from __future__ import annotations

import json
import os
import re
import resource
import selectors
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ci_gpu.host.clock import now
from ci_gpu.launch.guardian import Guardian, Program, Witness, adopt_orphans, descendants, kill_descendants
from ci_gpu.util.errors import UsageError
from ci_gpu.util.tuples import NamedTuple

LONGEST_LINE = 1 << 16
STDOUT, STDERR = 1, 2
OnLine = Callable[[int, int, bytes], None]  # the program's place, STDOUT or STDERR, the line with its ending


class Exit(NamedTuple):
    """This says how one supervised program ended."""

    status: int  # 128 + N after signal N
    seconds: float
    stopped: bool = False  # it ended only after we had asked it to
    error: str = ""  # why it could not be started

    def __str__(self) -> str:
        killer = signal.strsignal(self.status - 128) if 128 < self.status < 128 + signal.NSIG else None
        return f"exited {self.status}" + (f" ({killer})" if killer else "")


class Supervisor:
    """The supervisor is the launcher's handle on a guardian. Once it is closed, no descendant of a program is left."""

    def __init__(
        self,
        programs: Sequence[Program],
        grace: float,
        fail_fast: bool,
        on_line: OnLine | None = None,
        witness: Witness | None = None,
    ):
        """Starts the programs. With `on_line`, their output goes there, and `send` reaches their input."""
        if on_line and 6 * len(programs) + 32 > (most := resource.getrlimit(resource.RLIMIT_NOFILE)[0]):
            raise UsageError(
                f"the output of {len(programs)} programs needs more than {most} open files: raise ulimit -n"
            )
        self.exits: dict[int, Exit] = {}  # in the order in which they ended
        self.survivors: list[int] = []
        self.is_over = False
        self._count, self._on_line, self._began, self._born = len(programs), on_line, time.monotonic(), now()
        self._pending: dict[int, bytes] = {}
        self._inputs: list[int] = []
        self._events = selectors.PollSelector()
        self._line, theirs = socket.socketpair()
        self._events.register(self._line.fileno(), selectors.EVENT_READ)
        wired = [self._wire(place, program) for place, program in enumerate(programs)] if on_line else programs
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._guardian = os.fork()
        if not self._guardian:
            try:
                for descriptor in (*self._events.get_map(), *self._inputs):
                    os.close(descriptor)  # type: ignore[arg-type]
                Guardian(theirs.fileno(), grace, fail_fast, witness).run(wired)
            finally:
                os._exit(0)
        adopt_orphans()  # in case the guardian is the one that gets killed
        theirs.close()
        for stream in (stream for program in wired for stream in program.streams if on_line and stream is not None):
            os.close(stream)

    def _wire(self, place: int, program: Program) -> Program:
        """Gives the program with pipes to us as its standard streams."""
        (stdin, feed), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
        self._inputs.append(feed)
        self._events.register(out, selectors.EVENT_READ, (place, STDOUT))
        self._events.register(err, selectors.EVENT_READ, (place, STDERR))
        return program._replace(streams=(stdin, stdout, stderr))

    def send(self, place: int, line: str) -> None:
        """Writes a program's only line of input, which may be empty, and closes that input."""
        if self._inputs[place] >= 0:
            with suppress(OSError):
                os.write(self._inputs[place], line.encode())
            os.close(self._inputs[place])
            self._inputs[place] = -1

    def stop(self) -> None:
        """Asks for SIGTERM, and for SIGKILL after the grace period.

        A second call asks for SIGKILL at once. This is safe in a signal handler.
        """
        with suppress(OSError):
            self._line.send(b"!")

    def attend(self, seconds: float | None) -> bool:
        """Handles what happens next, waiting at most `seconds` for it. Gives False if nothing happened."""
        ready = self._events.select(seconds)
        for key, _ in ready:
            try:
                chunk = os.read(key.fd, LONGEST_LINE)
            except ConnectionResetError:
                chunk = b""
            lines = re.findall(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", self._pending.pop(key.fd, b"") + chunk)
            if chunk and lines and not lines[-1].endswith((b"\r", b"\n")) and len(lines[-1]) < LONGEST_LINE:
                self._pending[key.fd] = lines.pop()
            for line in lines:
                if key.data is None:
                    self._hear(json.loads(line))
                elif self._on_line:
                    self._on_line(key.data[0], key.data[1], line)
            if not chunk:
                self._events.unregister(key.fd)
                if key.data is None:
                    self._guardian_ended()
                else:
                    os.close(key.fd)
        return bool(ready)

    def close(self) -> None:
        """Stops the programs, waits for them, and passes on the last of their output."""
        if not self.is_over:
            self.stop()
        while not self.is_over:
            self.attend(None)
        give_up = time.monotonic() + 1  # a survivor may go on writing
        while self._events.get_map() and self.attend(0) and time.monotonic() < give_up:
            pass
        for place in range(len(self._inputs)):
            self.send(place, "")
        self._line.close()

    def _hear(self, event: dict[str, Any]) -> None:
        """Records one event that the guardian reported."""
        if "survivors" in event:
            self.survivors = event["survivors"]
        else:
            seconds = event["when"] - self._began
            self.exits[event["place"]] = Exit(
                event["status"], seconds, event.get("stopped", False), event.get("error", "")
            )

    def _reap_adopted(self) -> None:
        for process in descendants():
            if process.ppid == os.getpid() and process.started >= self._born:
                os.waitpid(process.pid, os.WNOHANG)

    def _guardian_ended(self) -> None:
        """Settles every program's exit. If the guardian was killed, this does its cleaning up."""
        killed = bool(os.waitpid(self._guardian, 0)[1])
        if killed:
            self.survivors = kill_descendants(self._reap_adopted, self._born)
        for place in range(self._count):
            self.exits.setdefault(place, Exit(128 + signal.SIGKILL, time.monotonic() - self._began, not killed))
        self.is_over = True
