"""Finds and deletes the scratch files that killed jobs leave in /dev/shm."""

from __future__ import annotations

import fcntl
import math
import os
import re
import signal
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from ci_gpu.host.clock import ticks_at
from ci_gpu.model.process import Segment
from ci_gpu.util.files import birth_time, list_or_empty

FOLDER = "/dev/shm"
# Whole names only: people keep data here too, such as torch_weights.pt.
GENERATED = r"nccl-[A-Za-z0-9]{6}|torch_\d+(_\d+)+|psm_[0-9a-f]{8,}|cuda\.shm(\.[0-9a-f]+)+|sem\.loky-\d+-\w+"


def fullness() -> tuple[int, int]:
    """Gives the bytes in use in /dev/shm, and its size."""
    with suppress(OSError):
        figures = os.statvfs(FOLDER)
        return (figures.f_blocks - figures.f_bavail) * figures.f_frsize, figures.f_blocks * figures.f_frsize
    return 0, 0


def unreferenced() -> list[Segment]:
    """Gives the generated files that provably no process has open or mapped."""
    found = []
    for name in list_or_empty(FOLDER):
        if re.fullmatch(GENERATED, name, re.ASCII):
            with suppress(OSError), _alone_with(name) as (file, facts):
                made = min(
                    facts.st_atime, facts.st_mtime, facts.st_ctime, birth_time(f"/proc/self/fd/{file}") or math.inf
                )
                found.append(Segment(name, (facts.st_dev, facts.st_ino), facts.st_blocks * 512, ticks_at(made)))
    return found


def delete(segments: Collection[Segment]) -> list[Segment]:
    """Deletes each segment that is still the same file and still unused, and gives those that it deleted."""
    gone = []
    for segment in segments:
        with suppress(OSError), _alone_with(segment.name) as (_, facts):
            if (facts.st_dev, facts.st_ino) == segment.file:
                os.unlink(f"{FOLDER}/{segment.name}")
                gone.append(segment)
    return gone


@contextmanager
def _alone_with(name: str) -> Iterator[tuple[int, os.stat_result]]:
    """Opens a file of /dev/shm, and raises OSError unless it is a plain file that nobody else has open or mapped.

    The kernel grants a write lease only then, and so vouches for users and PID namespaces that we cannot see.
    """
    path = f"{FOLDER}/{name}"
    if not stat.S_ISREG(os.lstat(path).st_mode):  # opening a FIFO or a device would have effects
        raise OSError("not a plain file")
    file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        facts = os.fstat(file)
        if not stat.S_ISREG(facts.st_mode) or facts.st_nlink != 1:
            raise OSError("not a plain file")
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the default notice of a broken lease would kill us
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield file, facts
    finally:
        os.close(file)
