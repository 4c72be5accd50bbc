"""Worker processes, which run our functions for us over one kind of channel.

A `Worker` is a fork, and starts within a millisecond. A `PythonWorker` is a new interpreter, which sudo can start and
which is safe beside threads. Every check imports this module first, so what only the latter needs is imported late.
"""

from __future__ import annotations

import os
import pickle
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from ci_gpu.util import cancelling

T = TypeVar("T")

HEADER = 4  # bytes, which give the length of a message
GREETING = b"gpu-hygiene\n"
REAP_TIMEOUT, REAP_PAUSE = 0.01, 0.0005  # seconds
SURVIVES_US_BY = 5  # seconds that a hung worker process may outlive its timeout if we are killed


class WorkerDiedError(EOFError):
    """The process at the other end of a channel is gone."""


class WorkerStartError(RuntimeError):
    """A new interpreter did not start. The message is its last line on standard error, if it wrote any."""


class WorkerTracebackError(Exception):
    """This is set as the cause of an exception from a worker process, because pickling drops tracebacks."""


class Channel:
    """One end of the connection to a worker process. Requests go one way and answers the other, both pickled."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def ask(self, timeout: float | None, function: Callable[..., Iterator[object]], *arguments: object) -> None:
        """Starts `function` in the worker process. Each thing that it yields becomes an answer.

        The worker process ends itself soon after `timeout`. This raises OSError if it is gone already.
        """
        self._send((timeout, function, arguments))

    def is_ready(self, seconds: float | None) -> bool:
        """Waits for at most `seconds`, and says whether an answer or the end of the channel has come."""
        watch = select.poll()
        watch.register(self._incoming, select.POLLIN)
        return bool(watch.poll(None if seconds is None else 1000 * max(seconds, 0)))

    def answer(self) -> Any:
        """Waits for the next message. This raises WorkerDiedError if the other end is gone."""
        return pickle.loads(self._read(int.from_bytes(self._read(HEADER), "big")))

    def call(self, function: Callable[..., T], *arguments: object, timeout: float | None = None) -> T:
        """Calls `function` in the worker process, and returns its result or raises its exception."""
        with suppress(ConnectionError):  # waiting for the answer will find that it is gone
            self.ask(None, _outcome, pickle.dumps((function, arguments)))
        if not self.is_ready(timeout):
            raise TimeoutError(f"a worker process gave no answer in {timeout:g} s")
        pickled, traceback = self.answer()
        if traceback:
            raise pickle.loads(pickled) from WorkerTracebackError(traceback)
        result: T = pickle.loads(pickled)
        return result

    def serve(self) -> NoReturn:
        """Answers requests in the worker process, until the end of the channel raises an exception."""
        while True:
            timeout, function, arguments = self.answer()
            signal.alarm(0 if timeout is None else int(timeout) + SURVIVES_US_BY)
            for message in function(*arguments):
                self._send(message)
            signal.alarm(0)

    def _send(self, message: object) -> None:
        body = pickle.dumps(message)
        rest = memoryview(len(body).to_bytes(HEADER, "big") + body)
        while rest:
            rest = rest[os.write(self._outgoing, rest) :]

    def _read(self, size: int) -> bytearray:
        data = bytearray()
        with suppress(ConnectionResetError):  # a socket that was closed with a request unread
            while len(data) < size and (chunk := os.read(self._incoming, size - len(data))):
                data += chunk
        if len(data) < size:
            raise WorkerDiedError("a worker process ended before it answered")
        return data


class Worker(Channel):
    """A forked worker process, which can be abandoned if the kernel never lets it return."""

    def __init__(self, new_environment: Mapping[str, str] | None = None) -> None:
        """The worker process calls `warm_up` while it waits for the first request.

        With a `new_environment`, it first becomes a new interpreter, whose loader has seen no other.
        At the user's process limit this raises BlockingIOError.
        """
        (their_incoming, outgoing), (incoming, their_outgoing) = os.pipe(), os.pipe()
        super().__init__(incoming, outgoing)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, the kernel would reap it and reuse its PID
        try:
            self.pid = os.fork()
        except OSError:
            for descriptor in (their_incoming, outgoing, incoming, their_outgoing):
                os.close(descriptor)
            raise
        if not self.pid:
            _serve_in_fork(their_incoming, their_outgoing, new_environment)
        os.close(their_incoming)
        os.close(their_outgoing)
        self._is_open = True

    def wait(self, seconds: float) -> int | None:
        """Gives its exit status as `subprocess` does, or None if it has not ended within so many seconds."""
        deadline = time.monotonic() + seconds
        while not (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            if time.monotonic() > deadline:
                return None
            time.sleep(REAP_PAUSE)
        self.pid = 0
        return os.waitstatus_to_exitcode(ended[1])

    def kill(self) -> None:
        """Kills the worker process, and does not wait. `close` must still follow."""
        if self._is_open:
            self._is_open = False
            os.close(self._outgoing)
            os.close(self._incoming)
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)  # we have not reaped it, so its PID is still its own

    def close(self) -> None:
        """Kills the worker process, and waits only briefly, because it may be stuck in the driver."""
        self.kill()
        if self.pid:
            self.wait(REAP_TIMEOUT)  # a container's PID 1 might never reap it
            self.pid = 0


class PythonWorker(Channel):
    """A worker process that is a new interpreter. It gets SIGINT when we close the channel, or die.

    It has a session of its own, so it hears no Ctrl-C, and it holds none of our standard streams.
    """

    def __init__(self, through: Sequence[str] = (), env: Mapping[str, str] | None = None) -> None:
        """`through` is a command that starts the interpreter for us, such as sudo. Call `await_start` next."""
        import socket
        import subprocess

        from ci_gpu.util.programs import own_command

        # Under sudo, the bytecode that it wrote would be root's.
        flags = ["-B"] if through or sys.dont_write_bytecode else []
        command = [*through, *own_command(__name__, serve_in_new_python.__name__, *flags)]
        # Unlike a pipe, a socket can be shut down even if a fork of ours holds a copy.
        self._socket, theirs = socket.socketpair()
        super().__init__(self._socket.fileno(), self._socket.fileno())
        with theirs:
            for end in (self._socket, theirs):
                end.setblocking(True)  # whatever socket.setdefaulttimeout() says
            stream = theirs.fileno()
            self.process = subprocess.Popen(
                command, stdin=stream, stdout=stream, stderr=subprocess.PIPE, env=env, start_new_session=True
            )

    def await_start(self, timeout: float | None = None) -> None:
        """Waits for the greeting of the worker process, and raises WorkerStartError if none comes."""
        if self.is_ready(timeout) and self._socket.recv(len(GREETING)) == GREETING:
            return
        assert self.process.stderr
        os.set_blocking(self.process.stderr.fileno(), False)
        lines = (self.process.stderr.read() or b"").decode(errors="replace").strip().splitlines()
        raise WorkerStartError(lines[-1] if lines else "")

    def close(self) -> None:
        """Tells the worker process to stop, and does not wait for it."""
        import socket

        assert self.process.stderr
        with self.process.stderr, self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


def call_in_new_python(function: Callable[..., T], *arguments: object, env: Mapping[str, str]) -> T:
    """Calls a picklable function in the main thread of a new interpreter, whose whole environment is `env`.

    This returns the function's result or raises its exception, and raises RuntimeError if the worker process dies.
    It works from any thread, prints nothing, and touches no signal handler. If the caller is interrupted, the worker
    process gets SIGINT, and is waited for. There is no timeout.
    """
    worker = PythonWorker(env=env)
    try:
        try:
            worker.await_start()
            return worker.call(function, *arguments)
        finally:
            worker.close()
            status = worker.process.wait()
    except (WorkerStartError, WorkerDiedError) as error:
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        why = f": {error}" if isinstance(error, WorkerStartError) and str(error) else ""
        raise RuntimeError(f"gpu-hygiene's worker process {how} before it answered{why}") from None


def _outcome(request: bytes) -> Iterator[tuple[bytes, str]]:
    """Yields the pickled result of a call, or else its pickled exception and the traceback.

    The pickling is done here, so that a failure of it reaches the caller too.
    """
    try:
        function, arguments = pickle.loads(request)
        outcome = pickle.dumps(function(*arguments)), ""
    except Exception as error:
        import traceback

        try:
            pickle.loads(pickled := pickle.dumps(error))
        except Exception:
            pickled = pickle.dumps(RuntimeError(repr(error)))
        outcome = pickled, traceback.format_exc()
    yield outcome


def _serve_in_fork(incoming: int, outgoing: int, new_environment: Mapping[str, str] | None) -> NoReturn:
    """This is the whole life of a `Worker`."""
    try:
        # Holding a step's pipes would keep the step open for as long as we are stuck.
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {incoming, outgoing}:
            os.closerange(descriptor, descriptor + 1)
        while min(incoming, outgoing) < 3:  # we were started with a standard stream closed
            incoming, outgoing = os.dup(incoming), os.dup(outgoing)
        _detach()
        if new_environment is not None:
            from ci_gpu.util.programs import own_command

            os.dup2(incoming, 0)
            os.dup2(outgoing, 1)
            os.execve(sys.executable, own_command(__name__, serve_after_exec.__name__, "-B"), new_environment)
        Channel(incoming, outgoing).serve()
    finally:
        os._exit(0)


def serve_after_exec() -> NoReturn:
    _serve_in_fork(os.dup(0), os.dup(1), None)


def serve_in_new_python() -> NoReturn:
    """This is the whole life of a `PythonWorker`, whose channel arrives as its standard input and output."""
    try:
        incoming, outgoing = os.dup(0), os.dup(1)
        _detach()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # an exception lets the function clean up
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # the caller's thread may have blocked some
        cancelling.interrupt_at_hang_up(incoming)
        os.write(outgoing, GREETING)
        Channel(incoming, outgoing).serve()
    finally:
        os._exit(0)  # even with threads stuck in /proc


def _detach() -> None:
    """Drops the standard streams and the signal handlers that this worker process inherited."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(null, descriptor)
    for number in (*cancelling.SIGNALS, signal.SIGALRM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
