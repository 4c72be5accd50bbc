"""Fans out with ClusterShell, over the user's own OpenSSH and its config."""

from __future__ import annotations

import logging
import math
import resource
import shlex
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from ClusterShell.Event import EventHandler
from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet
from ClusterShell.Task import task_self
from ClusterShell.Topology import TopologyError
from ClusterShell.Worker.Ssh import SshClient, WorkerSsh

from ci_gpu.errors import UsageError
from ci_gpu.fleet.remote import MARK

MOST_BYTES = 2 << 20  # from one host
LOGIN_SLACK = 3.0  # seconds, beyond --connect-timeout, for a login shell to start Python


class Exchange:
    """All that happened with one host."""

    def __init__(self) -> None:
        self.began = self.ended = 0.0
        self.greeted = False  # our code has started there
        self.answer: bytes | None = None
        self.last_words: deque[bytes] = deque(maxlen=4)  # on stderr: ssh's, or the shell's
        self.status: int | None = None
        self.timed_out = self.flooded = False
        self.received = 0


class _Client(SshClient):  # type: ignore[misc]
    """ClusterShell would buffer an endless line without limit."""

    def _read(self, sname: str, size: int = 65536) -> bytes:
        chunk: bytes = super()._read(sname, size)
        exchange = self.worker.task.default("USER_exchanges").get(self.key)
        if not exchange:  # a gateway
            return chunk
        exchange.received += len(chunk)
        exchange.flooded = exchange.received > MOST_BYTES
        return b"\n" if exchange.flooded else chunk


class _Worker(WorkerSsh):  # type: ignore[misc]
    SHELL_CLASS = _Client


class _Handler(EventHandler):  # type: ignore[misc]
    def __init__(self, exchanges: Mapping[str, Exchange], login: float, waiting: Callable[[str], None]) -> None:
        super().__init__()
        self._exchanges, self._login, self._waiting = exchanges, login, waiting
        self._left = len(exchanges)

    def ev_pickup(self, worker: Any, node: str) -> None:
        self._exchanges[node].began = time.monotonic()

    def ev_read(self, worker: Any, node: str, sname: str, msg: bytes) -> None:
        if not (exchange := self._exchanges.get(node)):
            return
        if sname == "stderr":
            exchange.last_words += [msg[:300]] if msg.strip() else []
        elif msg.strip() == MARK.strip().encode():
            exchange.greeted = True
        elif msg.startswith(MARK.encode()) and len(msg) <= MOST_BYTES:
            exchange.answer = msg[len(MARK) :]
            self._end(exchange)

    def ev_hup(self, worker: Any, node: str, rc: int) -> None:
        self._exchanges[node].status = rc
        self._end(self._exchanges[node])

    def ev_timer(self, timer: Any) -> None:
        task, now = task_self(), time.monotonic()
        for client in task._engine.clients():
            if isinstance(client, _Client) and client.registered and (exchange := self._exchanges.get(client.key)):
                exchange.timed_out = not (exchange.greeted or exchange.ended) and now > exchange.began + self._login
                # After an answer too: a persistent connection, or something that a profile started, holds the pipes.
                if exchange.timed_out or exchange.flooded or exchange.ended:
                    self._end(exchange)
                    client.abort()
        self._waiting(f"{self._left} of {len(self._exchanges)} hosts")

    def _end(self, exchange: Exchange) -> None:
        self._left -= not exchange.ended
        exchange.ended = exchange.ended or time.monotonic()


def visit(
    exchanges: Mapping[str, Exchange],
    command: str,
    parcel: bytes,
    *,
    program: str,
    fanout: int,
    connect_timeout: float,
    work_timeout: float,
    waiting: Callable[[str], None],
) -> None:
    """Fills in `exchanges`. However it ends, no ssh is left, and the hosts stop when theirs goes."""
    logging.getLogger("ClusterShell").addHandler(logging.NullHandler())
    task = task_self()
    task.set_info("fanout", max(min(fanout, (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 32) // 4), 1))
    task.set_info("connect_timeout", math.ceil(connect_timeout))
    task.set_info("ssh_path", shlex.quote(program))
    task.set_info("ssh_options", "-T -oClearAllForwardings=yes")  # a terminal would mangle the parcel
    defaults = {"distant_worker": _Worker, "stdout_msgtree": False, "stderr_msgtree": False}
    for name, value in {**defaults, "USER_exchanges": exchanges}.items():
        task.set_default(name, value)
    handler = _Handler(exchanges, connect_timeout + LOGIN_SLACK, waiting)
    nodes = NodeSet.fromlist(exchanges, resolver=RESOLVER_NOGROUP)
    try:
        timeout = connect_timeout + LOGIN_SLACK + work_timeout
        task.shell(command, nodes=nodes, handler=handler, stderr=True, timeout=timeout).write(parcel)
        task.timer(0.2, handler, interval=0.2, autoclose=True)
        task.run()
    except TopologyError as error:
        raise UsageError(f"ClusterShell's topology.conf cannot be used: {error}") from None
    finally:
        task.abort(kill=True)
    for exchange in exchanges.values():
        if not exchange.ended:
            exchange.timed_out, exchange.ended = True, time.monotonic()
