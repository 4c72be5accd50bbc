"""Checks --expect at the end of the gate, when ended leftovers have let go of their deleted files."""

from __future__ import annotations

from ci_gpu.config.expectations import DISK_FREE, Expectation
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.expectations import compare
from ci_gpu.host import disk
from ci_gpu.model.gpu import Unread
from ci_gpu.pipeline.session import Session


def check_expectations(session: Session, assessment: Assessment) -> None:
    expectations = [Expectation(*each) for each in session.settings.expect]  # on a fleet's host they are JSON's lists
    needs_disk = any(each.subject == DISK_FREE for each in expectations)
    room = disk.of_working_folder() if needs_disk else Unread("the disk was not asked")
    session.state.comparisons = [compare(each, assessment, room) for each in expectations]
