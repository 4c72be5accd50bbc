"""Words how the machine compares with --expect."""

from __future__ import annotations

from ci_gpu.config.expectations import DISK_FREE, DRIVER, GPUS, MODEL
from ci_gpu.gate.expectations import Comparison
from ci_gpu.model.disk import Disk
from ci_gpu.model.findings import Code, Finding, Level
from ci_gpu.model.gpu import Unread
from ci_gpu.report import text

_REMEDIES = {
    DRIVER: "Install such a driver here, or run the job on a runner that has one.",
    GPUS: "Check the job's device mask and the host's GPUs, or run the job on another runner.",
    MODEL: "Run the job on a runner that has such GPUs.",
    DISK_FREE: "Check that disk and make room on it, or run the job on another runner.",
}


def finding(comparison: Comparison, level: Level) -> Finding:
    expectation, name = comparison.expectation, f"expect {comparison.expectation}"
    if comparison.is_met:
        return Finding(Code.EXPECTATION_MET, name, Level.OK, f"{expectation} holds: {_seen(comparison)}.")
    message = f"The job expects {expectation}, but {_seen(comparison)}."
    return Finding(Code.EXPECTATION_UNMET, name, level, message, _REMEDIES[expectation.subject])


def _seen(comparison: Comparison) -> str:
    seen = comparison.seen
    if isinstance(seen, Unread):
        return seen.why
    if isinstance(seen, Disk):
        return f"the disk of {seen.folder} has {text.size(seen.free)} free, of {text.size(seen.total)}"
    if isinstance(seen, int):
        return f"it has {text.count(seen, 'GPU')}"
    return f"the {comparison.expectation.subject} is {text.some(seen, joint=' and ')}"
