"""Reads one process from /proc. psutil shows no device files, no thread's view and no exact start time."""

from __future__ import annotations

import errno
import os
import pwd
import re
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from ci_gpu.host.graphics import clients
from ci_gpu.model.process import Process
from ci_gpu.util.files import list_or_empty, read_bytes, read_or_empty

GONE = (FileNotFoundError, ProcessLookupError)
PF_EXITING, PF_KTHREAD = 0x4, 0x200000
KILL_BIT, TERM_BIT = 1 << signal.SIGKILL - 1, 1 << signal.SIGTERM - 1
WEDGED_AFTER = 0.25  # seconds in state D; a wait for a disk is shorter

_DEVICE = r"(/dev/(?:nvidia(?:\d+|ctl|-uvm)|nvmap|kfd|dxg|dri/(?:renderD|card)\d+))(?: \(deleted\))?$"
_DEVICE_STARTS = ("/dev/nvidia", "/dev/nvmap", "/dev/kfd", "/dev/dri/", "/dev/dxg")


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def basics(pid: int) -> Process | None:
    """Reads a process's `stat` file. Gives None for a kernel thread, or for a process that is gone or hidden."""
    try:
        process, threads = _stat(f"/proc/{pid}", pid)
    except (*GONE, PermissionError):
        return None
    if process and process.state == "Z" and threads > 1:
        # Only the main thread has exited. The others have the descriptors, and one of them may be stuck.
        found = []
        for task in list_or_empty(f"/proc/{pid}/task"):
            with suppress(*GONE):
                if (thread := _stat(f"/proc/{pid}/task/{task}", pid)[0]) and thread.state not in "ZX":
                    living = process._replace(state=thread.state, dying=thread.dying, task=int(task))
                    found.append(living._replace(wait_channel=thread.wait_channel))
        return max(found, key=lambda each: (not each.dying, each.state == "D"), default=process)
    return process


def _stat(folder: str, pid: int) -> tuple[Process | None, int]:
    """Parses the `stat` file in `folder`, and gives the process and its number of threads."""
    head, _, tail = read_bytes(f"{folder}/stat").rpartition(b") ")  # the name may hold anything
    field = tail.split(None, 32)
    if len(field) < 32 or int(field[6]) & PF_KTHREAD:
        return None, 0
    process = Process(
        pid,
        int(field[1]),
        int(field[19]),
        os.fsdecode(head.partition(b" (")[2]),
        state=field[0].decode(),
        group=int(field[2]),
        session=int(field[3]),
        terminal=int(field[4]),
        cpu=int(field[11]) + int(field[12]),
        dying=bool(int(field[6]) & PF_EXITING or int(field[28]) & KILL_BIT),
        ignores_term=bool(int(field[30]) & TERM_BIT),
        wait_channel=wait_channel(folder) if field[0] == b"D" else "",
    )
    return process, int(field[17])


def wait_channel(folder: str) -> str:
    """Gives the kernel function that a thread sleeps in. The kernel says 0 if it runs, or is another user's."""
    name = read_or_empty(f"{folder}/wchan")
    return "" if name == "0" else name


def folder_of(process: Process) -> str:
    """Gives the folder in /proc that describes a process. If its main thread has exited, that is another thread's."""
    return f"/proc/{process.pid}/task/{process.task}" if process.task else f"/proc/{process.pid}"


def owner_of_thread(thread: int) -> int | None:
    """Gives the PID of the process that has this thread id, or None if none is visible."""
    try:
        return int(_status(f"/proc/{thread}")["Tgid"])
    except (*GONE, PermissionError):
        return None


def is_wedged(pid: int) -> bool:
    """Says whether a thread of the process stays in state D. It may hold the lock that a reader of `maps` waits for."""
    threads, deadline = list_or_empty(f"/proc/{pid}/task"), time.monotonic() + WEDGED_AFTER
    while threads := [each for each in threads if "\nState:\tD" in read_or_empty(f"/proc/{pid}/task/{each}/status")]:
        if time.monotonic() > deadline:
            return True
        time.sleep(0.005)
    return False


def _status(folder: str) -> dict[str, str]:
    return dict(re.findall(r"\n(Tgid|Uid|NSpid|SigCgt):\s*(.*)", os.fsdecode(read_bytes(f"{folder}/status"))))


def _guarded(process: Process, *steps: Callable[[Process, str], Process]) -> Process | None:
    """Applies each step to the process. This is the one place where errors become "gone", "denied" or "blocked"."""
    for step in steps:
        try:
            process = step(process, folder_of(process))
        except PermissionError:
            process = process._replace(denied=not process.dying)  # an exiting process's files become root's
            with suppress(OSError):
                process = process._replace(owner=os.stat(f"/proc/{process.pid}").st_uid)
        except GONE:
            if not (now := basics(process.pid)) or now.key != process.key:
                return None
            process = process._replace(state=now.state, dying=now.dying, blocked=not now.dying)
        except OSError:  # one odd process must not keep us from the others
            process = process._replace(blocked=True)
    return process


def with_parent(process: Process) -> Process | None:
    """Gives the process with the parent that it has now, or None if it is gone."""
    now = basics(process.pid)
    return process._replace(ppid=now.ppid) if now and now.key == process.key else None


