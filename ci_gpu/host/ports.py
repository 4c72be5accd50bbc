"""Who listens on a TCP port."""

from __future__ import annotations

from collections.abc import Collection

import psutil


def listeners(ports: Collection[int]) -> dict[int, frozenset[int]]:
    """The ports that are taken, each with the listeners that we may see."""
    found: dict[int, frozenset[int]] = {}
    for socket in psutil.net_connections("tcp"):
        if socket.status == psutil.CONN_LISTEN and socket.laddr and (port := socket.laddr.port) in ports:
            found[port] = found.get(port, frozenset()).union([socket.pid] if socket.pid else [])
    return found
