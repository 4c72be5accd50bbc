"""A real process on the node, driven from the test. Its other half is puppet.c."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import shlex
import signal
import socket
import struct
import threading
import time
from pathlib import Path

from .step import Step

PATIENCE = 20  # seconds for things that take milliseconds, on a loaded machine
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC, MS_PRIVATE = 1, 32, 1 << 12, 1 << 14, 1 << 18
NEW_MOUNT, NEW_CGROUP, NEW_UTS, NEW_IPC, NEW_PID, NEW_NET = (1 << bit for bit in (17, 25, 26, 27, 29, 30))
PIDFD_SEND_SIGNAL, PIDFD_OPEN = 424, 434
LIBC = ctypes.CDLL(None, use_errno=True)


def system_call(*arguments) -> int:
    """Pythons that are built for old kernels, as conda's are, have no pidfd functions."""
    if (result := LIBC.syscall(*arguments)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def until(condition, what: str, limit: float = PATIENCE) -> None:
    deadline = time.monotonic() + limit
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.002)


def status_field(pid, name: str) -> list[str]:
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").split("\n")
    return next(line for line in lines if line.startswith(f"{name}:")).split()[1:]


def new_line() -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    ours.settimeout(PATIENCE)
    return ours, theirs


class Process:
    """`env` is what its children inherit. Methods that change it return it, so they chain."""

    def __init__(self, node, line: socket.socket, parent: Process | None) -> None:
        self.node, self.line, self.parent = node, line, parent
        self.env: dict[str, str] = dict(parent.env) if parent else {}
        self.uid: int = parent.uid if parent else 0
        self.command = parent.command if parent else "puppet"
        self.children_cwd: str | None = None
        self.busy = threading.Lock()
        # The kernel stamps the greeting with the sender's PID as we see it, through any number of namespaces.
        _, [(_, _, credentials)], _, _ = line.recvmsg(4, socket.CMSG_SPACE(12))
        self.machine_pid = struct.unpack("3i", credentials)[0]
        self.handle = system_call(PIDFD_OPEN, self.machine_pid, 0)
        self.pids = self._node_ids(self.machine_pid)
        self.namespace = os.stat(f"/proc/{self.machine_pid}/ns/pid").st_ino
        node.processes.append(self)

    def __repr__(self) -> str:
        return f"<{self.command!r} pids={self.pids}>"

    @staticmethod
    def _node_ids(machine_id) -> list[int]:
        return [int(pid) for pid in status_field(machine_id, "NSpid")[len(status_field("self", "NSpid")) :]]

    @property
    def pid(self) -> int:
        """As the node's host sees it. `pids[-1]` is as it sees itself."""
        return self.pids[0]

    @property
    def alive(self) -> bool:
        return not self.ends_within(0)

    @property
    def state(self) -> str:
        return status_field(self.machine_pid, "State")[0]

    def ends_within(self, seconds: float) -> bool:
        watch = select.poll()
        watch.register(self.handle, select.POLLIN)
        return bool(watch.poll(seconds * 1000))

    def send(self, *words, fds=()) -> None:
        socket.send_fds(self.line, [b"".join(os.fsencode(str(word)) + b"\0" for word in words)], fds)

    def call(self, *words, fds=()) -> int:
        """Have it carry out one of puppet.c's orders."""
        with self.busy:
            self.send(*words, fds=fds)
            result = int.from_bytes(self.line.recv(4), "little", signed=True)
        if result < 0:
            raise OSError(-result, f"{os.strerror(-result)}: {words[:4]} in {self}")
        return result

    def mount(self, source, target, kind: str = "", flags: int = 0, options: str = "") -> None:
        self.call("mount", source, target, kind, flags, options)

    def bind(self, source, target) -> None:
        self.mount(source, target, flags=MS_BIND | MS_REC)

    def write(self, path: str, text) -> None:
        fd = self.call("open", path, os.O_WRONLY)
        self.call("write", fd, text)
        self.call("close", fd)

    # Children

    def fork(self, *, env=None, uid=None, cwd=None, cgroup=None, session=False, terminal=False) -> Process:
        """A copy of this process, which shares its GPU memory. None in `env` removes a variable."""
        ours, theirs = new_line()
        with theirs:
            self.call("fork", fds=[theirs.fileno()])
        child = Process(self.node, ours, self)
        child.env = {name: str(value) for name, value in {**self.env, **(env or {})}.items() if value is not None}
        self.node.memory.share(self, child)
        if cgroup:
            self.node.cgroups.move(child.machine_pid, cgroup)
        if session or terminal:
            child.call("setsid")
        if terminal:
            child.call("terminal")
        if cwd := cwd or self.children_cwd:
            child.call("chdir", cwd)
        return child if uid is None else child.become(uid)

    def become(self, uid: int) -> Process:
        if uid != self.uid:
            self.call("user", uid)
            self.uid = uid
        return self

    def exec(self, program, argv: list[str], *, puppet: bool = True) -> Process:
        self.node.memory.drop(self)
        self.command = " ".join(argv)
        self.call("exec", int(puppet), program, len(argv), *argv, "", *(f"{k}={v}" for k, v in self.env.items()))
        return self

    def start(self, command: str | list[str], **how) -> Process:
        """A child that shows `command` in ps and does what it is told. `how` is as for `fork`."""
        argv = shlex.split(command) if isinstance(command, str) else command
        return self.fork(**how).exec(self.node.program(argv[0]), argv)

    def begin(self, script: str, **how) -> Step:
        """Start a real shell script as a child, and return at once."""
        return Step(self, script, **how)

    def step(self, script: str, *, limit: float = 60, **how) -> Step:
        """Run a real shell script as a child. It fails the test by taking longer than `limit`."""
        return self.begin(script, **how).wait(limit)

    def tool(self, arguments: str, **how) -> Step:
        return self.step(f"exec gpu-hygiene {arguments}", **how)

    def supervise(self, start_worker) -> list[Process]:
        """Call `start_worker(self)` now and whenever its worker dies. Returns the growing list of workers."""
        workers = [start_worker(self)]

        def restart() -> None:
            if self.alive and not workers[-1].alive:
                with contextlib.suppress(OSError, ValueError):  # either of them was killed half way
                    workers.append(start_worker(self))

        self.node.reflexes.append(restart)
        return workers

    # What it holds

    def open(self, *paths: str) -> Process:
        for path in paths:
            self.call("open", path, os.O_RDONLY)
        return self

    def map(self, *paths: str) -> Process:
        """Map files, and keep no descriptor."""
        for path in paths:
            fd = self.call("open", path, os.O_RDONLY)
            self.call("mmap", fd)
            self.call("close", fd)
        return self

    def use(self, gpu, mib: int = 30_000, **how) -> Process:
        """Get a context on `gpu`. `how` is as for `memory.Allocation`."""
        self.open(*gpu.device_files).map(*gpu.device_files)
        self.node.memory.allocate(gpu, mib, self, **how)
        return self

    def watch(self, gpu) -> Process:
        """Hold what a monitor holds: device files, but no context."""
        return self.open(*gpu.monitor_files)

    def thread(self) -> list[int]:
        """Start a thread, and return its ids as `pids` has the process's."""
        tasks = f"/proc/{self.machine_pid}/task"
        before = set(os.listdir(tasks))
        self.call("thread")
        return self._node_ids((set(os.listdir(tasks)) - before).pop())

    # How it behaves

    def wipe_environment(self) -> Process:
        """What setproctitle does to /proc/PID/environ."""
        self.call("wipe")
        return self

    def ignore_term(self) -> Process:
        self.call("ignore", int(signal.SIGTERM))
        return self

    def catch_term(self) -> Process:
        """Handle SIGTERM and carry on; `terms` counts them."""
        self.call("catch-term")
        return self

    @property
    def terms(self) -> int:
        return self.call("terms")

    def never_reap(self) -> Process:
        self.call("default", int(signal.SIGCHLD))
        return self

    def end_main_thread(self) -> Process:
        """Live on in another thread, looking like a zombie."""
        self.call("behead")
        until(lambda: self.state == "Z", "the main thread to exit")
        return self

    def wedge(self) -> Process:
        """Enter state D for good, with its descriptors still to be seen."""
        self.send("open", self.node.jam(), os.O_RDONLY)
        until(lambda: self.state == "D", "state D")
        return self

    def wedge_on_exit(self) -> Process:
        """Enter state D when it is killed, after its descriptors have gone."""
        self.node.jam(opened_by=self)
        return self

    def signal(self, number: int) -> None:
        system_call(PIDFD_SEND_SIGNAL, self.handle, number, None, 0)

    def exit(self) -> None:
        """End, and leave the children behind."""
        self.send("exit")
        assert self.ends_within(PATIENCE)
        self.node.memory.settle()
