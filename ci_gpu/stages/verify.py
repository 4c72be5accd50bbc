"""Waits for memory to come back, for no longer than that could help."""

from __future__ import annotations

import math
import time

from ci_gpu.judge.gate import BUSY, Standing
from ci_gpu.judge.view import View
from ci_gpu.stages.kill import kill
from ci_gpu.stages.session import Session

# No driver announces freed memory, so we ask: at once, then at a twentieth of the time waited so far.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.002, 0.5
STUCK_PATIENCE = 10.0  # seconds for a process that was in state D before we came, and has not run since


def verify(session: Session, view: View) -> View:
    settings = session.settings
    began = time.monotonic()
    last_busy: dict[str, float] = {}
    while not view.enough and not settings.dry_run:
        now, awaited = time.monotonic(), {}
        for standing in view.standings:
            gpu = standing.gpu.id
            if standing.reason == BUSY and now < began + settings.wait_busy:
                awaited[gpu], last_busy[gpu] = began + settings.wait_busy, now
            # What a neighbour frees at the last moment needs its own time to drain.
            patience = min(settings.release_timeout, STUCK_PATIENCE if _long_stuck(session, standing) else math.inf)
            if standing.draining and now < (ends := last_busy.get(gpu, began) + patience):
                awaited[gpu] = max(ends, awaited.get(gpu, 0))
        if not awaited:
            break
        session.waiting(f"memory on GPU {', '.join(awaited)}")
        pause = min(max((now - began) / 20, SHORTEST_PAUSE), LONGEST_PAUSE)
        time.sleep(min(pause, max(awaited.values()) - now))
        view = kill(session, session.glance())  # a job that ends meanwhile may leave something behind
    return view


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
