"""Asks the drivers from a child that can be abandoned, since a sick driver keeps its caller for good."""

from __future__ import annotations

import os
import pickle
import select
import signal
import socket
import time
from collections.abc import Callable, Collection, Iterator
from typing import NoReturn

from ci_gpu.model import Fault, Inventory

HEADER = 4
REAP_TRIES = 20
SURVIVES_US_BY = 5  # seconds that a hung child may outlive its deadline if we are killed


class Probe:
    """The child stays for further questions, so that NVML starts only once."""

    def __init__(self, timeout: float, skip: Collection[str]) -> None:
        self._timeout, self._skip = timeout, skip
        self._known = self._latest = Inventory()
        self._gave_up = False
        self._deadline = 0.0
        self.pid = 0

    def _start(self) -> None:
        self._line, theirs = socket.socketpair()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, the kernel would reap it and reuse its PID
        self.pid = os.fork()
        if not self.pid:
            _serve(theirs.detach(), self._timeout, self._skip)
        theirs.close()

    def ask(self) -> None:
        """Returns at once, so that the caller can scan processes meanwhile."""
        if not self._gave_up and not self._deadline:
            if not self.pid:
                self._start()
            self._deadline = time.monotonic() + self._timeout
            try:
                self._line.send(b"?")
            except OSError:
                self._give_up("crashed its caller")

    def answer(self, waiting: Callable[[str], None]) -> Inventory:
        while (inventory := self.poll(1)) is None:
            waiting("the GPU driver to answer")
        return inventory

    def poll(self, seconds: float) -> Inventory | None:
        """None if the driver is still thinking after so long."""
        self.ask()
        while self._deadline and not self._gave_up:
            left = self._deadline - time.monotonic()
            if select.select([self._line], [], [], min(max(left, 0), seconds))[0]:
                self._receive()
            elif left <= 0:
                self._give_up(f"is hung: it gave no answer in {self._timeout:g} s")
            else:
                return None
        return self._known

    def _receive(self) -> None:
        try:
            size = int.from_bytes(self._line.recv(HEADER, socket.MSG_WAITALL), "big")
            message = pickle.loads(self._line.recv(size, socket.MSG_WAITALL) if size else b"")
        except (OSError, EOFError, pickle.UnpicklingError):
            message = "crashed its caller"
        if isinstance(message, Inventory):
            self._latest = message
            if not self._known.gpus or not any(gpu.driver for gpu in self._known.gpus):
                self._known = message  # a first sketch must not replace a whole earlier answer
        elif message:
            self._give_up(message)
        else:
            self._known, self._deadline = self._latest, 0.0

    def _give_up(self, what: str) -> None:
        fault = Fault("driver", f"the GPU driver {what}", "Look in the kernel log for the cause, then reboot the host.")
        self._gave_up = True
        gpus = tuple(gpu._replace(fault=fault, used=None, accounts=()) for gpu in self._known.gpus)
        self._known = Inventory(gpus, fault)
        self.close()

    def close(self) -> None:
        if self.pid:
            self._line.close()
            os.kill(self.pid, signal.SIGKILL)  # our own child, not yet reaped, so its PID is still its own
            for _ in range(REAP_TRIES):  # a container's PID 1 might never reap it
                if os.waitpid(self.pid, os.WNOHANG)[0]:
                    break
                time.sleep(0.001)
            self.pid = 0


def _serve(line: int, timeout: float, skip: Collection[str]) -> NoReturn:
    try:
        # Holding a step's pipes would keep the step open for as long as we are stuck.
        line = os.dup2(line, 3)
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in range(3):
            os.dup2(null, descriptor)
        for name in os.listdir("/proc/self/fd"):
            if int(name) > line:
                os.closerange(int(name), int(name) + 1)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        with open(line, "wb") as out:
            while os.read(line, 1):
                signal.alarm(int(timeout) + SURVIVES_US_BY)
                for message in _messages(skip):
                    body = pickle.dumps(message)
                    out.write(len(body).to_bytes(HEADER, "big") + body)
                    out.flush()
                signal.alarm(0)
    finally:
        os._exit(0)


def _messages(skip: Collection[str]) -> Iterator[Inventory | str]:
    """Inventories, then what went wrong: nothing, when the last one is complete."""
    try:
        from ci_gpu.gpus.survey import survey  # here, so that the parent does not pay for the import

        yield from survey(skip)
        yield ""
    except Exception as error:
        yield f"gave an answer that cannot be understood ({error!r})"
