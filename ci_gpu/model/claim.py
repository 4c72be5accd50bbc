"""A job's claim on GPUs, or its place in the queue for them."""

from __future__ import annotations

from collections.abc import Mapping

from ci_gpu.util.tuples import NamedTuple

NO_RUN = (0, 0)


class Tenant(NamedTuple):
    """A job or a shell. It lives while its process does or, if it has none, while a job with its id runs."""

    label: str  # for reports: "run 7001234 on runner gpu-2"
    pid: int = 0
    started: int = 0
    system: str = ""
    job_id: str = ""

    @property
    def key(self) -> tuple[int, int]:
        """Its process's, as in `Process.key`."""
        return self.pid, self.started

    def is_same(self, other: Tenant) -> bool:
        return self[1:] == other[1:]


class Claim(NamedTuple):
    """It names GPUs by their keys, which are the same for every user and under every mask."""

    tenant: Tenant
    size: int  # how many GPUs
    arrived: float  # seconds since the boot
    gpus: tuple[str, ...] = ()  # none while it waits
    wanted: tuple[str, ...] = ()  # while it waits: those that it could take
    waiter: tuple[int, int] = NO_RUN  # the PID and the start of the run that makes it, until that has had its gate
    masks: Mapping[str, str] = {}  # the job's own, before the claim narrowed them
    file: str = ""
    owner: int = -1
