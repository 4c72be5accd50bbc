"""Finds who listens on a TCP port. psutil could say, but it is compiled, and so cannot travel to other hosts."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress

from ci_gpu.host import proc
from ci_gpu.util.files import read_or_empty

LISTENING = r"(?m)^ *\d+: \w+:(\w+) \S+ 0A(?: +\S+){5} +(\d+)"  # the port in hex, and the socket's inode


def listeners(ports: Collection[int]) -> dict[int, frozenset[int]]:
    """Gives those of `ports` that are taken, each with the PIDs of the listeners that are visible to us."""
    rows = re.findall(LISTENING, read_or_empty("/proc/net/tcp") + "\n" + read_or_empty("/proc/net/tcp6"))
    sockets = {f"socket:[{inode}]": int(port, 16) for port, inode in rows if int(port, 16) in ports}
    found: dict[int, set[int]] = {port: set() for port in sockets.values()}
    for pid in proc.pids() if sockets else ():
        with suppress(OSError):
            for socket in proc.descriptors(f"/proc/{pid}", ("socket:",)) & sockets.keys():
                found[sockets[socket]].add(pid)
    return {port: frozenset(pids) for port, pids in found.items()}
