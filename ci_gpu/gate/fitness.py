"""Whether each GPU is fit for the job, and whether waiting could change that."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ci_gpu.config.settings import DEFAULT_MAX_USED_MIB, Settings
from ci_gpu.gate.health import FAIL, CheckResult, examine
from ci_gpu.gate.holders import Holder
from ci_gpu.gate.usage import IDLE_BYTES
from ci_gpu.model.findings import Fault, Reason, worst
from ci_gpu.model.gpu import MIB, DriverProcess, Gpu
from ci_gpu.model.process import Visibility
from ci_gpu.ownership.evidence import Kind


class GpuStatus(NamedTuple):
    """It says whether one selected GPU is fit, and if not, why."""

    gpu: Gpu
    reason: Reason = Reason.NONE  # none when it is fit
    fault: Fault | None = None
    limit: float = 0
    counted: int = 0  # used, less this job's own and protected processes'
    loose: int = 0  # counted, less what processes that will stay account for
    holders: tuple[Holder, ...] = ()  # those whose memory counts
    unowned: tuple[DriverProcess, ...] = ()
    draining: bool = False  # it would be fit if the loose memory came back
    health: tuple[CheckResult, ...] = ()
    crowding: Reason = Reason.NONE  # the reason, if its memory is over the limit
    unproven: bool = False  # it failed the burn, whatever the reason

    @property
    def fit(self) -> bool:
        return not (self.reason or self.unproven)


def limit_for(gpu: Gpu, settings: Settings) -> float:
    limits = [] if settings.max_used_mib is None else [settings.max_used_mib * MIB]
    if settings.max_used_percent is not None and gpu.total:
        limits.append(gpu.total * settings.max_used_percent / 100)
    return math.floor(min(limits, default=DEFAULT_MAX_USED_MIB * MIB))


def judge(
    gpu: Gpu, holders: Sequence[Holder], unowned: tuple[DriverProcess, ...], visibility: Visibility, settings: Settings
) -> GpuStatus:
    """`holders` are those of this GPU."""
    if fault := _access_fault(gpu) or gpu.fault or (None if gpu.used is not None else _UNREAD):
        return GpuStatus(gpu, fault.reason, fault)
    status = _memory(gpu, holders, unowned, visibility, settings)
    status = status._replace(health=examine(gpu, settings.skip_check), crowding=status.reason)
    if failures := [result.reason for result in status.health if result.state == FAIL]:
        return status._replace(reason=worst(failures), draining=False)
    return status


def _memory(
    gpu: Gpu, holders: Sequence[Holder], unowned: tuple[DriverProcess, ...], visibility: Visibility, settings: Settings
) -> GpuStatus:
    excused = [holder for holder in holders if is_excused(holder)]
    others = [holder for holder in holders if holder.use.computes and not is_excused(holder)]
    staying = [holder for holder in others if not holder.process.dying]
    held = _total(staying, gpu)
    counted = max((gpu.used or 0) - _total(excused, gpu), min(held, gpu.used or 0))
    status = GpuStatus(
        gpu, Reason.NONE, None, limit_for(gpu, settings), counted, max(counted - held, 0), (*others,), unowned
    )
    if counted <= status.limit:
        return status
    unsized = [holder for holder in staying + excused if holder.use.sizes[gpu.id] is None]
    # The driver's figure for a process leaves out managed memory, so the rest may be that process's too.
    stranded = visibility.complete and not staying and not unsized
    draining = held <= status.limit and (not held or status.loose > IDLE_BYTES)
    return status._replace(
        reason=Reason.STRANDED if stranded else Reason.BUSY,
        holders=(*others, *filter(is_excused, unsized)),
        draining=draining and not any(holder.use.listed and not is_excused(holder) for holder in unsized),
    )


_UNREAD = Fault(
    "its memory cannot be read", "Look in the kernel log for the cause, then reboot the host.", Reason.DRIVER
)


def _access_fault(gpu: Gpu) -> Fault | None:
    if gpu.denied_file:
        remedy = "Add the job's user to the file's group (render or video), and restart the runner."
        return Fault(f"the job has no permission to open {gpu.denied_file}", remedy, Reason.DRIVER, may_be_set_up=True)
    if not gpu.present and not gpu.fault:
        return Fault(
            f"the job does not have {gpu.file}", "Give the job that device, or leave the GPU out.", Reason.DRIVER
        )
    return None


def is_excused(holder: Holder) -> bool:
    judgement = holder.judgement
    return (
        judgement.kind is Kind.PROTECTED or (judgement.kind is Kind.LIVE and judgement.own)
    ) and not holder.process.dying


def _total(holders: Sequence[Holder], gpu: Gpu) -> int:
    return sum(holder.use.sizes[gpu.id] or 0 for holder in holders)
