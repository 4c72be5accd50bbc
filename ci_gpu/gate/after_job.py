"""What a cleaning after a job does not hold against that job: other work, which it was right to leave alone."""

from __future__ import annotations

from ci_gpu.config.commands import Command
from ci_gpu.config.settings import Settings
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.holders import ContainerHolder, Holder
from ci_gpu.model.findings import Reason
from ci_gpu.ownership.evidence import Kind


def only_cleans_up(command: Command, settings: Settings) -> bool:
    """Whether the run follows a job, and admits no other."""
    return settings.after_job and command.ends_leftovers and not command.gates


def neighbours_gpus(assessment: Assessment, command: Command, settings: Settings) -> frozenset[str]:
    """Gives the healthy GPUs that are busy with spared work alone. Memory that nobody is seen to own is not that."""
    return frozenset(
        status.gpu.id
        for status in (assessment.statuses if only_cleans_up(command, settings) else ())
        if status.reason == Reason.BUSY
        and (status.holders or status.claim)
        and not any(each.judgement.kind is Kind.LEFTOVER for each in status.holders)
    )


def neighbours_ports(assessment: Assessment, command: Command, settings: Settings) -> frozenset[int]:
    """Gives the taken ports on which no leftover listens."""
    if not only_cleans_up(command, settings):
        return frozenset()
    holders: list[ContainerHolder | Holder] = [*assessment.containers, *assessment.holders]
    return assessment.taken_ports - {
        port for each in holders if each.judgement.kind is Kind.LEFTOVER for port in each.ports
    }
