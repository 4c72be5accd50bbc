"""Resets the GPUs whose faults a reset can cure, where that harms no work."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Sequence

from ci_gpu.gate import idleness, lasting
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.fitness import GpuStatus
from ci_gpu.host import sudo
from ci_gpu.model.findings import Code, Finding, Level, Reason
from ci_gpu.model.gpu import Gpu, Unread
from ci_gpu.pipeline.session import Session
from ci_gpu.state import resets
from ci_gpu.state.shared import NotSharedError
from ci_gpu.util import programs
from ci_gpu.util.cancelling import Cancelled
from ci_gpu.vendors import kernel_log, vendor_of
from ci_gpu.vendors.checks import FAIL
from ci_gpu.vendors.protocol import ResetPlan

PAUSE = 30 * 60  # seconds between two resets of one GPU
MOST_CHARACTERS = 500


def curable(assessment: Assessment) -> list[Gpu]:
    """Includes those that --min-gpus drops, which would otherwise stay faulty for good."""
    faulty = lasting.by_gpu(assessment)
    return [status.gpu for status in assessment.statuses if status.gpu.id in faulty and _is_curable(status)]


def _is_curable(status: GpuStatus) -> bool:
    if status.fault:
        return status.fault.reset_may_cure
    failures = [result for result in status.health if result.state == FAIL]
    return all(each.reset_may_cure and not each.is_of_the_host for each in failures) and (
        bool(failures) or status.reason == Reason.STRANDED
    )


def reset(session: Session, assessment: Assessment) -> bool:
    """Says whether a reset was tried. All go in one command, so that no job can begin between two of them."""
    plans = []
    for gpu in curable(assessment):
        plan = vendor_of(gpu).reset_plan(gpu, assessment.inventory)
        if why := plan if isinstance(plan, str) else _obstacle(session, plan, assessment):
            _note(session, Code.REMEDY_WITHHELD, [gpu], f"was not reset, since {why}.")
        elif isinstance(plan, ResetPlan):
            plans.append(plan)
    if not plans:
        return False
    gpus = list({gpu.id: gpu for plan in plans for gpu in plan.gpus}.values())
    if not _record(session, gpus):
        return False
    session.node.release()  # a GPU cannot be reset while we have it open
    session.waiting("the reset")
    argv = [_program(plans[0]), *plans[0].arguments, ",".join(gpu.uuid or gpu.address for gpu in gpus)]
    timeout = session.settings.on_unhealthy_timeout
    try:
        env = {"PATH": programs.SYSTEM_PATH}
        result = sudo.run(argv, timeout) if os.geteuid() else programs.run(argv, timeout, env)
    except Cancelled:
        _note(session, Code.RESET_RAN, gpus, "was being reset when this run was cancelled.")
        raise
    if result.code == 0:
        session.state.was_reset.update(gpu.id for gpu in gpus)
        mark = session.node.call(kernel_log.mark)
        _record(session, gpus, succeeded=True, logged=None if isinstance(mark, Unread) else mark.when)
    said = " ".join(f"{result.out} {result.complaint}".split())[:MOST_CHARACTERS] or "nothing"
    outcome = "was reset" if result.code == 0 else "could not be reset"
    _note(session, Code.RESET_RAN, gpus, f"{outcome}. {plans[0].program} said: {said.rstrip('.')}.")
    return True


def _program(plan: ResetPlan) -> str:
    """Root runs nothing from a job's PATH."""
    return shutil.which(plan.program, path=programs.SYSTEM_PATH) or ""


def _obstacle(session: Session, plan: ResetPlan, assessment: Assessment) -> str:
    if work := idleness.work_on(plan.affected, assessment):
        return work
    if session.node.call(os.geteuid):
        return "that needs root, or --sudo"
    if not _program(plan):
        return f"the system has no {plan.program}"
    ago = time.monotonic() - max(resets.last(gpu.address).tried for gpu in plan.gpus)
    return f"the last reset was only {ago / 60:.0f} min ago; have the card checked" if ago < PAUSE else ""


def _record(session: Session, gpus: Sequence[Gpu], succeeded: bool = False, logged: float | None = None) -> bool:
    """Without a record, a GPU that a reset does not cure would be reset by every run."""
    try:
        for gpu in gpus:
            session.node.call(resets.record, gpu.address, succeeded, logged)
    except NotSharedError as error:
        _note(
            session,
            Code.NOT_SHARED,
            gpus,
            f"has a reset that cannot be shared with the host's other runs: {error}.",
            error.remedy,
        )
        return False
    return True


def _note(session: Session, code: Code, gpus: Sequence[Gpu], words: str, remedy: str = "") -> None:
    name = f"GPU {','.join(gpu.id for gpu in gpus)}"
    session.state.remedies.append(Finding(code, f"reset of {name}", Level.WARNING, f"{name} {words}", remedy))
