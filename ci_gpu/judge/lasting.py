"""Whether the next job would fail here too. Only that may take a runner out."""

from __future__ import annotations

from ci_gpu.judge.gate import BUSY, HARDWARE, STRANDED, Standing
from ci_gpu.judge.usage import IDLE_BYTES
from ci_gpu.judge.view import View
from ci_gpu.model import Fault
from ci_gpu.settings import Settings


def faults(view: View, settings: Settings) -> dict[str, str]:
    """The reason for each such GPU's fault, or under "" the host's. Empty if the gate would pass despite them."""
    if not view.standings:
        if fault := view.inventory.fault:
            return {"": fault.reason} if _is_the_hosts(fault, view) else {}
        return {"": HARDWARE} if not view.inventory.gpus and settings.if_no_gpu == "fail" else {}
    found = {standing.gpu.id: standing.reason for standing in view.standings if _lasts(standing, view)}
    in_reach = view.needed <= len(view.standings)
    return found if in_reach and len(view.standings) - len(found) < view.needed else {}


def _lasts(standing: Standing, view: View) -> bool:
    if standing.fault:
        return standing.gpu.present and _is_the_hosts(standing.fault, view)
    if standing.reason == standing.crowding == STRANDED:  # a job may set itself a limit that no GPU meets
        return standing.counted > IDLE_BYTES
    return standing.reason not in ("", BUSY)


def _is_the_hosts(fault: Fault, view: View) -> bool:
    """A job's own container may simply have been started without GPUs."""
    return not (fault.may_be_set_up and view.table.visibility.contained and not view.runners)
