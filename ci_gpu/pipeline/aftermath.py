"""Finds out what happened to this job's GPUs. It runs before anything is ended, which would add Xids of its own."""

from __future__ import annotations

import math
import time

from ci_gpu.gate import aftermath
from ci_gpu.gate.assessment import Assessment
from ci_gpu.model.findings import Blame
from ci_gpu.model.gpu import Unread
from ci_gpu.model.incident import Incident, LogLine
from ci_gpu.model.process import TICKS
from ci_gpu.pipeline.job_start import note_of
from ci_gpu.pipeline.session import Session
from ci_gpu.state import resets
from ci_gpu.vendors import kernel_log, vendor_of

NO_START = (
    "No earlier `run` of this job is on record, so its counters cannot be compared, and any narrower mask is not known."
)
UNASKED = "The driver could not be asked."


def examine(session: Session, assessment: Assessment) -> None:
    note = note_of(session, assessment)
    start = note.read() if note else None
    since = start.when if start else _job_began(assessment)
    selected = [status.gpu for status in assessment.statuses]
    given = [gpu for gpu in assessment.inventory.gpus if start and gpu.id in start.given]
    gpus = [gpu for gpu in given if gpu in selected] or given or selected
    lines, gap = _log(session, start.logged if start else since, assessment.table.visibility.contained)
    incidents = aftermath.killed_for_memory(lines, assessment)
    is_unasked = assessment.inventory.is_unasked
    if start and not is_unasked:
        sound = [gpu for gpu, before in start.gpus.items() if gpu in start.given and before.was_sound]
        incidents += aftermath.vanished(sound, start.is_masked, assessment)
    for gpu in gpus:
        incidents += vendor_of(gpu).logged(gpu, lines) if gpu.address else ()
        before = start.gpus.get(gpu.id) if start else None
        if gpu.address and resets.last(gpu.address).succeeded > since > -math.inf:
            blame = Blame.NONE if before and not before.was_sound else Blame.HARDWARE  # for a fault from before the job
            incidents.append(Incident(blame, "gpu-hygiene reset it", gpu.id))
        if start and before and not is_unasked:
            incidents += aftermath.counted(gpu, before.counters)
            incidents += aftermath.new_fault(gpu, start.skipped, assessment) if before.was_sound else ()
    gaps = [each for each in (gap, UNASKED * is_unasked, "" if start else NO_START) if each]
    session.state.aftermath = aftermath.judge(incidents, not (gap or is_unasked), gaps, assessment)


def _job_began(assessment: Assessment) -> float:
    """Gives a time on the monotonic clock, which unlike a process's start leaves out any time spent suspended."""
    table, jobs = assessment.table, assessment.ownership.context.jobs.own
    starts = [job.started for job in jobs if job.start_is_known]
    if not starts and table.visibility.contained and any(job.system.is_job_container(table.me.env) for job in jobs):
        starts = [min(process.started for process in table)]
    return min(starts, default=-math.inf) / TICKS - (time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic())


def _log(session: Session, since: float, is_contained: bool) -> tuple[list[LogLine], str]:
    """Gives the kernel's lines since then, and says why they may not be all."""
    if since == -math.inf:
        return [], "It is not known when this job began, so the kernel log was not read."
    answer = session.node.call(kernel_log.lines_since, since)
    if isinstance(answer, Unread):
        advice = (
            "The completed hook, which runs on the host, may see more."
            if is_contained
            else "Set --sudo, or kernel.dmesg_restrict=0."
        )
        return [], f"{answer.why[0].upper()}{answer.why[1:]}. {advice}"
    lines, is_whole = answer
    return lines, "" if is_whole else "The kernel log no longer reaches back to the job's start."
