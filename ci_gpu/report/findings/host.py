"""Words what else on the host can stand in a job's way: ports and shared memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.holders import ContainerHolder, Holder
from ci_gpu.model.findings import Code, Finding, Level, Reason
from ci_gpu.model.process import Segment
from ci_gpu.ownership.evidence import Kind
from ci_gpu.pipeline.run_state import Scratch
from ci_gpu.report import text
from ci_gpu.report.findings import evidence
from ci_gpu.report.findings.naming import Names

NEARLY_FULL = 0.9


def ports(assessment: Assessment, wanted: Sequence[int], names: Names, level: Level) -> Iterator[Finding]:
    for port in wanted:
        name = f"port {port}"
        if port not in assessment.taken_ports:
            yield Finding(Code.PORT_FREE, name, Level.OK, f"Port {port} is free.")
            continue
        # A container comes first: its engine's proxy only listens for it.
        holders: list[ContainerHolder | Holder] = [*assessment.containers, *assessment.holders]
        listeners = [each for each in holders if port in each.ports]
        if not listeners:
            who, remedy = "a process that we cannot see", "Use --sudo to see and end another user's leftover."
        elif listeners[0].judgement.kind is Kind.LEFTOVER:
            who, remedy = names.long(listeners[0]), "`gpu-hygiene clean` ends it, given the same --port."
        else:
            why = evidence.words(
                listeners[0].judgement, listeners[0].process.pid if isinstance(listeners[0], Holder) else 0
            )
            who, remedy = f"{names.long(listeners[0])}. It was spared: {why}", "End it yourself, or use another port."
        yield Finding(Code.PORT_TAKEN, name, level, f"Port {port} is taken by {who}.", remedy, Reason.BUSY)


def shared_memory(scratch: Scratch) -> Iterator[Finding]:
    size = text.size(sum(each.size for each in scratch.sweepable))
    sweep = f"`gpu-hygiene clean --sweep-shm` would delete {text.count(len(scratch.sweepable), 'file')} ({size})."
    sweep = sweep if scratch.sweepable else ""
    if scratch.deleted:
        yield Finding(
            Code.SHM_DELETED,
            "shared memory deleted",
            Level.NOTICE,
            f"Deleted from /dev/shm: {_files(scratch.deleted)}.",
        )
    if scratch.left:
        yield Finding(
            Code.SHM_UNUSED,
            "shared memory left",
            Level.NOTICE,
            f"Unused scratch in /dev/shm: {_files(scratch.left)}.",
            sweep,
        )
    if scratch.total and scratch.used >= NEARLY_FULL * scratch.total:
        message = f"/dev/shm is nearly full ({text.size(scratch.used)} of {text.size(scratch.total)})."
        remedy = f"A job that fills it dies of SIGBUS. Delete what is not needed, or enlarge it. {sweep}".strip()
        yield Finding(Code.SHM_FULL, "shared memory full", Level.WARNING, message, remedy)


def _files(segments: Sequence[Segment]) -> str:
    largest = sorted(segments, key=lambda segment: -segment.size)
    return f"{text.some([each.name for each in largest], 8)} ({text.size(sum(each.size for each in segments))})"
