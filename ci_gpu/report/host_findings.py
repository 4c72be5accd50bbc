"""Words what else on the host can stand in a job's way: ports and shared memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ci_gpu.judge.gate import BUSY
from ci_gpu.judge.holders import ContainerHolder, Holder
from ci_gpu.judge.view import View
from ci_gpu.model import Segment
from ci_gpu.outcome import Scratch
from ci_gpu.ownership.evidence import Kind
from ci_gpu.report import evidence, text
from ci_gpu.report.naming import Names
from ci_gpu.report.value import NOTICE, OK, WARNING, Finding

NEARLY_FULL = 0.9


def ports(view: View, wanted: Sequence[int], names: Names, level: str) -> Iterator[Finding]:
    for port in wanted:
        name = f"port {port}"
        if port not in view.taken_ports:
            yield Finding(name, OK, f"Port {port} is free.")
            continue
        # A container comes first: its engine's proxy only listens for it.
        holders: list[ContainerHolder | Holder] = [*view.containers, *view.holders]
        listeners = [each for each in holders if port in each.ports]
        if not listeners:
            who, remedy = "a process that we cannot see", "Use --sudo to see and end another user's leftover."
        elif listeners[0].verdict.kind is Kind.LEFTOVER:
            who, remedy = names.long(listeners[0]), "`gpu-hygiene clean` ends it, given the same --port."
        else:
            why = evidence.words(
                listeners[0].verdict, listeners[0].process.pid if isinstance(listeners[0], Holder) else 0
            )
            who, remedy = f"{names.long(listeners[0])}. It was spared: {why}", "End it yourself, or use another port."
        yield Finding(name, level, f"Port {port} is taken by {who}.", remedy, BUSY)


def shared_memory(scratch: Scratch, sweeping: bool) -> Iterator[Finding]:
    if scratch.deleted:
        yield Finding("shared memory deleted", NOTICE, f"Deleted from /dev/shm: {_files(scratch.deleted)}.")
    if scratch.left:
        remedy = "" if sweeping else "--sweep-shm deletes such files."
        yield Finding("shared memory left", NOTICE, f"Unused scratch in /dev/shm: {_files(scratch.left)}.", remedy)
    if scratch.total and scratch.used >= NEARLY_FULL * scratch.total:
        message = f"/dev/shm is nearly full ({text.size(scratch.used)} of {text.size(scratch.total)})."
        remedy = "A job that fills it dies of SIGBUS. Try --sweep-shm, delete what is not needed, or enlarge it."
        yield Finding("shared memory full", WARNING, message, remedy)


def _files(segments: Sequence[Segment]) -> str:
    largest = sorted(segments, key=lambda segment: -segment.size)
    return f"{text.some([each.name for each in largest], 8)} ({text.size(sum(each.size for each in segments))})"
