"""Ends the targets, all at once, and scans again until none comes back."""

from __future__ import annotations

import signal
import time
from collections.abc import Iterable

from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.holders import Holder
from ci_gpu.host import signals
from ci_gpu.model.findings import Code, Finding, Level
from ci_gpu.model.process import Process
from ci_gpu.ownership.known_programs import MPS_DAEMON
from ci_gpu.pipeline.containers import Stopping, new_container_targets
from ci_gpu.pipeline.run_state import Ending, Signal
from ci_gpu.pipeline.session import Session

# Seconds that a process found in state D gets, to show that it was only waiting for a disk.
STUCK_AFTER = 0.25


def kill(session: Session, assessment: Assessment) -> Assessment:
    if session.settings.dry_run or not (assessment.targets or assessment.container_targets):
        return assessment
    if session.settings.dump:
        from ci_gpu.pipeline.dump import dump

        assessment = dump(session, assessment)
    from ci_gpu.pipeline import build_locks

    locks: build_locks.Held = {}
    grace_ends = time.monotonic() + session.settings.term_grace
    give_up = grace_ends + session.settings.kill_wait
    while (fresh := _new_targets(session, assessment)) or new_container_targets(session, assessment):
        locks.update(build_locks.held_by(session, assessment, fresh))
        _end_mps_clients(session, assessment, fresh)
        stopping = Stopping(session)
        round_ = _Round(session, stopping.take(fresh, assessment))
        if round_.terminate(grace_ends):
            # While their parents live, children started since the last scan can still be told for what they are.
            assessment = session.scan()
            late = _new_targets(session, assessment)
            locks.update(build_locks.held_by(session, assessment, late))
            round_.add(stopping.take(late, assessment))
        round_.finish(max(give_up, time.monotonic() + min(session.settings.kill_wait, STUCK_AFTER)))
        began = time.monotonic()
        stopping.finish()
        give_up += time.monotonic() - began  # what a failed engine leaves must still get its signals
        assessment = session.scan()
        if time.monotonic() > give_up + STUCK_AFTER:
            break
    if locks:
        build_locks.warn(session, locks)
    return assessment


def _new_targets(session: Session, assessment: Assessment) -> list[Holder]:
    return [holder for holder in assessment.targets if holder.process.key not in session.state.endings]


def _end_mps_clients(session: Session, assessment: Assessment, targets: list[Holder]) -> None:
    daemons = [process for process in assessment.table if process.name.startswith(MPS_DAEMON)]
    if not (daemons and targets):
        return
    from ci_gpu.host import mps

    # The daemon's own variables may be closed to us, but its clients must have had the same one.
    places = {each.env.get(mps.PIPES, "") for each in (*daemons, *(h.process for h in targets if h.holds))}
    pids = {holder.process.pid for holder in targets}
    complaints = [session.node.call(mps.terminate, pids, pipes) for pipes in sorted(places)[:3]]
    if all(complaints):
        message = f"MPS clients had to be ended without their control daemon: {complaints[0]}."
        session.node.problems.append(
            Finding(Code.MPS_FAILED, "MPS", Level.WARNING, message, "If other clients hang, restart the MPS daemon.")
        )


class _Round:
    """One round of SIGTERM and then SIGKILL, for the targets of one scan."""

    def __init__(self, session: Session, targets: list[Holder]) -> None:
        self._session, self._endings, self._call = session, session.state.endings, session.node.call
        self._processes: list[Process] = []
        self._stuck: set[tuple[int, int]] = set()
        self._began = time.monotonic()
        self.add(targets)

    def add(self, targets: list[Holder]) -> None:
        self._processes += [holder.process for holder in targets]
        self._endings.update({holder.process.key: Ending(holder) for holder in targets})
        self._stuck.update(holder.process.key for holder in targets if holder.process.stuck)

    def terminate(self, deadline: float) -> bool:
        """Sends the first signals. Gives True if some process has outlived its SIGTERM."""
        for process in self._processes:
            rude = process.ignores_term or process.key in self._stuck or time.monotonic() >= deadline
            self._send(process, signal.SIGKILL if rude else signal.SIGTERM)
        polite = [process for process in self._left() if self._endings[process.key].signal == "SIGTERM"]
        return not self._wait(polite, deadline)

    def finish(self, deadline: float) -> None:
        for process in self._left():
            if self._endings[process.key].signal != "SIGKILL":
                self._send(process, signal.SIGKILL)
        self._wait(self._left(), min(deadline, time.monotonic() + self._session.settings.kill_wait))

    def _left(self) -> list[Process]:
        return [p for p in self._processes if not (self._endings[p.key].gone or self._endings[p.key].refused)]

    def _send(self, process: Process, number: signal.Signals) -> None:
        ending = self._endings[process.key]._replace(signal=number.name)
        self._endings[process.key] = ending  # first, so that a cancelled run still tells of it
        state, allowed = self._session.state, self._call(signals.send, process, number)
        state.signals.append(Signal(time.monotonic() - state.began, process.pid, number.name, allowed))
        if not allowed:
            self._endings[process.key] = ending._replace(signal="", refused=True)

    def _wait(self, processes: Iterable[Process], deadline: float) -> bool:
        """Gives True if all have ended. They exit side by side, so waiting for each in turn costs only the slowest."""
        return not [process for process in processes if not self._wait_for(process, deadline)]

    def _wait_for(self, process: Process, deadline: float) -> bool:
        if process.state == "D" and not self._call(signals.wait, process, min(deadline, self._began + STUCK_AFTER)):
            now = self._call(signals.current, process)
            if now and now.state == "D" and now.cpu == process.cpu:
                self._stuck.add(process.key)
        if process.key in self._stuck:
            deadline = 0
        while not self._call(signals.wait, process, min(deadline, time.monotonic() + 1)):
            if time.monotonic() >= deadline:
                return False
            self._session.waiting(f"pid {process.pid} to exit")
        self._endings[process.key] = self._endings[process.key]._replace(gone=True)
        return True
