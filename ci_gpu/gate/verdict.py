"""The verdict of a run, on one host or on a fleet. Its status and its exit status are decided here and nowhere else."""

from __future__ import annotations

from collections.abc import Mapping

from ci_gpu.model.findings import Level, Reason, Status
from ci_gpu.util.errors import CANCELLED_EXIT_STATUS
from ci_gpu.util.tuples import NamedTuple


class Verdict(NamedTuple):
    """It is made once, before any report, and every report only repeats it."""

    status: Status
    exit_status: int
    reason: Reason = Reason.NONE
    lasting_faults: Mapping[str, Reason] = {}  # by GPU, or under "" the host's
    clean_gpus: tuple[str, ...] = ()
    visible_devices: str = ""
    exported: Mapping[str, str] = {}
    export_failure: str = ""  # why the job could not be given its new mask

    @property
    def blocking_level(self) -> Level:
        """The level of a finding that stands in the job's way. It is an error only if it fails the command."""
        return Level.WARNING if self.exit_status in (0, CANCELLED_EXIT_STATUS) else Level.ERROR


def decide(
    *, passed: bool, degraded: bool, ended_something: bool, cancelled: bool, may_fail: bool, unfit_exit: int
) -> Verdict:
    """`degraded` says that a GPU or a host was dropped, and `may_fail` that not passing is to fail the command."""
    if cancelled:
        return Verdict(Status.FAILED, CANCELLED_EXIT_STATUS)
    if not passed:
        return Verdict(Status.FAILED, unfit_exit if may_fail else 0)
    return Verdict(Status.DEGRADED if degraded else Status.CLEANED if ended_something else Status.CLEAN, 0)
