"""Words the health checks: a finding for each check and verdict, with the GPUs that share it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ci_gpu.judge.gate import Standing
from ci_gpu.judge.health import CHECKS, FAIL, PASS, SKIP, WARN, Result
from ci_gpu.report.value import OK, SKIPPED, WARNING, Finding


def health(standings: Sequence[Standing], level: str, way_around: str) -> Iterator[Finding]:
    shared: dict[Result, list[str]] = {}
    for standing in standings:
        for result in standing.health:
            shared.setdefault(result, []).append(standing.gpu.id)
    for result in sorted(shared, key=lambda each: list(CHECKS).index(each.check)):
        ids = ",".join(shared[result])
        gpus = f"GPU {ids}" if len(shared[result]) == 1 else f"GPUs {ids}"
        name = result.check if len(shared[result]) == len(standings) else f"{result.check} on {gpus}"
        if result.state == FAIL:
            message = f"{gpus} {'are' if ',' in ids else 'is'} not fit: {result.cause} (check {result.check})."
            yield Finding(name, level, message, f"{result.remedy} {way_around}".strip(), result.reason)
        elif result.state == WARN:
            yield Finding(name, WARNING, f"{gpus}: {result.cause} (check {result.check}).", result.remedy)
        else:
            yield Finding(name, {PASS: OK, SKIP: SKIPPED}[result.state], f"{name}: {result.cause}.")
