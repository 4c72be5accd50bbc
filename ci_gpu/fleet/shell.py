"""Adapts ClusterShell. All use of its private parts is here, and pyproject.toml caps its version for their sake."""

from __future__ import annotations

import os
import signal
import subprocess
from contextlib import suppress
from functools import partial
from typing import Any

from ClusterShell.Propagation import PropagationChannel, RouteResolvingError
from ClusterShell.Topology import TopologyError
from ClusterShell.Worker import EngineClient
from ClusterShell.Worker.Ssh import SshClient, WorkerSsh
from ClusterShell.Worker.Tree import TreeWorker

from ci_gpu.util.errors import UsageError

MOST_BYTES = 2 << 20  # from one host

# In a session of its own, an ssh can be ended with its jump host's, and that cannot prompt on our terminal.
EngineClient.Popen = partial(subprocess.Popen, start_new_session=True)


class Client(SshClient):  # type: ignore[misc]
    """A client is one ssh process, which connects to a host or to a gateway."""

    received = 0
    logged_in = False

    @property
    def channel(self) -> Any:
        """Gives ClusterShell's channel to the gateway, or None if this ssh connects to a host."""
        return self.worker.eh if isinstance(self.worker.eh, PropagationChannel) else None

    @property
    def flooded(self) -> bool:
        """Says whether a host has sent more than we accept."""
        return self.received > MOST_BYTES and not self.channel

    def end_login(self) -> None:
        """Kills this ssh, along with any ssh that it started for a jump host."""
        if self.popen.returncode is None:  # not reaped, so the group is still its own
            with suppress(OSError):
                os.killpg(self.popen.pid, signal.SIGKILL)

    def _exec_nonblock(self, *arguments: Any, **options: Any) -> Any:
        """Starts the ssh, and leaves ClusterShell as the only owner of its pipes.

        ClusterShell closes them by number, and Popen would close them again when those numbers are other files'.
        """
        process = super()._exec_nonblock(*arguments, **options)
        for stream in self.streams.values():
            stream.fd = stream.fd and os.dup(stream.fd)
        for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
            pipe.close()
        return process

    def _read(self, sname: str, size: int = 65536) -> bytes:
        """Reads from the ssh, and drops what is beyond the limit. ClusterShell would buffer an endless line."""
        chunk: bytes = super()._read(sname, size)
        self.received += len(chunk)
        self.logged_in |= sname != self.worker.SNAME_STDERR
        return b"\n" if self.flooded else chunk

    def _close(self, abort: bool, timeout: bool) -> None:
        # Later on, a jump host's ssh ends by itself, or serves the user's persistent connection.
        if abort and not self.logged_in:
            self.end_login()
        super()._close(abort, timeout)


class Direct(WorkerSsh):  # type: ignore[misc]
    """This ClusterShell worker reaches each host with an ssh of its own."""

    SHELL_CLASS = Client


class Relayed(TreeWorker):  # type: ignore[misc]
    """This ClusterShell worker reaches the hosts through the gateways of topology.conf."""

    def _relaunch(self, previous_gateway: str) -> None:
        """Does nothing. ClusterShell's retry would not resend the payload, and fails all hosts if one has no route."""

    def _gateway_abort(self, gateway: str) -> None:
        self.eh.gateway_failed(gateway, list(self.gwtargets.get(gateway, ())))
        super()._gateway_abort(gateway)


def clients(task: Any) -> list[Client]:
    """Gives the clients that are running."""
    return [each for each in task._engine.clients() if isinstance(each, Client) and each.registered]


def has_gateways(task: Any) -> bool:
    """Says whether topology.conf has routes from this machine. Raises UsageError if the file is broken."""
    try:
        return bool(task._default_tree_is_enabled())
    except TopologyError as error:
        if "not a valid root" in str(error):  # the routes are another machine's
            return False
        raise UsageError(f"ClusterShell's topology.conf cannot be used: {error}") from None


def has_route(task: Any, host: str) -> bool:
    """Says whether a gateway that has not failed leads to the host."""
    try:
        return bool(task.router.next_hop(host))
    except RouteResolvingError:
        return False