def with_devices(process: Process) -> Process | None:
    """Adds the command line, and the GPU files that are open or mapped. This may block."""
    return _guarded(process, _devices, _argv)  # in this order, a program's GPU is never put down to its predecessor


def with_thread_devices(process: Process) -> Process | None:
    """Adds the GPU files of threads that keep a descriptor table of their own."""

    def step(process: Process, _: str) -> Process:
        found = set(process.devices)
        for task in os.listdir(f"/proc/{process.pid}/task"):
            with suppress(*GONE):
                found |= _open_devices(f"/proc/{process.pid}/task/{task}")
        return process._replace(devices=frozenset(found))

    return _guarded(process, step)


def with_origins(process: Process, is_needed: Callable[[str], bool]) -> Process | None:
    """Adds what tells where it came from, keeping only the variables that are needed. This may block."""
    # The command line again, since it may have become a program that --protect names.
    return _guarded(process, _argv, _identity, lambda process, folder: _environment(process, folder, is_needed))


def _argv(process: Process, folder: str) -> Process:
    line = os.fsdecode(read_bytes(f"{folder}/cmdline")).rstrip("\0")
    return process._replace(argv=tuple(line.split("\0"))) if line else process


def _devices(process: Process, folder: str) -> Process:
    """Adds the GPU files that are open or mapped, and the mapped files of /dev/shm."""
    opened, maps = _open_devices(folder), read_bytes(f"{folder}/maps")
    if not opened and b" /dev/" not in maps:
        return process
    mapped = frozenset(re.findall("(?m) " + _DEVICE, os.fsdecode(maps)))
    # By inode, since a semaphore is mapped under a temporary name.
    shared = re.findall(rb" (\w+):(\w+) (\d+) +/dev/shm/", maps) if b" /dev/shm/" in maps else ()
    segments = frozenset((os.makedev(int(major, 16), int(minor, 16)), int(inode)) for major, minor, inode in shared)
    # KFD has the figures of a process that computes, whose `fdinfo` can block behind a hung GPU.
    draws = "/dev/kfd" not in opened and any(file.startswith("/dev/dri/") for file in opened)
    graphics = clients(folder, _links(folder, ("/dev/dri/",))) if draws else frozenset()
    return process._replace(devices=mapped | opened, mapped=mapped, graphics=graphics, segments=segments)


def _open_devices(folder: str) -> set[str]:
    return {match[1] for target in descriptors(folder, _DEVICE_STARTS) if (match := re.match(_DEVICE, target))}


def open_files(folder: str) -> dict[str, str]:
    """Gives the paths of the open files, by descriptor."""
    return _links(folder, ("/",))


def descriptors(folder: str, starts: tuple[str, ...]) -> set[str]:
    """Gives the open files whose names begin with one of `starts`."""
    return set(_links(folder, starts).values())


def _links(folder: str, starts: tuple[str, ...]) -> dict[str, str]:
    """Gives such files by descriptor. Only the links' text is read, because a stat through a descriptor can block."""
    found = {}
    table = os.open(f"{folder}/fd", os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in os.listdir(table):
            if (target := _link(name, table)).startswith(starts):
                found[name] = target
    finally:
        os.close(table)
    return found


def _link(name: str, folder: int | None = None) -> str:
    """Reads a link. Gives an empty string if it has just been closed, or if its target is too long for the kernel."""
    try:
        return os.readlink(name, dir_fd=folder)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENAMETOOLONG):
            return ""
        raise


def _identity(process: Process, folder: str) -> Process:
    """Adds the name, the user and the cgroup, and whether the process is the first of its PID namespace."""
    status = _status(folder)
    uid = int(status["Uid"].split()[0])
    is_init = status.get("NSpid", "").split()[-1:] == ["1"]
    return process._replace(
        name=os.fsdecode(read_bytes(f"/proc/{process.pid}/comm")[:-1]),  # it may have become another program
        uid=uid,
        cgroup=_places(read_bytes(f"{folder}/cgroup")),
        is_init=is_init,
        # The kernel drops a signal that a namespace's first process has no handler for.
        ignores_term=process.ignores_term or (is_init and not int(status["SigCgt"], 16) & TERM_BIT),
    )


def cgroup_of(pid: int) -> str | None:
    with suppress(OSError):
        return _places(read_bytes(f"/proc/{pid}/cgroup"))
    return None


@lru_cache(256)
def _places(cgroups: bytes) -> str:
    return "\n".join(sorted({line.split(":", 2)[-1] for line in os.fsdecode(cgroups).split("\n")} - {"/", ""}))


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _environment(process: Process, folder: str, is_needed: Callable[[str], bool]) -> Process:
    """Adds the variables that are needed, or notes that the environment is overwritten or empty."""
    block = os.fsdecode(read_bytes(f"{folder}/environ"))
    pairs = [entry.partition("=") for entry in block.split("\0") if "=" in entry]
    process = process._replace(env={name: value for name, _, value in pairs if is_needed(name)})
    if process.dying or (pairs and not block.endswith("\0\0")):  # setproctitle pads with NULs
        return process
    if not block and not read_bytes(f"{folder}/cmdline"):  # caught in an exec or its exit: we know nothing
        return process._replace(blocked=True)
    return process._replace(overwritten=bool(block), folder=_link(f"{folder}/cwd"))
