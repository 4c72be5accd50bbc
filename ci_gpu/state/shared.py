"""The folder that all of a host's users share. It is emptied at each boot.

Anyone may have put anything there. So no link is followed, no existing file is written, and no open or read can block.
"""

from __future__ import annotations

import errno
import fcntl
import json
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

from ci_gpu.util.tuples import NamedTuple

FOLDER = "/run/lock/gpu-hygiene"
TMPFILES = (
    f"As root, put `d {FOLDER} 1777 root root -` in /etc/tmpfiles.d/gpu-hygiene.conf, "
    "delete whatever has that path now, and run `systemd-tmpfiles --create`."
)
# Making the folder anew would cure none of these, and would delete running jobs' claims.
_REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "Make room in /run/lock, but leave the claims of running jobs."),
    errno.EROFS: "Make /run/lock writable. In a systemd unit, add it to ReadWritePaths.",
}
CLAIMS = "claim-"  # how the names of those files begin
MOST_BYTES = 1 << 20
READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class NotSharedError(Exception):
    """The folder cannot be used. The message says why."""

    def __init__(self, cause: str, remedy: str = TMPFILES) -> None:
        super().__init__(cause)
        self.remedy = remedy


class Entry(NamedTuple):
    """A file's JSON, and the user who vouches for it."""

    owner: int
    facts: Mapping[str, Any]


class SharedFolder:
    """Making one raises NotSharedError if the folder cannot be opened. Close it after use."""

    def __init__(self, create: bool) -> None:
        with _explained():
            if create:
                umask = os.umask(0)  # so that there is no moment in which it is ours alone
                try:
                    with suppress(FileExistsError):
                        os.mkdir(FOLDER, 0o1777)
                finally:
                    os.umask(umask)
            self._folder = os.open(FOLDER, READING | os.O_DIRECTORY)

    def close(self) -> None:
        os.close(self._folder)

    def names(self, prefix: str) -> list[str]:
        with _explained():
            return sorted(name for name in os.listdir(self._folder) if name.startswith(prefix))

    def read(self, name: str) -> Entry | None:
        """Gives None for anything but a plain file that holds a JSON object."""
        with suppress(OSError, ValueError, RecursionError), open(self._open(name), "rb") as file:
            facts = json.loads(file.read(MOST_BYTES))
            return Entry(os.fstat(file.fileno()).st_uid, facts) if isinstance(facts, dict) else None
        return None

    def write(self, name: str, facts: Mapping[str, object]) -> None:
        """Replaces a file in one step, with one that every user can read."""
        draft = self._draft(json.dumps(facts).encode())
        with _explained():
            try:
                os.replace(draft, name, src_dir_fd=self._folder, dst_dir_fd=self._folder)
            finally:
                self.delete(draft)

    def delete(self, name: str) -> None:
        with suppress(OSError):  # it may be another user's
            os.unlink(name, dir_fd=self._folder)

    @contextmanager
    def lock(self, name: str, timeout: float, waiting: Callable[[], None]) -> Iterator[bool]:
        """Says whether the lock was got in time. The kernel gives it up for a process that dies."""
        if name not in self.names(name):
            draft = self._draft(b"")
            try:
                with _explained(), suppress(FileExistsError):  # unlike a rename, a link replaces no lock that is held
                    os.link(draft, name, src_dir_fd=self._folder, dst_dir_fd=self._folder)
            finally:
                self.delete(draft)
        with _explained():
            descriptor = self._open(name)
        try:
            yield take_lock(descriptor, timeout, waiting)
        finally:
            os.close(descriptor)

    def _open(self, name: str) -> int:
        descriptor = os.open(name, READING, dir_fd=self._folder)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(0, f"{name} in it is not a plain file")
        return descriptor

    def _draft(self, content: bytes) -> str:
        name = f".{os.urandom(8).hex()}"
        with _explained():
            descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=self._folder)
            try:
                with open(descriptor, "wb") as file:
                    os.fchmod(descriptor, 0o644)
                    file.write(content)
            except OSError:
                self.delete(name)
                raise
        return name


@contextmanager
def moved_to(folder: str) -> Iterator[None]:
    """Keeps the demo's claims away from the host's."""
    global FOLDER
    real, FOLDER = FOLDER, folder
    try:
        yield
    finally:
        FOLDER = real


def has_claims() -> bool:
    with suppress(NotSharedError), closing(SharedFolder(create=False)) as folder:
        return bool(folder.names(CLAIMS))
    return False


def take_lock(descriptor: int, timeout: float, waiting: Callable[[], None] = lambda: None) -> bool:
    """Says whether the lock was got in time."""
    deadline = time.monotonic() + timeout
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        waiting()
        time.sleep(0.005)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, TMPFILES)
        raise NotSharedError(f"{FOLDER} cannot be used ({error.strerror})", remedy) from None
