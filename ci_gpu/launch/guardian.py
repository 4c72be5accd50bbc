"""The guardian is the parent of the supervised programs. It outlives a killed launcher, and adopts their orphans."""

from __future__ import annotations

import ctypes
import errno
import json
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Protocol

import psutil

from ci_gpu.host import clock, proc, signals
from ci_gpu.model.process import TICKS, Process, Visibility
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.util.tuples import NamedTuple

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_PTRACER = 1, 36, 0x59616D61
KILL_WAIT = 5.0
JUST_BORN = TICKS // 10
_prctl = ctypes.CDLL(None).prctl


class Program(NamedTuple):
    """This describes a program to start. `streams` are its standard streams, of which None inherits ours."""

    argv: Sequence[str]
    env: Mapping[str, str]
    streams: tuple[int, int | None, int | None] = (subprocess.DEVNULL, None, None)


class Witness(Protocol):
    """A witness looks at the programs before they are stopped."""

    pid: int  # of the process that may read their memory, as may its descendants

    def before_stop(self, is_hurried: Callable[[], bool]) -> None:
        """It raises nothing, and returns within seconds, or as soon as SIGKILL has been asked for."""


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant that is orphaned, in place of PID 1."""
    _prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)


def descendants(ancestor: int = 0) -> list[Process]:
    """Gives our descendants, or those of `ancestor`, parents first and zombies included.

    psutil finds them. Each is then read with its exact start time and its place in the tree is confirmed, because
    psutil's own signals use no pidfd, and so could hit a PID that has just been reused.
    """
    ancestor = ancestor or os.getpid()
    try:
        pids = [ancestor, *(each.pid for each in psutil.Process(ancestor).children(recursive=True))]
    except (psutil.Error, OSError):  # it gives up where part of /proc is closed, as under hidepid=1 or subset=pid
        pids = psutil.pids()
    table = ProcessTable(filter(None, map(proc.basics, pids)), ancestor, 0, Visibility())
    return table.tree([table.me])[1:]


def kill_descendants(reap: Callable[[], object], born_after: int = 0) -> list[int]:
    """Kills our descendants until none is left, and gives the PIDs of any that no signal of ours can end.

    A process that forks and exits faster than we can scan still leaves a zombie, through which we reach its group.
    """
    deadline = time.monotonic() + KILL_WAIT
    while left := [process for process in descendants() if process.started >= born_after]:
        for process in left:
            with suppress(OSError):
                if (group := os.getpgid(process.pid)) != os.getpgrp():
                    os.killpg(group, signal.SIGKILL)
        refused = [process for process in left if not signals.send(process, signal.SIGKILL)]
        for process in (process for process in left if process not in refused):
            signals.wait(process, deadline)
        reap()
        if time.monotonic() > deadline or (refused and all(each in refused or each.state == "Z" for each in left)):
            return [process.pid for process in left if signals.current(process)]
    return []


class Guardian:
    """The guardian starts the programs, and reports to the launcher in JSON lines on the socket `line`.

    One byte from the launcher asks for a stop. A second byte, or the socket's end, asks for SIGKILL.
    """

    def __init__(self, line: int, grace: float, fail_fast: bool, witness: Witness | None) -> None:
        self._line, self._grace, self._fail_fast, self._witness = line, grace, fail_fast, witness
        self._running: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}
        self._warned: set[tuple[int, int]] = set()
        self._deadline: float | None = None
        self._requests = 0

    def run(self, programs: Sequence[Program]) -> None:
        """Starts the programs, and returns once they and all their descendants have ended."""
        os.setsid()  # so that a signal to the launcher's group, even SIGKILL, leaves us to clean up
        adopt_orphans()
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        try:
            for place, program in enumerate(programs):
                self._start(place, program)
            self._watch(woken)
        finally:
            survivors = kill_descendants(self._reap) if self._reap() else []
            self._tell(survivors=survivors)

    def _start(self, place: int, program: Program) -> None:
        """Starts one program, unless a stop has begun. A failure gets the exit status that a shell would give."""
        try:
            if self._deadline is None:
                child = _spawn(program.argv, program, self._witness.pid if self._witness else 0)
                self._running[child.pid] = place, child
        except OSError as error:
            self._tell(place=place, status=127 if error.errno == errno.ENOENT else 126, error=error.strerror)
            if self._fail_fast:
                self._stop()
        for stream in program.streams:
            if stream is not None and stream >= 0:
                os.close(stream)

    def _watch(self, woken: int) -> None:
        """Waits until no descendant is left, the grace period is over, or the launcher asks for SIGKILL."""
        events = select.poll()
        for descriptor in (woken, self._line):
            events.register(descriptor, select.POLLIN)
        while self._reap():
            if not self._running:
                self._stop()
            if self._deadline is not None:
                if (left := self._deadline - time.monotonic()) <= 0:
                    return
                self._warn(descendants(), only_orphans=True)
            # A grandchild's death orphans its children without a signal to us.
            for descriptor, _ in events.poll(None if self._deadline is None else 1000 * min(left, 0.1)):
                heard = _read(descriptor)
                if descriptor == self._line:
                    self._requests += len(heard) or 2
                if descriptor == self._line or set(heard) - {signal.SIGCHLD}:
                    self._stop()
            if self._requests > 1:
                return

    def _reap(self) -> bool:
        """Reaps and reports what has exited. Gives False once we have no children, and so no descendants."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if pid in self._running:
                place, child = self._running.pop(pid)
                code = child.returncode = os.waitstatus_to_exitcode(status)
                stopped, when = self._deadline is not None, time.monotonic()
                if code and self._fail_fast:
                    self._stop()
                self._tell(place=place, status=code if code >= 0 else 128 - code, stopped=stopped, when=when)

    def _stop(self) -> None:
        """Begins the grace period, and sends SIGTERM to every descendant. A second call does nothing."""
        if self._deadline is not None:
            return
        if self._witness and self._running and not self._is_hurried():
            self._witness.before_stop(self._is_hurried)
        self._deadline = time.monotonic() + self._grace
        # Their groups first, which takes no search. Each leader is our unreaped child, so its number is safe.
        groups, lately = set(self._running), clock.now() - JUST_BORN
        for group in groups:
            with suppress(OSError):
                os.killpg(group, signal.SIGTERM)
                os.killpg(group, signal.SIGCONT)
        everyone = descendants()
        # One that was only just born may have missed that, so it gets another if it is orphaned.
        self._warned.update(p.key for p in everyone if p.pid in groups or (p.group in groups and p.started < lately))
        self._warn([process for process in everyone if process.group not in groups], only_orphans=False)

    def _is_hurried(self) -> bool:
        """Says whether the launcher has asked for SIGKILL. Its request is left for `_watch` to read."""
        line = socket.socket(fileno=self._line)
        try:
            return self._requests + (len(line.recv(2, socket.MSG_PEEK | socket.MSG_DONTWAIT)) or 2) > 1
        except BlockingIOError:
            return self._requests > 1
        except OSError:  # the launcher is gone
            return True
        finally:
            line.detach()

    def _warn(self, processes: list[Process], only_orphans: bool) -> None:
        """Sends SIGTERM to each process once, or repeatedly to one that has only just started.

        `only_orphans` spares what a program starts in order to shut down, for as long as that program lives.
        """
        lately = clock.now() - JUST_BORN
        for process in processes:
            if process.key not in self._warned and (process.ppid == os.getpid() or not only_orphans):
                if process.started < lately:  # before its exec, its parent's handler would swallow the signal
                    self._warned.add(process.key)
                signals.send(process, signal.SIGTERM)

    def _tell(self, **event: object) -> None:
        with suppress(OSError):  # the launcher is gone
            os.write(self._line, json.dumps({"when": time.monotonic(), **event}).encode() + b"\n")


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, 4096)
    except OSError:
        return b""


def _spawn(argv: Sequence[str], program: Program, tracer: int) -> subprocess.Popen[bytes]:
    """Starts a program in a process group of its own. The kernel kills it if the guardian dies."""

    def prepare() -> None:
        os.setpgid(0, 0)
        _prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
        if tracer:  # Under Yama, as on Ubuntu, only its ancestors could otherwise read its memory.
            _prctl(PR_SET_PTRACER, ctypes.c_ulong(tracer), 0, 0, 0)

    stdin, stdout, stderr = program.streams
    try:
        # Descriptors that we were given, such as a make jobserver's, are passed on. Our own are close-on-exec.
        return subprocess.Popen(
            argv, stdin=stdin, stdout=stdout, stderr=stderr, env=program.env, preexec_fn=prepare, close_fds=False
        )
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        return _spawn(["/bin/sh", "-c", 'exec "$@"', "sh", *argv], program, tracer)  # a script with no #! line
