"""Warns of the build locks that the processes which we end leave behind. It never deletes one."""

from __future__ import annotations

import os
import shlex

from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.holders import Holder
from ci_gpu.host import build_locks
from ci_gpu.model.findings import Code, Finding, Level
from ci_gpu.model.process import Process
from ci_gpu.pipeline.session import Session

Held = dict[build_locks.Lock, Process]


def held_by(session: Session, assessment: Assessment, targets: list[Holder]) -> Held:
    """Gives the targets' locks. Call it before the first signal, while they still have their files open."""
    if not (targets and session.node.is_real):
        return {}
    locks = session.node.call(build_locks.held_by, [holder.process for holder in targets])
    held = {}
    for process in (holder.process for holder in targets):
        for lock in locks.get(process.pid, ()):
            container = assessment.table.container_of(process)
            held[build_locks.on_host(lock, container.mounts) if container else lock] = process
    return held


def warn(session: Session, held: Held) -> None:
    """Names each lock that has outlived its process."""
    endings = session.state.endings
    orphaned = [lock for lock, process in held.items() if process.key in endings and endings[process.key].gone]
    for lock in session.node.call(build_locks.remaining, orphaned):
        extension = os.path.basename(os.path.dirname(lock.path))
        message = (
            f"Pid {held[lock].pid} was ended while it built the PyTorch extension {extension}, "
            "and the next build would wait for ever on the lock that it left."
        )
        remedy = f"Delete the lock: rm {shlex.quote(lock.path)}"
        session.node.problems.append(Finding(Code.BUILD_LOCK_LEFT, f"lock {extension}", Level.WARNING, message, remedy))
