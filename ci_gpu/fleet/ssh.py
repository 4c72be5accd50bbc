"""Fans out with ClusterShell, over the user's own OpenSSH and its config."""

from __future__ import annotations

import logging
import math
import re
import resource
import shlex
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ClusterShell import Task
from ClusterShell.Event import EventHandler
from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from ci_gpu.fleet import shell
from ci_gpu.fleet.remote import MARK
from ci_gpu.util.tuples import NamedTuple

LOGIN_SLACK = 3.0  # seconds, beyond --connect-timeout, for a login shell to start Python
GENTLE_FANOUT = 8  # by default, an sshd starts to drop logins when 10 are under way
BATCH = 32  # sorting names with several numbers takes ClusterShell the square of their count
SSH_FAILED = 255
_DROPPED = rb"exchange_identification|Connection (closed|reset) by|Broken pipe"


class RemoteRequest(NamedTuple):
    """This holds what is sent to every host, and how long each host may take."""

    program: str  # ssh
    command: str
    payload: bytes
    connect_timeout: float
    work_timeout: float

    @property
    def login_timeout(self) -> float:
        return self.connect_timeout + LOGIN_SLACK


class Exchange:
    """An exchange records all that happened with one host."""

    def __init__(self) -> None:
        self.began = self.ended = 0.0
        self.greeted = 0.0  # when our code started there
        self.answer: bytes | None = None
        self.last_words: deque[bytes] = deque(maxlen=4)  # on stderr: ssh's, or the shell's
        self.status: int | None = None
        self.timed_out = self.flooded = False
        self.dead_gateway = ""

    @property
    def dropped(self) -> bool:
        """Says whether the connection was dropped before the login, as by a jump host that has too many at once."""
        early = self.status == SSH_FAILED and not self.greeted
        return early and bool(re.search(_DROPPED, b" ".join(self.last_words)))


class _Round(EventHandler):  # type: ignore[misc]
    """A round is one attempt at some of the hosts. ClusterShell calls its `ev_` methods."""

    def __init__(self, exchanges: dict[str, Exchange], request: RemoteRequest, waiting: Callable[[str], None]) -> None:
        super().__init__()
        self._exchanges, self._request, self._waiting = exchanges, request, waiting
        self._gateways: dict[str, deque[bytes]] = defaultdict(lambda: deque(maxlen=4))
        self._began = time.monotonic()

    def run(self, task: Any, hosts: Sequence[str], fanout: int) -> None:
        """Sends the request to `hosts`, at most `fanout` at a time, and returns when every exchange has ended."""
        self._exchanges.update({host: Exchange() for host in hosts})
        request, kind = self._request, shell.Relayed if shell.has_gateways(task) else shell.Direct
        each = request.login_timeout + request.work_timeout
        task.set_info("fanout", fanout)
        batch = BATCH if kind is shell.Direct else len(hosts)  # a gateway gives all input to its latest worker
        for first in range(0, len(hosts), batch):
            nodes = NodeSet.fromlist(hosts[first : first + batch], resolver=RESOLVER_NOGROUP)
            worker = kind(nodes, command=request.command, handler=self, stderr=True, timeout=each)
            task.schedule(worker)
            worker.write(request.payload)
        timer = task.timer(0.2, self, interval=0.2, autoclose=True)
        with suppress(Task.TimeoutError):  # a gateway keeps its hosts' deadlines, unless it hangs itself
            task.run(timeout=request.login_timeout + each * math.ceil(len(hosts) / fanout))
        timer.invalidate()
        for exchange in self._exchanges.values():
            exchange.timed_out |= not exchange.ended
            _end(exchange)

    def ev_pickup(self, worker: Any, node: str) -> None:
        self._exchanges[node].began = time.monotonic()

    def ev_read(self, worker: Any, node: str, sname: str, msg: bytes) -> None:
        """Takes one line from a host. Of standard output only the marked lines count: the greeting and the answer."""
        exchange = self._exchanges.get(node)
        if sname == "stderr":
            words = [msg[:300]] if msg.strip() else []
            if node in worker.task.gateways:
                self._gateways[node] += words
            if exchange:
                exchange.last_words += words
        elif exchange and msg.strip() == MARK.strip().encode():
            exchange.greeted = exchange.greeted or time.monotonic()
        elif exchange and msg.startswith(MARK.encode()) and len(msg) <= shell.MOST_BYTES:
            exchange.answer = msg[len(MARK) :]
            _end(exchange)

    def ev_hup(self, worker: Any, node: str, rc: int) -> None:
        self._exchanges[node].status = rc
        _end(self._exchanges[node])

    def gateway_failed(self, gateway: str, hosts: Sequence[str]) -> None:
        for exchange in (self._exchanges[host] for host in hosts):
            exchange.dead_gateway, exchange.last_words = gateway, self._gateways[gateway]

    def ev_timer(self, timer: Any) -> None:
        """Enforces the deadlines of hosts and gateways, and reports progress."""
        now = time.monotonic()
        for client in shell.clients(Task.task_self()):
            if not client.channel:
                self._watch(client, self._exchanges[client.key], now)
            elif not client.channel.setup and now > self._began + self._request.login_timeout:
                self._gateways[client.key].append(b"no answer within --connect-timeout")
                client.end_login()
        self._waiting(f"{sum(not each.ended for each in self._exchanges.values())} of {len(self._exchanges)} hosts")

    def _watch(self, client: shell.Client, exchange: Exchange, now: float) -> None:
        """Ends a host's ssh once the host has answered, sent too much, or passed its deadline."""
        request = self._request
        due = exchange.greeted + request.work_timeout if exchange.greeted else exchange.began + request.login_timeout
        exchange.timed_out, exchange.flooded = not exchange.ended and now > due, client.flooded
        # After an answer too: a persistent connection, or something that a profile started, holds the pipes.
        if exchange.timed_out or exchange.flooded or exchange.ended:
            _end(exchange)
            client.abort()


def _end(exchange: Exchange) -> None:
    exchange.ended = exchange.ended or time.monotonic()


def visit(exchanges: dict[str, Exchange], request: RemoteRequest, fanout: int, waiting: Callable[[str], None]) -> None:
    """Sends the request to each host, and fills in `exchanges`.

    Hosts behind a failed gateway, and dropped logins, are tried again. However this ends, no ssh is left, and each host
    stops when its ssh goes.
    """
    logging.getLogger("ClusterShell").addHandler(logging.NullHandler())
    task = Task.task_self()
    task.set_info("connect_timeout", math.ceil(request.connect_timeout))
    task.set_info("ssh_path", shlex.quote(request.program))
    task.set_info("ssh_options", "-T -oClearAllForwardings=yes")  # a terminal would mangle the payload
    for name, value in {"distant_worker": shell.Direct, "stdout_msgtree": False, "stderr_msgtree": False}.items():
        task.set_default(name, value)
    fanout = max(min(fanout, (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 32) // 4), 1)
    hosts, tried = list(exchanges), set[str]()
    try:
        while hosts:
            _Round(exchanges, request, waiting).run(task, hosts, fanout)
            dead = {each.dead_gateway for each in exchanges.values()} - tried - {""}
            tried |= dead
            cut_off = [host for host, each in exchanges.items() if each.dead_gateway in dead and not each.greeted]
            hosts = [host for host in cut_off if shell.has_route(task, host)]
        if min(fanout, len(exchanges)) > GENTLE_FANOUT and (hosts := [h for h in exchanges if exchanges[h].dropped]):
            _Round(exchanges, request, waiting).run(task, hosts, GENTLE_FANOUT)
    finally:
        task.abort(kill=True)
