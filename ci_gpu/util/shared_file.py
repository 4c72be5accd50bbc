"""Updates a file that several users' processes may update at the same moment."""

from __future__ import annotations

import fcntl
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

from ci_gpu.util.files import replace_file

LOCK_TIMEOUT = 3.0  # seconds
MOST_BYTES = 1 << 20


def update(path: str, change: Callable[[bytes], bytes]) -> None:
    """Replaces the file's content with what `change` makes of it. A file that is not there counts as empty."""
    folder = os.open(os.path.dirname(path), os.O_RDONLY | os.O_DIRECTORY)
    try:
        _lock(folder)
        content = change(_read(path))
        try:
            replace_file(path, content)
        except PermissionError:
            if not os.path.exists(path):
                raise
            _write_in_place(path, content)
        else:
            _share(path, os.fstat(folder))
    finally:
        os.close(folder)


def _lock(folder: int) -> None:
    """Locks the folder, which needs no file that all may write. We go on without a lock that is kept or refused."""
    deadline = time.monotonic() + LOCK_TIMEOUT
    with suppress(OSError):
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.005)
    return None


def _open(path: str, flags: int) -> int:
    """Another user may have put a link or a FIFO in the file's place."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", opener=_open) as file:
        return file.read(MOST_BYTES) or b""
    return b""


def _share(path: str, folder: os.stat_result) -> None:
    """In a sticky folder only its owner may replace a file, so it is opened to those who may write to the folder."""
    if folder.st_mode & stat.S_ISVTX:
        with suppress(OSError), open(path, "rb", opener=_open) as file:
            if not folder.st_mode & stat.S_IWOTH:
                os.fchown(file.fileno(), -1, folder.st_gid)
            os.fchmod(file.fileno(), stat.S_IMODE(os.fstat(file.fileno()).st_mode) | folder.st_mode & 0o022)


def _write_in_place(path: str, content: bytes) -> None:
    with open(path, "r+b", opener=_open) as file:
        if os.fstat(file.fileno()).st_nlink != 1:
            raise PermissionError("it is a link to another file")
        file.write(content)
        file.truncate()
