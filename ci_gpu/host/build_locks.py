"""Finds the lock files of PyTorch's extension builds.

A build creates an empty file named `lock` in its build folder, keeps it open, and deletes it when it is done. Any other
build of that extension waits for as long as the file exists.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ci_gpu.host import proc
from ci_gpu.model.process import Process
from ci_gpu.util.deadline import gather
from ci_gpu.util.files import read_or_empty
from ci_gpu.util.tuples import NamedTuple

TIMEOUT = 0.5  # seconds, for a dead network mount; the leftovers are waiting to be ended
ROOT_VARIABLE = "TORCH_EXTENSIONS_DIR"


class Lock(NamedTuple):
    """A lock file that a process has open."""

    path: str
    identity: tuple[int, int, int]  # tells it from a later build's lock


def held_by(processes: Sequence[Process]) -> dict[int, list[Lock]]:
    """Gives the locks that each process has open, by its PID."""
    by_pid = {process.pid: process for process in processes if not process.blocked}
    return gather(lambda pid: _locks(proc.folder_of(by_pid[pid])), by_pid, TIMEOUT, proc.is_wedged)


def on_host(lock: Lock, mounts: Mapping[str, str]) -> Lock:
    """Gives a container's lock under the host's path. `mounts` has the host's paths by the paths inside."""
    inside = max((each for each in mounts if lock.path.startswith(f"{each}/")), key=len, default="")
    return lock._replace(path=mounts.get(inside, "") + lock.path.removeprefix(inside))


def remaining(locks: Sequence[Lock]) -> list[Lock]:
    """Gives those that are still there."""

    def remains(lock: Lock) -> bool:
        with suppress(OSError):
            return _identity(os.lstat(lock.path)) == lock.identity
        return False

    answers = gather(remains, locks, TIMEOUT)
    return [lock for lock in locks if answers.get(lock)]


def _locks(folder: str) -> list[Lock]:
    found = []
    with suppress(OSError):
        for descriptor, path in proc.open_files(folder).items():
            if path.endswith("/lock") and _is_build_folder(os.path.dirname(path), folder):
                facts = os.stat(f"{folder}/fd/{descriptor}")
                found += [Lock(path, _identity(facts))] if stat.S_ISREG(facts.st_mode) and not facts.st_size else []
    return found


def _is_build_folder(path: str, folder: str) -> bool:
    """A program may choose any build folder. PyTorch writes build.ninja there, but only once it has the lock."""
    if "/torch_extensions/" in path or os.path.exists(f"{folder}/root{path}/build.ninja"):
        return True
    variables = (entry.partition("=") for entry in read_or_empty(f"{folder}/environ").split("\0"))
    if not (root := next((value for name, _, value in variables if name == ROOT_VARIABLE), "")):
        return False
    start = "root" if os.path.isabs(root) else "cwd"
    with suppress(OSError):
        return os.path.samefile(f"{folder}/{start}/{root}", f"{folder}/root{os.path.dirname(path)}")
    return False


def _identity(facts: os.stat_result) -> tuple[int, int, int]:
    return facts.st_dev, facts.st_ino, facts.st_mtime_ns
