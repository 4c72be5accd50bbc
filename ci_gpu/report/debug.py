"""What --debug adds to a report. It shows no environment, and command lines only as the rest of the report does."""

from __future__ import annotations

from collections.abc import Iterator

from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.holders import ContainerHolder, Holder
from ci_gpu.pipeline.run_state import RunState
from ci_gpu.report import redact
from ci_gpu.report.findings.naming import Names

MOST_HOLDERS = 200  # each takes some thirty rules to explain


def lines(state: RunState, names: Names | None) -> Iterator[str]:
    if state.first and state.last and names:
        yield from _readings("first scan", state.first)
        yield from _rules(state.first, names)
    for sent in state.signals:
        yield f"at {sent.seconds:.3f} s: {sent.name} to pid {sent.pid}{'' if sent.allowed else ', refused'}"
    for name, ending in state.container_endings.items():
        yield f"container {name[:12]}: stopped={ending.stopped}, removed={ending.removed}"
    yield from state.probe_log
    if state.last and state.last is not state.first:
        yield from _readings("last scan", state.last)
    yield from map(redact.mask, state.traceback)


def _readings(when: str, assessment: Assessment) -> Iterator[str]:
    table = assessment.table
    yield f"{when}: {len(table.by_pid)} processes, {len(table.containers)} containers, {table.visibility}"
    for gpu in assessment.inventory.gpus:
        yield f"{when}: GPU {gpu.id}: {gpu.used} of {gpu.total} bytes used, by {list(gpu.driver_processes)}"
        if gpu.fault:
            yield f"{when}: GPU {gpu.id}: fault: {gpu.fault.cause}"
        yield from (f"{when}: GPU {gpu.id}: {name}: {reading}" for name, reading in gpu.readings.items())


def _rules(assessment: Assessment, names: Names) -> Iterator[str]:
    holders: list[Holder | ContainerHolder] = [*assessment.containers, *assessment.holders]
    for holder in holders[:MOST_HOLDERS]:
        judgement = holder.judgement
        yield f"{names.short(holder)}: {judgement.kind.value}, by {judgement.evidence.rule}"
        subject = holder.process if isinstance(holder, Holder) else holder.container
        for title, answers in assessment.ownership.answers(subject).items():
            yield f"  {title}: " + ", ".join(f"{rule}={'YES' if holds else 'no'}" for rule, holds in answers.items())
