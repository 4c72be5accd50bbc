"""Whether the next job would fail here too. Only that may take a runner out."""

from __future__ import annotations

from ci_gpu.config.settings import Settings
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.fitness import GpuStatus
from ci_gpu.gate.health import FAIL
from ci_gpu.model.findings import Reason
from ci_gpu.model.gpu import IDLE_BYTES


def faults(assessment: Assessment, settings: Settings) -> dict[str, Reason]:
    """Gives each lasting fault's reason by GPU, or under "" the host's. It gives none if the gate would pass."""
    if assessment.inventory.is_unasked:
        return {}
    if not assessment.statuses:
        if fault := assessment.inventory.fault:
            return {"": fault.reason} if _is_the_hosts(fault.may_be_set_up, assessment) else {}
        return {"": Reason.HARDWARE} if not assessment.inventory.gpus and settings.if_no_gpu == "fail" else {}
    found = by_gpu(assessment)
    in_reach = assessment.needed <= len(assessment.statuses)
    return found if in_reach and len(assessment.statuses) - len(found) < assessment.needed else {}


def by_gpu(assessment: Assessment) -> dict[str, Reason]:
    """Gives the reason of each GPU that will stay unfit, even if the gate passes on the others."""
    if assessment.inventory.is_unasked:
        return {}
    return {status.gpu.id: status.reason for status in assessment.statuses if _lasts(status, assessment)}


def is_of_the_host(assessment: Assessment) -> bool:
    """Whether a remedy would have to reach every GPU, as a reboot or a reloaded driver does."""
    failures = [result for status in assessment.statuses for result in status.health if result.state == FAIL]
    return bool(assessment.inventory.fault) or not assessment.statuses or any(each.is_of_the_host for each in failures)


def _lasts(status: GpuStatus, assessment: Assessment) -> bool:
    if status.fault:
        return status.gpu.present and _is_the_hosts(status.fault.may_be_set_up, assessment)
    if status.reason == status.crowding == Reason.STRANDED:  # a job may set itself a limit that no GPU meets
        return status.is_waited_out and status.counted > IDLE_BYTES
    if failures := [result for result in status.health if result.state == FAIL]:
        return any(result.is_lasting and _is_the_hosts(result.may_be_set_up, assessment) for result in failures)
    return status.reason not in (Reason.NONE, Reason.BUSY)


def _is_the_hosts(may_be_set_up: bool, assessment: Assessment) -> bool:
    """A job's own container may simply have been started without GPUs."""
    return not (may_be_set_up and assessment.table.visibility.contained and not assessment.runners)
