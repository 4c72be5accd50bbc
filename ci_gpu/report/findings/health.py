"""Words the health checks: a finding for each check and verdict, with the GPUs that share it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ci_gpu.gate.fitness import GpuStatus
from ci_gpu.gate.health import FAIL, PASS, SKIP, WARN, CheckResult, in_report_order
from ci_gpu.model.findings import Code, Finding, Level


def health(statuses: Sequence[GpuStatus], level: Level, way_around: str) -> Iterator[Finding]:
    shared: dict[CheckResult, list[str]] = {}
    for status in statuses:
        for result in status.health:
            shared.setdefault(result, []).append(status.gpu.id)
    for result in in_report_order(shared, [status.gpu for status in statuses]):
        ids = ",".join(shared[result])
        gpus = f"GPU {ids}" if len(shared[result]) == 1 else f"GPUs {ids}"
        name = result.check if len(shared[result]) == len(statuses) else f"{result.check} on {gpus}"
        if result.state == FAIL:
            message = f"{gpus} {'are' if ',' in ids else 'is'} not fit: {result.cause} (check {result.check})."
            yield Finding(
                Code.CHECK_FAILED, name, level, message, f"{result.remedy} {way_around}".strip(), result.reason
            )
        elif result.state == WARN:
            yield Finding(
                Code.CHECK_WARNED, name, Level.WARNING, f"{gpus}: {result.cause} (check {result.check}).", result.remedy
            )
        else:
            yield Finding(
                Code.CHECK_PASSED if result.state == PASS else Code.CHECK_SKIPPED,
                name,
                {PASS: Level.OK, SKIP: Level.SKIPPED}[result.state],
                f"{name}: {result.cause}.",
            )
