"""The one value that every output is rendered from. Its fields are those of the JSON report."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ci_gpu.report.text import sanitise

ERROR, WARNING, NOTICE, OK, SKIPPED = LEVELS = "error", "warning", "notice", "ok", "skipped"
CLEAN, CLEANED, DEGRADED, FAILED = STATUSES = "clean", "cleaned", "degraded", "failed"


class Finding(NamedTuple):
    name: str
    level: str
    message: str
    remedy: str = ""
    reason: str = ""

    @property
    def text(self) -> str:
        return f"{self.message} {self.remedy}".strip()


class Stage(NamedTuple):
    name: str
    seconds: float
    findings: tuple[Finding, ...]


class GpuRow(NamedTuple):
    id: str
    vendor: str
    model: str
    uuid: str
    pci: str
    driver: str
    total_mib: int | None
    before_mib: int | None
    after_mib: int | None
    in_scope: bool
    fit: bool
    reason: str

    @property
    def verdict(self) -> str:
        return "fit" if self.fit else f"not fit: {self.reason or 'unproven'}" if self.in_scope else "not in scope"


class ProcessRow(NamedTuple):
    pid: int
    parent: int
    user: str
    state: str
    age_seconds: int
    gpus: tuple[str, ...]
    memory_mib: int | None
    container: str
    command: str
    kind: str
    evidence: str
    job: str
    job_url: str
    fate: str
    rule: str = ""  # the ownership rule that decided its class


class BurnRow(NamedTuple):
    device: str
    ok: bool
    tflops: Mapping[str, float]  # by precision
    products: int
    memory_mib: int
    peak_celsius: int | None
    peak_watts: int | None


class Report(NamedTuple):
    command: str
    host: str
    status: str
    reason: str
    exit_status: int
    headline: str
    scope: str = ""
    clean_gpus: tuple[str, ...] = ()
    visible_devices: str = ""
    exported: Mapping[str, str] = {}
    killed: int = 0
    freed_mib: int = 0
    lasting_faults: Mapping[str, str] = {}  # reasons by GPU, or under "" the host's
    gpus: tuple[GpuRow, ...] = ()
    processes: tuple[ProcessRow, ...] = ()
    burns: tuple[BurnRow, ...] = ()
    stages: tuple[Stage, ...] = ()  # of a fleet: one for each host
    clean_hosts: tuple[str, ...] = ()
    hosts: tuple[Report, ...] = ()
    seconds: float = 0

    def adding(self, findings: Iterable[Finding]) -> Report:
        *earlier, last = self.stages
        return self._replace(stages=(*earlier, last._replace(findings=last.findings + sanitised(tuple(findings)))))

    def worst_first(self, *levels: str) -> list[Finding]:
        mildness = {"hardware": 0, "driver": 1, "stranded": 2, "busy": 3}
        findings = [finding for stage in self.stages for finding in stage.findings if finding.level in levels]
        return sorted(findings, key=lambda each: (levels.index(each.level), mildness.get(each.reason, len(mildness))))


def sanitised(value: Any) -> Any:
    """The same value, with every string in it made safe."""
    if isinstance(value, str):
        return sanitise(value)
    if isinstance(value, dict):
        return {sanitise(key): sanitised(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(sanitised, value))
    return value
