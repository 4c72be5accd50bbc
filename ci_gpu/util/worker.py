"""A forked helper that runs our functions, and can be abandoned if the kernel never lets it return."""

from __future__ import annotations

import os
import pickle
import select
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

HEADER = 4
REAP_TRIES = 20
SURVIVES_US_BY = 5  # seconds that a hung one may outlive its deadline if we are killed


class Worker:
    def __init__(self, warm_up: Callable[[], object] | None = None) -> None:
        (theirs, self._orders), (self._answers, out) = os.pipe(), os.pipe()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, the kernel would reap it and reuse its PID
        self.pid = os.fork()
        if not self.pid:
            _serve(theirs, out, warm_up)
        os.close(theirs)
        os.close(out)

    def ask(self, timeout: float, function: Callable[..., Iterator[object]], *arguments: object) -> None:
        """Each thing that `function` yields is an answer. Raises OSError if the child is gone."""
        _send(self._orders, (timeout, function, arguments))

    def is_ready(self, seconds: float) -> bool:
        """Whether `answer` would return at once."""
        watch = select.poll()
        watch.register(self._answers, select.POLLIN)
        return bool(watch.poll(1000 * max(seconds, 0)))

    def answer(self) -> Any:
        """Raises EOFError if the child is gone."""
        return _receive(self._answers)

    def close(self) -> None:
        if self.pid:
            os.close(self._orders)
            os.close(self._answers)
            os.kill(self.pid, signal.SIGKILL)  # our own child, not yet reaped, so its PID is still its own
            for _ in range(REAP_TRIES):  # a container's PID 1 might never reap it
                if os.waitpid(self.pid, os.WNOHANG)[0]:
                    break
                time.sleep(0.0005)
            self.pid = 0


def _send(descriptor: int, message: object) -> None:
    body = pickle.dumps(message)
    rest = memoryview(len(body).to_bytes(HEADER, "big") + body)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def _receive(descriptor: int) -> Any:
    return pickle.loads(_read(descriptor, int.from_bytes(_read(descriptor, HEADER), "big")))


def _read(descriptor: int, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (chunk := os.read(descriptor, size - len(data))):
            raise EOFError
        data += chunk
    return data


def _serve(orders: int, answers: int, warm_up: Callable[[], object] | None) -> NoReturn:
    try:
        # Holding a step's pipes would keep the step open for as long as we are stuck.
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {orders, answers}:
            os.closerange(descriptor, descriptor + 1)
        while min(orders, answers) < 3:  # we were started with a standard stream closed
            orders, answers = os.dup(orders), os.dup(answers)
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in range(3):
            os.dup2(null, descriptor)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        if warm_up:
            warm_up()
        while True:
            timeout, function, arguments = _receive(orders)
            signal.alarm(int(timeout) + SURVIVES_US_BY)
            for message in function(*arguments):
                _send(answers, message)
            signal.alarm(0)
    finally:
        os._exit(0)
