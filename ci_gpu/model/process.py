"""Processes, containers and shared memory as a scan finds them. Times are clock ticks since boot."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from ci_gpu.util.tuples import NamedTuple

TICKS = os.sysconf("SC_CLK_TCK")


class Segment(NamedTuple):
    """A file in /dev/shm."""

    name: str
    file: tuple[int, int]  # device and inode
    size: int
    made: int


class Container(NamedTuple):
    """A container, with what its engine says of it. One that no engine describes has only an id and variables."""

    id: str
    shims: tuple[int, ...] = ()  # the PIDs of its processes' parents; Podman has a further one for each `exec`
    engine: tuple[str, ...] = ()  # the command that reaches its engine
    engine_is_silent: bool = False  # it has an engine, which did not answer
    name: str = ""
    image: str = ""
    stopped: bool = False  # one that waits for an automatic restart is not stopped
    created: int = 0
    started: int = 0  # its last `docker start`; automatic restarts do not count
    labels: Mapping[str, str] = {}
    mounts: Mapping[str, str] = {}  # the host's path, by the path inside
    anonymous_volumes: int = 0
    networks: tuple[str, ...] = ()
    ports: frozenset[int] = frozenset()  # published on the host
    gpus: tuple[str, ...] = ()  # as it asked for them
    restart: str = "no"
    removes_itself: bool = False
    stops_by_term: bool = True
    health_check: str = ""
    interactive: bool = False  # started by `run -it`, which needs a terminal that no job has
    exec_sessions: int = 0
    is_ours: bool = False  # this tool runs in it
    env: Mapping[str, str] = {}  # only the variables that name a job


class JobLink(NamedTuple):
    """Which job something is from. It only names the job, and proves nothing."""

    label: str  # "run 7001234"
    project: str = ""
    url: str = ""
    title: str = ""  # "Nightly / gpu-tests"
    server: str = ""
    same_project: bool = False  # as the job that we run in


class LoggedJob(NamedTuple):
    """A job as its runner's log records it."""

    started: int
    last_written: int  # its end, unless it is still running
    variables: Mapping[str, str] = {}  # those that name it, as its steps had them


class Registration(NamedTuple):
    """What the folder of a GitHub runner or an Azure agent says of it."""

    root: str = ""
    name: str = ""  # empty when unreadable
    work: tuple[str, ...] = ()  # the work folder, as configured and with links resolved
    text: str = ""  # of its registration file, from which it makes its containers' label
    logs: str = ""  # their folder, by a path that leads there from here
    jobs: tuple[LoggedJob, ...] = ()  # oldest first; only those that a verdict may need


class GraphicsClient(NamedTuple):
    """A GL or Vulkan program's account with amdgpu. All descriptors of one open file show the same account."""

    address: str  # the card's
    id: str
    card_bytes: int
    host_bytes: int


class Process(NamedTuple):
    """What one scan read of a process. A field that could not be read keeps its default."""

    pid: int
    ppid: int
    started: int
    name: str
    state: str = "S"
    group: int = 0
    session: int = 0
    terminal: int = 0  # the device number of its controlling terminal
    cpu: int = 0
    dying: bool = False  # in its exit, or with SIGKILL pending
    ignores_term: bool = False
    wait_channel: str = ""  # in state D, the kernel function that it waits in
    task: int = 0  # the thread to look through when the main one has exited
    argv: tuple[str, ...] = ()
    devices: frozenset[str] = frozenset()  # open or mapped
    mapped: frozenset[str] = frozenset()
    graphics: frozenset[GraphicsClient] = frozenset()
    segments: frozenset[tuple[int, int]] = frozenset()  # device and inode of what it maps from /dev/shm
    denied: bool = False  # this user may not read its files in /proc
    owner: int = -1  # the uid of one that is denied
    blocked: bool = False  # its /proc files do not answer
    # The rest is read only for the families of processes that may need a verdict.
    uid: int = -1
    user: str = ""
    cgroup: str = ""
    is_init: bool = False  # PID 1 of some namespace
    env: Mapping[str, str] = {}  # only the variables that name a job
    overwritten: bool = False  # its environment, as by setproctitle; an empty one is not
    folder: str = ""  # its working folder, if its environment is overwritten or empty
    registration: Registration | None = None
    pod_name: str = ""

    @property
    def key(self) -> tuple[int, int]:
        """Tells it from a later process with the same PID."""
        return self.pid, self.started

    @property
    def stuck(self) -> bool:
        return self.state == "D" and (self.dying or self.blocked)

    @property
    def container_id(self) -> str:
        ids = self.cgroup and re.findall(r"(?<!conmon-)\b[0-9a-f]{64}\b", self.cgroup)
        return ids[-1] if ids else ""

    @property
    def pod(self) -> str:
        """The UID of its Kubernetes pod."""
        match = re.search(r"kubepods.*[-/]pod([-\w]+)", self.cgroup)
        return match[1].replace("_", "-") if match else ""

    @property
    def service(self) -> str:
        """The systemd service that it runs in, if any."""
        units = re.findall(r"/([^/\n]+\.(?:service|scope))(?=/|$)", self.cgroup, re.MULTILINE)
        return units[-1] if units and units[-1].endswith(".service") else ""


class Visibility(NamedTuple):
    """How much of the host's process table we see."""

    complete: bool = True  # all the host's processes are visible
    contained: bool = False  # in a PID namespace, where the host's PIDs mean nothing
