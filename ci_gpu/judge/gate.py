"""Whether each GPU is fit for the job, and whether waiting could change that."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ci_gpu.judge.health import FAIL, Result, examine
from ci_gpu.judge.holders import Holder
from ci_gpu.judge.usage import IDLE_BYTES
from ci_gpu.model import MIB, Account, Fault, Gpu, Visibility
from ci_gpu.ownership.evidence import Kind
from ci_gpu.settings import DEFAULT_MAX_USED_MIB, Settings

BUSY, STRANDED, DRIVER, HARDWARE = REASONS = ("busy", "stranded", "driver", "hardware")  # mildest first


class Standing(NamedTuple):
    gpu: Gpu
    reason: str = ""  # empty when it is fit
    fault: Fault | None = None
    limit: float = 0
    counted: int = 0  # used, less this job's own and protected processes'
    loose: int = 0  # counted, less what processes that will stay account for
    holders: tuple[Holder, ...] = ()  # those whose memory counts
    unowned: tuple[Account, ...] = ()
    draining: bool = False  # it would be fit if the loose memory came back
    health: tuple[Result, ...] = ()
    crowding: str = ""  # the reason, if its memory is over the limit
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
    gpu: Gpu, holders: Sequence[Holder], unowned: tuple[Account, ...], visibility: Visibility, settings: Settings
) -> Standing:
    """`holders` are those of this GPU."""
    if fault := _access_fault(gpu) or gpu.fault or (None if gpu.used is not None else _UNREAD):
        return Standing(gpu, fault.reason, fault)
    standing = _memory(gpu, holders, unowned, visibility, settings)
    standing = standing._replace(health=examine(gpu, settings.skip_check), crowding=standing.reason)
    if failures := [result.reason for result in standing.health if result.state == FAIL]:
        return standing._replace(reason=max(failures, key=REASONS.index), draining=False)
    return standing


def _memory(
    gpu: Gpu, holders: Sequence[Holder], unowned: tuple[Account, ...], visibility: Visibility, settings: Settings
) -> Standing:
    excused = [holder for holder in holders if is_excused(holder)]
    others = [holder for holder in holders if holder.use.computes and not is_excused(holder)]
    staying = [holder for holder in others if not holder.process.dying]
    held = _total(staying, gpu)
    counted = max((gpu.used or 0) - _total(excused, gpu), min(held, gpu.used or 0))
    standing = Standing(gpu, "", None, limit_for(gpu, settings), counted, max(counted - held, 0), (*others,), unowned)
    if counted <= standing.limit:
        return standing
    unsized = [holder for holder in staying + excused if holder.use.sizes[gpu.id] is None]
    # The driver's figure for a process leaves out managed memory, so the rest may be that process's too.
    stranded = visibility.complete and not staying and not unsized
    draining = held <= standing.limit and (not held or standing.loose > IDLE_BYTES)
    return standing._replace(
        reason=STRANDED if stranded else BUSY,
        holders=(*others, *filter(is_excused, unsized)),
        draining=draining and not any(holder.use.listed and not is_excused(holder) for holder in unsized),
    )


_UNREAD = Fault(DRIVER, "its memory cannot be read", "Look in the kernel log for the cause, then reboot the host.")


def _access_fault(gpu: Gpu) -> Fault | None:
    if gpu.denied_file:
        remedy = "Add the job's user to the file's group (render or video), and restart the runner."
        return Fault(DRIVER, f"the job has no permission to open {gpu.denied_file}", remedy, may_be_set_up=True)
    if not gpu.present and not gpu.fault:
        return Fault(DRIVER, f"the job does not have {gpu.file}", "Give the job that device, or leave the GPU out.")
    return None


def is_excused(holder: Holder) -> bool:
    verdict = holder.verdict
    return (verdict.kind is Kind.PROTECTED or (verdict.kind is Kind.LIVE and verdict.own)) and not holder.process.dying


def _total(holders: Sequence[Holder], gpu: Gpu) -> int:
    return sum(holder.use.sizes[gpu.id] or 0 for holder in holders)
