"""What the history says of one host or of many. Its fields are those of the JSON file, and its times are Unix's."""

from __future__ import annotations

from collections.abc import Mapping

from ci_gpu import __version__
from ci_gpu.model.findings import Finding
from ci_gpu.util.tuples import NamedTuple

FORMAT_VERSION = 1  # of the JSON file; it goes up when a field is removed or changes its meaning


class Query(NamedTuple):
    """Which records are wanted, and which names may be shown."""

    since: int
    in_a_job: bool
    server: str = ""  # of that job
    repository: str = ""


class Run(NamedTuple):
    """A CI job, with as many of its names as may be shown."""

    time: int
    repository: str
    title: str  # "Nightly / gpu-tests"
    label: str  # "run 7001234"
    url: str


class Workflow(NamedTuple):
    """What one workflow's jobs have leaked."""

    name: str
    server: str
    repository: str
    is_hidden: bool  # it stands for all those whose names may not be shown
    leaks: int
    processes: int
    containers: int
    mib: int
    last_run: Run
    hosts: tuple[str, ...]


class GpuRecord(NamedTuple):
    """What has happened to one GPU. One without an id stands for its host."""

    host: str
    id: str
    pci: str
    uuid: str
    faults: int = 0
    last_fault: int = 0  # when one was last seen
    reason: str = ""  # of that one
    check: str = ""
    resets: int = 0
    failed_jobs: int = 0
    last_failed_jobs: tuple[Run, ...] = ()  # the latest first


class Day(NamedTuple):
    """The counts of one day, in UTC."""

    runs: int = 0
    failed_runs: int = 0
    leaks: int = 0
    mib: int = 0
    faults: int = 0  # each counts on the first day that it is seen
    resets: int = 0


class History(NamedTuple):
    """All that `history` has to say."""

    hosts: tuple[str, ...]  # that were read
    since: int
    total: Day = Day()
    workflows: tuple[Workflow, ...] = ()  # the one that leaks most first
    gpus: tuple[GpuRecord, ...] = ()  # the one with most faults first
    days: Mapping[str, Day] = {}  # by date; one without records is left out
    damaged_lines: int = 0
    newer_lines: int = 0
    problems: tuple[Finding, ...] = ()
    version: int = FORMAT_VERSION
    tool_version: str = __version__


class HostHistory(NamedTuple):
    """A host's answer."""

    origin: str  # the same for two names of one host
    history: History
