"""Whether anyone works on a GPU, selected or not. A probe, a reset and --on-unhealthy all need to know."""

from __future__ import annotations

from collections.abc import Sequence

from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.fitness import closed_to_us
from ci_gpu.model.gpu import IDLE_BYTES, Gpu
from ci_gpu.model.process import Process
from ci_gpu.ownership.evidence import Kind
from ci_gpu.ownership.known_programs import GPU_DAEMONS, MPS_DAEMON


def is_idle(gpu: Gpu, assessment: Assessment) -> bool:
    """Says whether it has no compute context and no unexplained memory. A desktop may draw on it."""
    uses = [use for use in assessment.usage.uses.values() if gpu.id in use.sizes]
    listed = [each for each in gpu.driver_processes if each.pid not in assessment.usage.gone]
    if any(use.computes and not use.only_draws for use in uses) or not all(each.only_draws for each in listed):
        return False
    drawn = sum(use.sizes[gpu.id] or 0 for use in uses)
    return gpu.used is not None and gpu.used - gpu.system_share - drawn <= IDLE_BYTES


def work_on(gpus: Sequence[Gpu], assessment: Assessment) -> str:
    """Says what wanted work is on these GPUs' cards, or may be there unseen. It gives nothing if there is none."""
    table, addresses = assessment.table, {gpu.address for gpu in gpus if gpu.address}
    for gpu in (each for each in assessment.inventory.gpus if each in gpus or each.address in addresses):
        if gpu.id in assessment.claimed_by:
            return f"{assessment.claimed_by[gpu.id]} has claimed GPU {gpu.id}"
        for pid, use in assessment.usage.uses.items():
            # A faulty GPU lists no process, so one that is listed on another GPU may work on this one too.
            may_be_there = use.vague or not use.seen or gpu.file in table.by_pid[pid].mapped
            is_there = gpu.id in use.sizes or (may_be_there and bool(gpu.fault))
            if is_there and use.computes and _is_wanted_work(table.by_pid[pid], assessment):
                return f"pid {pid} works on GPU {gpu.id}"
        may_be_used = gpu.used is None or gpu.used - gpu.system_share > IDLE_BYTES or gpu.driver_processes
        if may_be_used and not table.visibility.complete:
            return f"a process that is not visible from here may work on GPU {gpu.id}"
        if may_be_used and (closed_to_us(table, gpu) or (gpu.used is None and _has_a_closed_job(assessment))):
            return f"another user's process may work on GPU {gpu.id}, which --sudo would show"
    return ""


def work_on_host(assessment: Assessment) -> str:
    """Is like `work_on`, for all of the host's GPUs."""
    if not assessment.table.visibility.complete:
        return "not all of the host's processes are visible from here"
    for pid, use in assessment.usage.uses.items():
        if use.computes and _is_wanted_work(assessment.table.by_pid[pid], assessment):
            return f"pid {pid} works on a GPU"
    return work_on(assessment.inventory.gpus, assessment)


def _has_a_closed_job(assessment: Assessment) -> bool:
    """Whether a job is running whose open files we may not see, as root's."""
    return any(job.top and job.top.denied and not job.own for job in assessment.ownership.context.jobs.running)


def _is_wanted_work(process: Process, assessment: Assessment) -> bool:
    """The driver's own daemons do no work, except that an MPS server does its clients'."""
    is_daemon = process.name.startswith(GPU_DAEMONS) and not process.name.startswith(MPS_DAEMON)
    return not (is_daemon or process.dying or assessment.ownership.of_process(process).kind is Kind.LEFTOVER)
