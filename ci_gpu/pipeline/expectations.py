"""Applies --expect to a run."""

from __future__ import annotations

from ci_gpu.config.expectations import DISK_FREE, Expectation
from ci_gpu.gate import expectations
from ci_gpu.gate.assessment import Assessment
from ci_gpu.host import disk
from ci_gpu.pipeline.session import Session


def check_expectations(session: Session, assessment: Assessment) -> None:
    """This is for the end of the gate, when ended leftovers have let go of their deleted files."""
    expected = _expected(session)
    needs_disk = any(each.subject == DISK_FREE for each in expected)
    room = disk.of_working_folder() if needs_disk else expectations.UNASKED_DISK
    session.state.comparisons = [expectations.compare(each, assessment, room) for each in expected]


def must_fail(session: Session, assessment: Assessment) -> bool:
    """Says whether an expectation will stop the job, however long it waits."""
    settings = session.settings
    is_enforced = session.state.command.gates and not (settings.warn_only or settings.fails_only_on_lasting_fault)
    if not (settings.expect and is_enforced) or assessment.inventory.is_unasked:
        return False
    return not expectations.can_be_met(_expected(session), assessment)


def suitable_gpus(session: Session, assessment: Assessment) -> set[str]:
    return expectations.suitable(_expected(session), assessment)


def _expected(session: Session) -> list[Expectation]:
    return [Expectation(*each) for each in session.settings.expect]  # on a fleet's host they are JSON's lists
