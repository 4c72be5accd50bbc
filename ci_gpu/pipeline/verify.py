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
from ci_gpu.pipeline.stranded import QUIET_TIMEOUT, Stranded

# No driver announces freed memory, so we ask: at once, then at a twentieth of the time waited so far.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.002, 0.5
STUCK_TIMEOUT = 10.0  # seconds for a process that was in state D before we came, and has not run since
COURTESY_TIMEOUT = 2.0  # for what we have ended, when the gate must fail anyway, so that the report blames no more


def verify(session: Session, assessment: Assessment) -> Assessment:
    wait = Wait(session, assessment)
    while not session.settings.dry_run and (awaited := wait.deadlines(assessment)):
        assessment = wait.poll(awaited)
    return wait.end(assessment)


class Wait:
    """It knows which GPUs are still worth waiting for."""

    def __init__(self, session: Session, assessment: Assessment) -> None:
        self._session, self._settings = session, session.settings
        self.began, self.progress = time.monotonic(), _Progress(assessment)
        session.state.stops_waiting_busy = session.state.stops_waiting_busy or self.began + self._settings.wait_busy
        self.stranded = Stranded(session)
        self.may_help = False  # whether the last `deadlines` may yet bring enough fit GPUs
        self._last_busy: dict[str, float] = {}

    def poll(self, awaited: dict[str, float], what: str = "") -> Assessment:
        """Pauses, and looks again. `what` is for the log, if more than memory is awaited."""
        self._session.waiting(what or f"memory on GPU {', '.join(awaited)}")
        now = time.monotonic()
        pause = min(max((now - self.began) / 20, SHORTEST_PAUSE), LONGEST_PAUSE)
        time.sleep(max(min(pause, max(awaited.values()) - now), 0))
        return self._cleaned(self._session.poll_gpus())

    def after_rest(self, before: Assessment) -> Assessment:
        """Looks again after a long pause. What was busy `before` it may have been so until just now."""
        self.deadlines(before)
        self.progress.note(before)
        return self._cleaned(self._session.scan())

    def _cleaned(self, assessment: Assessment) -> Assessment:
        assessment = kill(self._session, assessment)  # a job that ends meanwhile may leave something behind
        self.progress.note(assessment)
        return assessment

    def end(self, assessment: Assessment) -> Assessment:
        """Marks the GPUs whose wait ran out, and remembers them for the next run."""
        statuses = tuple(each._replace(is_waited_out=False) for each in assessment.statuses)
        assessment = self._session.state.last = self._session.with_run_state(assessment._replace(statuses=statuses))
        if not self._settings.dry_run:
            self.stranded.store(assessment)
        return assessment

    def deadlines(self, assessment: Assessment) -> dict[str, float]:
        """Gives the end of the wait for each GPU that is awaited, and notes those whose wait has run out."""
        settings, state, now = self._settings, self._session.state, time.monotonic()
        busy, draining = {}, {}
        for status in assessment.statuses:
            gpu = status.gpu.id
            if status.reason == Reason.BUSY and now < state.stops_waiting_busy:
                busy[gpu], self._last_busy[gpu] = state.stops_waiting_busy, now
            is_loose = status.draining or status.reason == Reason.STRANDED
            if is_loose and not (settings.after_job and self.stranded.was_there(status)):
                draining[gpu] = self._end_of_wait(status, assessment)
        state.waited_out = {gpu for gpu, end in draining.items() if now >= end}
        draining = {gpu: end for gpu, end in draining.items() if now < end}
        awaited = {gpu: max(busy.get(gpu, 0), draining.get(gpu, 0)) for gpu in {**busy, **draining}}
        could_be_enough = len(assessment.fit) < assessment.needed <= len(assessment.fit) + len(awaited)
        self.may_help = could_be_enough and not self._fails_an_expectation(assessment)
        if not assessment.enough and (self.may_help or not state.command.gates):
            return awaited
        return self._beyond_the_verdict(assessment, draining, now)

    def _fails_an_expectation(self, assessment: Assessment) -> bool:
        if not self._settings.expect:
            return False
        from ci_gpu.pipeline.expectations import must_fail

        return must_fail(self._session, assessment)

    def _beyond_the_verdict(self, assessment: Assessment, draining: dict[str, float], now: float) -> dict[str, float]:
        """The verdict is settled. But a reaction must not come for memory that is only on its way back."""
        state, awaited = self._session.state, {}
        state.waited_out |= {each.gpu.id for each in assessment.statuses if self.stranded.was_waited_out(each)}
        for status in assessment.statuses:
            gpu = status.gpu.id
            if gpu not in draining or gpu in state.waited_out:
                continue
            if self._settings.has_reaction and status.reason == Reason.STRANDED:
                awaited[gpu] = draining[gpu]
            elif not assessment.enough and gpu in state.cleaned_gpus and now < self.began + COURTESY_TIMEOUT:
                awaited[gpu] = min(draining[gpu], self.began + COURTESY_TIMEOUT)
        return awaited

    def _end_of_wait(self, status: GpuStatus, assessment: Assessment) -> float:
        settings, gpu = self._settings, status.gpu.id
        timeout = min(settings.release_timeout, STUCK_TIMEOUT if _long_stuck(self._session, status) else math.inf)
        # What a neighbour frees at the last moment needs its own time to drain.
        end = self._last_busy.get(gpu, self.began) + timeout
        # In a pod, the last one may still be in its grace period, where we cannot see it.
        if assessment.table.visibility.complete and "release_timeout" not in settings.given:
            return min(end, self.progress.last_seen(gpu) + QUIET_TIMEOUT)
        return end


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
            has_fallen = status.counted < counted.get(status.gpu.id, math.inf)
            is_leaving = any(each.process.dying and not each.process.stuck for each in status.holders)
            if has_fallen or is_exiting or is_leaving or not status.draining:
                self._times[status.gpu.id] = time.monotonic()

    def last_seen(self, gpu: str) -> float:
        return self._times.setdefault(gpu, time.monotonic())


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
