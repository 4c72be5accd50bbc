"""Waits for memory to come back, for no longer than that could help."""

from __future__ import annotations

import math
import time

from ci_gpu.judge.gate import BUSY, Standing
from ci_gpu.judge.view import View
from ci_gpu.model import Process
from ci_gpu.stages.kill import kill
from ci_gpu.stages.session import Session

# No driver announces freed memory, so we ask: at once, then at a twentieth of the time waited so far.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.002, 0.5
STUCK_PATIENCE = 10.0  # seconds for a process that was in state D before we came, and has not run since
QUIET_TIMEOUT = 15.0  # seconds in which no memory comes back and nothing is exiting


def verify(session: Session, view: View) -> View:
    settings = session.settings
    began = time.monotonic()
    last_busy: dict[str, float] = {}
    progress = _Progress(view)
    while not view.enough and not settings.dry_run:
        now, awaited = time.monotonic(), {}
        for standing in view.standings:
            gpu = standing.gpu.id
            if standing.reason == BUSY and now < began + settings.wait_busy:
                awaited[gpu], last_busy[gpu] = began + settings.wait_busy, now
            # What a neighbour frees at the last moment needs its own time to drain.
            patience = min(settings.release_timeout, STUCK_PATIENCE if _long_stuck(session, standing) else math.inf)
            ends = last_busy.get(gpu, began) + patience
            # In a pod, the last one may still be in its grace period, where we cannot see it.
            if view.table.visibility.complete and "release_timeout" not in settings.given:
                ends = min(ends, progress.last_seen(gpu) + QUIET_TIMEOUT)
            if standing.draining and now < ends:
                awaited[gpu] = max(ends, awaited.get(gpu, 0))
        if not awaited:
            break
        session.waiting(f"memory on GPU {', '.join(awaited)}")
        pause = min(max((now - began) / 20, SHORTEST_PAUSE), LONGEST_PAUSE)
        time.sleep(min(pause, max(awaited.values()) - now))
        view = kill(session, session.glance())  # a job that ends meanwhile may leave something behind
        progress.note(view)
    return view


class _Progress:
    """Remembers when each GPU last gave a reason to think that its memory will come back."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._times = {standing.gpu.id: time.monotonic() for standing in view.standings}

    def note(self, view: View) -> None:
        before, self._view = self._view, view
        counted = {standing.gpu.id: standing.counted for standing in before.standings}
        # A process that is slow to exit may show no device any more. Others exit all the time, and prove nothing.
        is_exiting = view.table is not before.table and any(_is_still_exiting(each, before) for each in view.table)
        for standing in view.standings:
            has_fallen = standing.counted < counted[standing.gpu.id]
            if has_fallen or is_exiting or not standing.draining or any(h.process.dying for h in standing.holders):
                self._times[standing.gpu.id] = time.monotonic()

    def last_seen(self, gpu: str) -> float:
        return self._times[gpu]


def _is_still_exiting(process: Process, before: View) -> bool:
    was = before.table.by_pid.get(process.pid)
    return bool(was and was.dying and process.dying and was.key == process.key and was.cpu != process.cpu)


def _long_stuck(session: Session, standing: Standing) -> bool:
    assert session.outcome.first
    at_first = session.outcome.first.table.by_pid
    stuck = [
        holder.use.sizes[standing.gpu.id] or 0
        for holder in standing.holders
        if holder.process.stuck
        and (was := at_first.get(holder.process.pid))
        and was.stuck
        and was.cpu == holder.process.cpu
    ]
    return sum(stuck) > standing.limit
