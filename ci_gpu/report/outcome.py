"""The word that leads a report for people. It says more than `status` where that would mislead."""

from __future__ import annotations

from ci_gpu.config.commands import COMMANDS
from ci_gpu.model.findings import Blame, Code, Reason
from ci_gpu.model.report import Report
from ci_gpu.ownership.evidence import Kind

BUSY = "busy"
FAULTS: dict[str, str] = {Blame.HARDWARE: "hardware fault", Blame.APPLICATION: "application fault"}
NOT_WORK = (Code.CANCELLED, Code.INTERNAL_ERROR, Code.PORT_TAKEN, Code.SURVIVOR_STUCK, Code.SURVIVOR_ZOMBIE)


def is_only_busy(report: Report) -> bool:
    """Says whether a command that does not gate found nothing worse than GPUs that jobs or people are using."""
    command = COMMANDS.get(report.command)
    if report.ok or not command or command.gates:
        return False
    if report.hosts:
        failed = [host for host in report.hosts if not host.ok]
        return bool(failed) and all(map(is_only_busy, failed))
    unfit = [gpu for gpu in report.gpus if gpu.in_scope and not gpu.fit]
    return (
        bool(unfit)
        and all(gpu.reason is Reason.BUSY and gpu.was_judged for gpu in unfit)
        and not any(row.kind == Kind.LEFTOVER.value and not row.fate.startswith("ended") for row in report.processes)
        and not any(finding.code in NOT_WORK for stage in report.stages for finding in stage.findings)
    )


def status_word(report: Report) -> str:
    if report.fault in FAULTS and not report.exit_status:
        return FAULTS[report.fault]
    return BUSY if is_only_busy(report) else report.status
