"""Looks after /dev/shm, once the leftovers are gone."""

from __future__ import annotations

from ci_gpu.host import shm
from ci_gpu.judge import scratch
from ci_gpu.judge.view import View
from ci_gpu.outcome import Scratch
from ci_gpu.stages.session import Session


def tidy(session: Session, view: View, may_delete: bool) -> None:
    node, settings = session.node, session.settings
    found, deleted, doomed = node.call(shm.unreferenced), [], []
    if found:
        ended = [ending.holder for ending in session.outcome.endings.values() if ending.gone]
        doomed = scratch.left_by(found, ended)
        if settings.sweep_shm:
            doomed = [*dict.fromkeys(doomed + scratch.sweepable(found, view.table, view.running_since))]
        deleted = node.call(shm.delete, doomed) if may_delete and not settings.dry_run else []
    left = set(found) - set(deleted)
    session.outcome.scratch = Scratch(tuple(deleted), tuple(each for each in found if each in left), *shm.fullness())
