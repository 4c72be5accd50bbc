"""Runs a command's stages in order."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

from ci_gpu.config.commands import BURN, FORENSICS, KILL, PREFLIGHT, VERIFY, Command
from ci_gpu.config.settings import Settings
from ci_gpu.gate.assessment import Assessment
from ci_gpu.pipeline import job_start, probe, shared_memory
from ci_gpu.pipeline.kill import kill
from ci_gpu.pipeline.node import Node, Waiting
from ci_gpu.pipeline.run_state import RunState
from ci_gpu.pipeline.session import Session
from ci_gpu.pipeline.verify import verify
from ci_gpu.util.cancelling import Cancelled, cancellable
from ci_gpu.util.errors import UsageError


def _forensics(session: Session, assessment: Assessment) -> Assessment:
    if session.settings.after_job:
        from ci_gpu.pipeline.aftermath import examine

        examine(session, assessment)
    return assessment


def _verify(session: Session, assessment: Assessment) -> Assessment:
    if not session.settings.claim:
        return session.explained(verify(session, assessment))
    from ci_gpu.pipeline.claiming import claim

    return session.explained(claim(session, assessment))


def _preflight(session: Session, assessment: Assessment) -> Assessment:
    assessment = _probe(session, assessment)
    if not _has_remedy(session):
        return assessment
    from ci_gpu.pipeline.remedy import remedy

    session.state.before_remedy = assessment
    assessment, claims = remedy(session, assessment), session.state.claims
    if session.settings.claim and claims and not (claims.held or claims.refusal) and session.state.remedies:
        assessment = _probe(session, _verify(session, assessment))  # a cured GPU may be the one that was missing
    return assessment


def _probe(session: Session, assessment: Assessment) -> Assessment:
    """A job that has just claimed a GPU that fails the probe claims again."""
    assessment, claims = probe.probe(session, assessment), session.state.claims
    while claims and claims.is_new and not assessment.enough:
        claims.undo()
        assessment = probe.probe(session, _verify(session, session.scan()))
    return assessment


def _burn(session: Session, assessment: Assessment | None) -> None:
    from ci_gpu.pipeline.burn import burn

    burn(session, assessment)
    if _has_remedy(session) and session.state.final:
        from ci_gpu.pipeline.remedy import on_fault

        on_fault(session, session.state.final)


def _has_remedy(session: Session) -> bool:
    return session.state.command.quarantines and session.settings.has_remedy


# Every scan is gated, so preflight has only to probe, and to act on the result.
STEPS: Mapping[str, Callable[[Session, Assessment], Assessment]] = {
    FORENSICS: _forensics,
    KILL: kill,
    VERIFY: _verify,
    PREFLIGHT: _preflight,
}


def run(command: Command, settings: Settings, environ: Mapping[str, str], node: Node, waiting: Waiting) -> RunState:
    """It raises only UsageError. Whatever else happens becomes part of the state, and gets reported."""
    state = RunState(command, bool(settings.burn), node.problems)
    try:
        with cancellable():
            session = Session(node, settings, environ, waiting, state)
            probe.begin(session)
            assessment = None if command.only_burns and settings.cpu else session.scan()
            for stage in state.stages:
                if stage == BURN:
                    _burn(session, assessment)
                elif assessment:
                    assessment = STEPS[stage](session, assessment) if stage in STEPS else assessment
                    if stage == command.stages[-1] and node.is_real:
                        shared_memory.tidy(session, assessment, may_delete=command.ends_leftovers)
                    if stage == PREFLIGHT and settings.expect:
                        from ci_gpu.pipeline.expectations import check_expectations

                        check_expectations(session, assessment)
                state.seconds[stage] = time.monotonic() - state.began - sum(state.seconds.values())
            if state.claims:
                state.claims.confirm()
            if command.starts_a_job and state.final:
                job_start.remember(session, state.final)
    except Cancelled:
        state.cancelled = True
    except UsageError:
        raise
    except Exception as error:
        import traceback

        where = traceback.extract_tb(error.__traceback__)[-1]
        state.crash = f"{error!r} in {where.name}, line {where.lineno}"
        state.traceback = traceback.format_exc().splitlines()
    return state
