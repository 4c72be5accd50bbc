"""Files that never answer, as /proc does for a process whose memory lock is wedged."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator

from .process import Process


def why_no_fuse() -> str | None:
    return None if os.access("/dev/fuse", os.W_OK) else "a file that never answers needs /dev/fuse"


@contextlib.contextmanager
def blocking(process: Process, name: str) -> Iterator[None]:
    """A FUSE mount that nobody serves covers the file. Wedging the real lock would stall readers outside the node."""
    init = process.node.init
    with open("/dev/fuse", "rb+", 0) as device:
        theirs = init.call("take", fds=[device.fileno()])
        options = f"fd={theirs},rootmode={stat.S_IFREG | 0o444:o},user_id=0,group_id=0,allow_other"
        init.mount("stalled", f"/proc/{process.pid}/{name}", "fuse", options=options)
        init.call("close", theirs)  # so that closing ours frees everyone
        yield
