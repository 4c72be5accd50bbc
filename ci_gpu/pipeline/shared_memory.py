"""Looks after /dev/shm, once the leftovers are gone."""

from __future__ import annotations

from ci_gpu.gate import scratch
from ci_gpu.gate.assessment import Assessment
from ci_gpu.host import shm
from ci_gpu.pipeline.run_state import Scratch
from ci_gpu.pipeline.session import Session


def tidy(session: Session, assessment: Assessment, may_delete: bool) -> None:
    node, settings = session.node, session.settings
    found, deleted, doomed = node.call(shm.unreferenced), [], []
    if found:
        ended = [ending.holder for ending in session.state.endings.values() if ending.gone]
        doomed = scratch.left_by(found, ended)
        if settings.sweep_shm:
            doomed = [*dict.fromkeys(doomed + scratch.sweepable(found, assessment.table, assessment.running_since))]
        deleted = node.call(shm.delete, doomed) if may_delete and not settings.dry_run else []
    gone = set(deleted)
    left, sweepable = [each for each in found if each not in gone], []
    if left and not settings.sweep_shm:
        sweepable = scratch.sweepable(left, assessment.table, assessment.ownership.oldest_running_work())
    session.state.scratch = Scratch(tuple(deleted), tuple(left), *shm.fullness(), tuple(sweepable))
