"""What a CI system can say of a process, and what every system must answer."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple, Protocol

from ci_gpu.ci import REAPERS, SHIMS
from ci_gpu.model import Process
from ci_gpu.process_table import ProcessTable


class Job(NamedTuple):
    label: str  # "run 7001234"
    project: str = ""
    url: str = ""
    same_project: bool = False  # as the job that we run in


class State(Enum):
    RUNNING = "it is proved to be a running job's"
    RECENT = "it began during a running job"
    UNKNOWN = "we cannot tell"
    ENDED = "its job is over"


class Tie(NamedTuple):
    """The verdict on a process if it were the top of its tree."""

    state: State
    evidence: str
    job: Job | None = None
    key: str = ""  # the job's id, if it carries one
    own: bool = False  # the job is the one that we run in
    refuted: bool = False  # it began during a running job, but carries another's id
    ambient: bool = False  # the job hosts a CI agent, so any other system's word comes first

    def over(self) -> Tie:
        return self._replace(state=State.ENDED, evidence=f"{self.evidence}, whose work is over (--after-job)")


class System(Protocol):
    def is_boundary(self, process: Process) -> bool:
        """Whether trees stop below this process."""

    def tie(self, process: Process) -> Tie | None:
        """What ties this very process to a job."""

    def keeps(self, process: Process) -> bool:
        """Whether it is marked to outlive its job."""

    def could_own(self, top: Process) -> bool:
        """Whether a running job might have started this process, which nothing ties to any."""


def is_orphan(process: Process, table: ProcessTable) -> bool:
    parent = table.parent(process)
    return process.ppid == 1 or bool(parent and (parent.is_init or parent.name in REAPERS))


def enters_container(process: Process, table: ProcessTable) -> bool:
    """Whether an engine started it, as a container's first process or through `exec`."""
    parent = table.parent(process)
    if parent:
        return parent.name in SHIMS or (bool(process.container) and process.container != parent.container)
    return process.pid != 1 and process.ppid == 0


def is_detached(process: Process, table: ProcessTable) -> bool:
    """Whether its parent says nothing of who started it."""
    return is_orphan(process, table) or enters_container(process, table)


def may_be_sent(process: Process, table: ProcessTable) -> bool:
    """A host that is checked over ssh takes work over ssh too, from runners that it never had."""
    return table.visited_since is not None and bool("SSH_CONNECTION" in process.env or process.box or process.container)


def might_have_started(source: Process, top: Process, table: ProcessTable) -> bool:
    """Whether a job that runs as `source` does could have started `top` and left no trace."""
    return is_detached(top, table) and (
        top.name in SHIMS  # by `docker run`
        or enters_container(top, table)  # by `docker exec`
        or top.cgroup == source.cgroup  # by sudo or `env -i`, under an agent started by hand
        or (top.wiped and top.uid == source.uid and not top.service)
    )
