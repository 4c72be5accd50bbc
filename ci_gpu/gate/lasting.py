"""Whether the next job would fail here too. Only that may take a runner out."""

from __future__ import annotations

from ci_gpu.config.settings import Settings
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.fitness import GpuStatus
from ci_gpu.gate.usage import IDLE_BYTES
from ci_gpu.model.findings import Fault, Reason


def faults(assessment: Assessment, settings: Settings) -> dict[str, Reason]:
    """Gives each lasting fault's reason by GPU, or under "" the host's. It gives none if the gate would pass."""
    if not assessment.statuses:
        if fault := assessment.inventory.fault:
            return {"": fault.reason} if _is_the_hosts(fault, assessment) else {}
        return {"": Reason.HARDWARE} if not assessment.inventory.gpus and settings.if_no_gpu == "fail" else {}
    found = {status.gpu.id: status.reason for status in assessment.statuses if _lasts(status, assessment)}
    in_reach = assessment.needed <= len(assessment.statuses)
    return found if in_reach and len(assessment.statuses) - len(found) < assessment.needed else {}


def _lasts(status: GpuStatus, assessment: Assessment) -> bool:
    if status.fault:
        return status.gpu.present and _is_the_hosts(status.fault, assessment)
    if status.reason == status.crowding == Reason.STRANDED:  # a job may set itself a limit that no GPU meets
        return status.counted > IDLE_BYTES
    return status.reason not in (Reason.NONE, Reason.BUSY)


def _is_the_hosts(fault: Fault, assessment: Assessment) -> bool:
    """A job's own container may simply have been started without GPUs."""
    return not (fault.may_be_set_up and assessment.table.visibility.contained and not assessment.runners)
