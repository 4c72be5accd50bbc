"""Waits for memory to come back, for no longer than that could help."""

from __future__ import annotations

import math
import time

from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.fitness import GpuStatus
from ci_gpu.model.findings import Reason
from ci_gpu.model.process import Process
from ci_gpu.pipeline.kill import kill
from ci_gpu.pipeline.session import Session

# No driver announces freed memory, so we ask: at once, then at a twentieth of the time waited so far.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.002, 0.5
STUCK_TIMEOUT = 10.0  # seconds for a process that was in state D before we came, and has not run since
QUIET_TIMEOUT = 15.0  # seconds in which no memory comes back and nothing is exiting


def verify(session: Session, assessment: Assessment) -> Assessment:
    settings = session.settings
    began = time.monotonic()
    last_busy: dict[str, float] = {}
    progress = _Progress(assessment)
    while not assessment.enough and not settings.dry_run:
        now, awaited = time.monotonic(), {}
        for status in assessment.statuses:
            gpu = status.gpu.id
            if status.reason == Reason.BUSY and now < began + settings.wait_busy:
                awaited[gpu], last_busy[gpu] = began + settings.wait_busy, now
            # What a neighbour frees at the last moment needs its own time to drain.
            timeout = min(settings.release_timeout, STUCK_TIMEOUT if _long_stuck(session, status) else math.inf)
            ends = last_busy.get(gpu, began) + timeout
            # In a pod, the last one may still be in its grace period, where we cannot see it.
            if assessment.table.visibility.complete and "release_timeout" not in settings.given:
                ends = min(ends, progress.last_seen(gpu) + QUIET_TIMEOUT)
            if status.draining and now < ends:
                awaited[gpu] = max(ends, awaited.get(gpu, 0))
        if not awaited:
            break
        session.waiting(f"memory on GPU {', '.join(awaited)}")
        pause = min(max((now - began) / 20, SHORTEST_PAUSE), LONGEST_PAUSE)
        time.sleep(min(pause, max(awaited.values()) - now))
        assessment = kill(session, session.poll_gpus())  # a job that ends meanwhile may leave something behind
        progress.note(assessment)
    return assessment


class _Progress:
    """Remembers when each GPU last gave a reason to think that its memory will come back."""

    def __init__(self, assessment: Assessment) -> None:
        self._assessment = assessment
        self._times = {status.gpu.id: time.monotonic() for status in assessment.statuses}

    def note(self, assessment: Assessment) -> None:
        before, self._assessment = self._assessment, assessment
        counted = {status.gpu.id: status.counted for status in before.statuses}
        # A process that is slow to exit may show no device any more. Others exit all the time, and prove nothing.
        is_exiting = assessment.table is not before.table and any(
            _is_still_exiting(each, before) for each in assessment.table
        )
        for status in assessment.statuses:
            has_fallen = status.counted < counted[status.gpu.id]
            if has_fallen or is_exiting or not status.draining or any(h.process.dying for h in status.holders):
                self._times[status.gpu.id] = time.monotonic()

    def last_seen(self, gpu: str) -> float:
        return self._times[gpu]


def _is_still_exiting(process: Process, before: Assessment) -> bool:
    was = before.table.by_pid.get(process.pid)
    return bool(was and was.dying and process.dying and was.key == process.key and was.cpu != process.cpu)


def _long_stuck(session: Session, status: GpuStatus) -> bool:
    assert session.state.first
    at_first = session.state.first.table.by_pid
    stuck = [
        holder.use.sizes[status.gpu.id] or 0
        for holder in status.holders
        if holder.process.stuck
        and (was := at_first.get(holder.process.pid))
        and was.stuck
        and was.cpu == holder.process.cpu
    ]
    return sum(stuck) > status.limit
