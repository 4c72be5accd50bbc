"""Stores, for --after-job, which GPUs this job has and how their counters stood."""

from __future__ import annotations

import time

from ci_gpu.gate.assessment import Assessment
from ci_gpu.model.findings import SICK
from ci_gpu.pipeline.session import Session
from ci_gpu.state.job_start import GpuAtStart, JobNote, JobStart
from ci_gpu.vendors import kernel_log, vendor_of


def note_of(session: Session, assessment: Assessment) -> JobNote | None:
    key = assessment.ownership.context.jobs.our_key
    return JobNote(key, session.environ) if key and session.settings.keeps_state else None


def remember(session: Session, assessment: Assessment) -> None:
    """A later `run` of the job may change its GPUs, but the time and the counters stay the first's."""
    if session.settings.dry_run or session.settings.after_job or not (note := note_of(session, assessment)):
        return
    if assessment.inventory.is_unasked:  # nothing is known of the GPUs
        return
    selected = assessment.selected
    may_be_narrowed = assessment.enough and session.settings.may_drop_gpus
    given = tuple(status.gpu.id for status in (assessment.fit if may_be_narrowed else selected))
    is_narrowed = len(given) < len(selected)
    gpus = {
        status.gpu.id: GpuAtStart(status.reason not in SICK, vendor_of(status.gpu).counters(status.gpu))
        for status in selected
    }
    is_masked, skipped = is_narrowed or assessment.selection.masked, tuple(session.settings.skip_check)
    start = JobStart(time.monotonic(), given, is_masked, gpus, _log_time(session, assessment), skipped)
    if first := note.read():
        start = first._replace(gpus={**gpus, **first.gpus})
        if is_masked:
            # Two masks that share no GPU are those of two steps. Otherwise the later one is the narrower.
            is_another = first.is_masked and not is_narrowed and not set(given) & set(first.given)
            start = start._replace(given=first.given * is_another + given, is_masked=True)
    if start != first:
        note.write(start)


def _log_time(session: Session, assessment: Assessment) -> float:
    """Gives the present on the kernel log's clock. The driver's worker process has read the log, if this user may."""
    marks: list[object] = [gpu.reading(kernel_log.Mark) for gpu in assessment.inventory.gpus]
    if session.settings.sudo and not any(marks):
        marks = [session.node.call(kernel_log.mark)]
    return max((each.when for each in marks if isinstance(each, kernel_log.Mark)), default=time.monotonic())
