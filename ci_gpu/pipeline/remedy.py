"""Acts on a lasting fault: --on-fault at once, then a reset and --on-unhealthy, each in its turn on the host."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager

from ci_gpu.gate import idleness, lasting
from ci_gpu.gate.assessment import Assessment
from ci_gpu.model.findings import Code, Finding, Level, Reason, worst
from ci_gpu.model.gpu import Gpu
from ci_gpu.pipeline import reset
from ci_gpu.pipeline.probe import probe
from ci_gpu.pipeline.session import Session
from ci_gpu.state.shared import NotSharedError, SharedFolder
from ci_gpu.util import programs

# A command may run this tool, which must not react in its turn.
NO_REACTIONS = {"GPU_HYGIENE_ON_UNHEALTHY": "", "GPU_HYGIENE_ON_FAULT": "", "GPU_HYGIENE_RESET": ""}


def remedy(session: Session, assessment: Assessment) -> Assessment:
    settings = session.settings
    on_fault(session, assessment)
    if not ((settings.reset and reset.curable(assessment)) or _needs_command(session, assessment)):
        return assessment
    with _our_turn(session) as has_waited:
        if has_waited is None:
            return assessment
        session.node.become_thorough()  # work may have no memory yet, and run anywhere
        if has_waited:  # another run may have cured the fault
            assessment = _checked_again(session, assessment)
        # A job may begin during any wait or probe, so each remedy has a scan of its own just before it.
        if settings.reset and reset.curable(assessment):
            assessment = session.scan()
            if reset.reset(session, assessment):
                assessment = _checked_again(session, assessment)
        if _needs_command(session, assessment):
            assessment = session.scan()
            if _on_unhealthy(session, assessment):
                assessment = _checked_again(session, assessment)
    return assessment


def on_fault(session: Session, assessment: Assessment) -> None:
    """Runs that command, but only once."""
    faults, command = lasting.faults(assessment, session.settings), session.settings.on_fault
    if faults and command and not any(each.code is Code.ON_FAULT_RAN for each in session.state.remedies):
        gpus = [status.gpu for status in assessment.statuses if status.gpu.id in faults]
        _run(session, Code.ON_FAULT_RAN, "on-fault", command, gpus, faults)


def _needs_command(session: Session, assessment: Assessment) -> bool:
    return bool(session.settings.on_unhealthy and lasting.faults(assessment, session.settings))


@contextmanager
def _our_turn(session: Session) -> Iterator[bool | None]:
    """Says whether we had to wait for another run, or gives None if that did not end in time."""
    has_waited, timeout = False, session.settings.on_unhealthy_timeout

    def waiting() -> None:
        nonlocal has_waited
        if not has_waited:
            session.node.release()  # the other run cannot reset a GPU that we have open
        has_waited = True
        session.waiting("another run's reset or command")

    with ExitStack() as stack:
        try:
            folder = stack.enter_context(closing(SharedFolder(create=True)))
            is_ours = stack.enter_context(folder.lock("remedy.lock", timeout, waiting))
        except NotSharedError as error:
            message = f"The lock on resets and commands cannot be shared with the host's other runs: {error}."
            session.state.remedies.append(Finding(Code.NOT_SHARED, "lock", Level.WARNING, message, error.remedy))
            is_ours = True
        if not is_ours:
            message = f"A reset or --on-unhealthy did not run for this fault: another run was at it for {timeout:g} s."
            session.state.remedies.append(Finding(Code.REMEDY_WITHHELD, "lock", Level.WARNING, message))
        yield has_waited if is_ours else None


def _checked_again(session: Session, assessment: Assessment) -> Assessment:
    """Forgets the probe's results for the GPUs that were faulty or have been reset, and takes them anew."""
    if not session.settings.rechecks_after_command:
        return assessment
    for gpu in {*lasting.by_gpu(assessment), *session.state.was_reset}:
        session.state.probes.pop(gpu, None)
    return probe(session, session.scan(afresh=True))


def _on_unhealthy(session: Session, assessment: Assessment) -> bool:
    """Runs that command for the faulty GPUs on which it can harm no work. Says whether it ran."""
    faults = lasting.faults(assessment, session.settings)
    gpus = [status.gpu for status in assessment.statuses if status.gpu.id in faults]
    if lasting.is_of_the_host(assessment):
        work = dict.fromkeys(faults, idleness.work_on_host(assessment))
    else:
        work = {gpu.id: idleness.work_on([gpu], assessment) for gpu in gpus}
    for why in filter(None, dict.fromkeys(work.values())):
        subjects = _named({each: faults[each] for each in work if work[each] == why})
        advice = "A later run will try again. A command that harms no work belongs in --on-fault."
        message = f"The --on-unhealthy command did not run for {subjects}, since {why}."
        session.state.remedies.append(
            Finding(Code.REMEDY_WITHHELD, f"on-unhealthy for {subjects}", Level.WARNING, message, advice)
        )
    if free := {each: reason for each, reason in faults.items() if not work[each]}:
        session.node.release()  # a GPU cannot be reset while we have it open
        gpus = [gpu for gpu in gpus if gpu.id in free]
        _run(session, Code.ON_UNHEALTHY_RAN, "on-unhealthy", session.settings.on_unhealthy, gpus, free)
    return bool(free)


def _run(
    session: Session, code: Code, option: str, command: str, gpus: Sequence[Gpu], faults: Mapping[str, Reason]
) -> None:
    """Neither the command nor its output is shown: either may hold a secret."""
    env = {
        **os.environ,
        **NO_REACTIONS,
        "GPU_HYGIENE_GPUS": ",".join(gpu.id for gpu in gpus),
        "GPU_HYGIENE_UUIDS": ",".join(gpu.uuid for gpu in gpus if gpu.uuid),
        "GPU_HYGIENE_PCI": ",".join(dict.fromkeys(gpu.address for gpu in gpus if gpu.address)),
        "GPU_HYGIENE_REASON": str(worst(faults.values())),
    }
    session.waiting(f"the --{option} command")
    began = time.monotonic()
    end = "was cancelled"
    try:
        status = programs.run(["/bin/sh", "-c", command], session.settings.on_unhealthy_timeout, env).code
        end = "ran out of time" if status is None else f"exited {status}"
    finally:
        message = f"The --{option} command ran for {_named(faults)}, and {end} after {time.monotonic() - began:.0f} s."
        session.state.remedies.append(Finding(code, option, Level.WARNING, message))


def _named(faults: Mapping[str, Reason]) -> str:
    return ", ".join(f"{f'GPU {gpu}' if gpu else 'the host'} ({reason})" for gpu, reason in faults.items())
