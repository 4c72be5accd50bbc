"""The one value that every output is rendered from. Its fields are those of the JSON report."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, Optional

from ci_gpu import __version__
from ci_gpu.model.findings import Finding, Level, Reason, Status
from ci_gpu.model.gpu import Copy
from ci_gpu.util.sanitise import sanitise
from ci_gpu.util.tuples import NamedTuple

FORMAT_VERSION = 1  # of the JSON report; it goes up when a field is removed or changes its meaning


class Stage(NamedTuple):
    """What one stage found, or in a fleet's report one host."""

    name: str
    seconds: float
    findings: tuple[Finding, ...]


class GpuRow(NamedTuple):
    """One GPU. A size that could not be read is None."""

    id: str
    vendor: str
    model: str
    uuid: str
    pci: str
    driver: str
    total_mib: Optional[int]
    before_mib: Optional[int]
    after_mib: Optional[int]
    in_scope: bool
    fit: bool
    reason: Reason

    @property
    def was_judged(self) -> bool:
        """A selected GPU goes unjudged only if the driver could not be asked, as at the user's process limit."""
        return self.in_scope and not (self.reason is Reason.BUSY and self.after_mib is None)

    @property
    def verdict(self) -> str:
        return "fit" if self.fit else f"not fit: {self.reason or 'unproven'}" if self.in_scope else "not selected"


class ProcessRow(NamedTuple):
    """One process or container, as it was first found, and what became of it."""

    pid: int
    parent: int
    user: str
    state: str
    age_seconds: int
    gpus: tuple[str, ...]
    memory_mib: Optional[int]
    container: str
    command: str
    kind: str
    evidence: str
    job: str
    job_url: str
    fate: str
    rule: str = ""  # the ownership rule that decided its class


class ClaimRow(NamedTuple):
    """A job's claim, or its place in the queue."""

    job: str
    wanted: int
    gpus: tuple[str, ...]
    place: int  # 0 once it has its GPUs
    age_seconds: int


class BurnRow(NamedTuple):
    """One device's burn."""

    device: str
    ok: bool
    tflops: Mapping[str, float]  # by precision
    products: int
    memory_mib: int
    peak_celsius: Optional[int]
    peak_watts: Optional[int]


class Report(NamedTuple):
    """All that a command has to say."""

    command: str
    host: str
    status: Status
    reason: Reason
    exit_status: int
    headline: str
    scope: str = ""
    clean_gpus: tuple[str, ...] = ()
    visible_devices: str = ""
    exported: Mapping[str, str] = {}
    killed: int = 0
    freed_mib: int = 0
    lasting_faults: Mapping[str, Reason] = {}  # reasons by GPU, or under "" the host's
    fault: str = ""  # with --after-job, a `Blame`
    faulty_gpus: tuple[str, ...] = ()  # whose hardware failed during the job
    gpus: tuple[GpuRow, ...] = ()
    processes: tuple[ProcessRow, ...] = ()
    burns: tuple[BurnRow, ...] = ()
    claims: tuple[ClaimRow, ...] = ()
    copies: tuple[Copy, ...] = ()
    stages: tuple[Stage, ...] = ()  # of a fleet: one for each host
    clean_hosts: tuple[str, ...] = ()
    hosts: tuple[Report, ...] = ()
    seconds: float = 0
    debug: tuple[str, ...] = ()
    version: int = FORMAT_VERSION
    tool_version: str = __version__

    @property
    def ok(self) -> bool:
        """Whether enough GPUs, or hosts, are fit. `status`, `clean` and --warn-only exit 0 even if not."""
        return self.status is not Status.FAILED

    def adding(self, findings: Iterable[Finding]) -> Report:
        """Gives the report with these findings in its last stage. They do not change its verdict."""
        *earlier, last = self.stages
        return self._replace(stages=(*earlier, last._replace(findings=last.findings + sanitised(tuple(findings)))))

    def worst_first(self, *levels: Level) -> list[Finding]:
        findings = [finding for stage in self.stages for finding in stage.findings if finding.level in levels]
        return sorted(findings, key=lambda each: (levels.index(each.level), -each.reason.severity))


def sanitised(value: Any) -> Any:
    """Gives the same value, with every string in it made safe."""
    if isinstance(value, str) and not isinstance(value, Enum):
        return sanitise(value)
    if isinstance(value, dict):
        return {sanitise(key): sanitised(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(sanitised, value))
    return value
