"""Files that never answer, as /proc does for a wedged process, or that answer with an error, as sysfs can."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import struct
import threading
from collections.abc import Iterator

from .process import Process

LOOKUP, GETATTR, OPEN, READ, STATFS, RELEASE, FLUSH, INIT, OPENDIR = 1, 3, 14, 15, 17, 18, 25, 26, 27
MODE = stat.S_IFREG | 0o444


def why_no_fuse() -> str | None:
    return None if os.access("/dev/fuse", os.W_OK) else "a file that never answers needs /dev/fuse"


@contextlib.contextmanager
def blocking(process: Process, name: str) -> Iterator[None]:
    """A FUSE mount that nobody serves covers the file. Wedging the real lock would stall readers outside the node."""
    with open("/dev/fuse", "rb+", 0) as device:
        _cover(process.node.init, f"/proc/{process.pid}/{name}", device.fileno())
        yield


def failing(node, path: str, error: int) -> str:
    """Every read of the file fails with this errno, until `mend`. Returns the path."""
    device = os.open("/dev/fuse", os.O_RDWR)
    _cover(node.init, path, device)
    threading.Thread(target=_refuse_reads, args=(device, error), daemon=True).start()
    return path


@contextlib.contextmanager
def dead_mount(node, folder: str) -> Iterator[None]:
    """A folder that can be entered, and never says how full it is, like a network mount whose server has gone."""
    device, mode = os.open("/dev/fuse", os.O_RDWR), stat.S_IFDIR | 0o755
    _cover(node.init, folder, device, mode)
    threading.Thread(target=_refuse_reads, args=(device, errno.EIO, mode), daemon=True).start()
    try:
        yield
    finally:
        node.init.step(f"umount --force --lazy {folder}")


def mend(node, paths: list[str]) -> None:
    assert node.init.step(f"umount --lazy {' '.join(paths)}").code == 0


def _cover(init: Process, path: str, device: int, mode: int = MODE) -> None:
    theirs = init.call("take", fds=[device])
    init.mount("covered", path, "fuse", options=f"fd={theirs},rootmode={mode:o},user_id=0,group_id=0,allow_other")
    init.call("close", theirs)  # so that closing ours frees everyone


def _refuse_reads(device: int, error: int, mode: int = MODE) -> None:
    """Serves the file until it is unmounted. The replies are laid out as in linux/fuse.h."""
    replies = {
        INIT: struct.pack("2I12xI", 7, 22, 4096),
        GETATTR: struct.pack("16x2Q44x2I20x", 1, 4096, mode, 1),
        OPEN: struct.pack("8xI4x", 1),  # direct I/O, so that the reader gets our errno
        **dict.fromkeys((FLUSH, RELEASE), b""),
    }
    errors = {READ: error, LOOKUP: errno.ENOENT, OPENDIR: errno.ENOENT}  # a folder has nothing in it
    with open(device, "rb+", 0) as line, contextlib.suppress(OSError):
        while True:
            request, serial = struct.unpack_from("4xIQ", line.read(1 << 17))
            if request == STATFS and stat.S_ISDIR(mode):
                continue
            status = errors.get(request, 0 if request in replies else errno.ENOSYS)
            reply = replies.get(request, b"")
            line.write(struct.pack("IiQ", 16 + len(reply), -status, serial) + reply)
