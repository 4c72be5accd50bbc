"""Whether each GPU is fit for the job, and whether waiting could change that."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ci_gpu.config.settings import DEFAULT_MAX_USED_MIB, Settings
from ci_gpu.gate.health import FAIL, CheckResult, examine
from ci_gpu.gate.holders import Holder
from ci_gpu.model.findings import Fault, Reason, worst
from ci_gpu.model.gpu import IDLE_BYTES, MIB, DriverProcess, Gpu, Inventory
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.ownership.evidence import Kind
from ci_gpu.ownership.known_programs import DISPLAY_SERVERS, GPU_DAEMONS, MPS_DAEMON, SHIMS
from ci_gpu.util.tuples import NamedTuple
from ci_gpu.vendors import vendor_of
from ci_gpu.vendors.checks import ComputeMode, Host

if TYPE_CHECKING:
    from ci_gpu.model.claim import Claim

PEOPLE, NOBODY = range(1000, 1 << 32), 65534  # uids; lower ones are the system's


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
    crowding: Reason = Reason.NONE  # the reason, if its memory is over the limit or it is taken
    is_taken: bool = False  # it is in exclusive mode, and one of its `holders` has it
    unproven: bool = False  # it failed the burn, whatever the reason
    is_waited_out: bool = False  # its loose memory has had all its time to come back
    claim: Claim | None = None  # another job's, which holds it or has waited longer for it

    @property
    def fit(self) -> bool:
        return not (self.reason or self.unproven)


def limit_for(gpu: Gpu, settings: Settings) -> float:
    limits = [] if settings.max_used_mib is None else [settings.max_used_mib * MIB]
    if settings.max_used_percent is not None and gpu.total:
        limits.append(gpu.total * settings.max_used_percent / 100)
    return math.floor(min(limits, default=DEFAULT_MAX_USED_MIB * MIB))


def judge(
    gpu: Gpu,
    holders: Sequence[Holder],
    unowned: tuple[DriverProcess, ...],
    inventory: Inventory,
    table: ProcessTable,
    settings: Settings,
) -> GpuStatus:
    """`holders` are those of this GPU."""
    if fault := _access_fault(gpu) or gpu.fault or (None if gpu.used is not None else _UNREAD):
        return GpuStatus(gpu, fault.reason, fault)
    status = _memory(gpu, holders, unowned, table, settings)
    status = _exclusive_mode(status, holders, table) if status.fit else status
    health = examine(gpu, settings.skip_check, Host(inventory, table))
    return with_health(status._replace(crowding=status.reason), health)


def with_health(status: GpuStatus, results: Iterable[CheckResult]) -> GpuStatus:
    """Adds the results of checks, each in place of any earlier one of its name."""
    status = status._replace(health=(*{each.check: each for each in (*status.health, *results)}.values(),))
    if failures := [result.reason for result in status.health if result.state == FAIL]:
        return status._replace(reason=worst(failures), draining=False)
    return status


def _memory(
    gpu: Gpu, holders: Sequence[Holder], unowned: tuple[DriverProcess, ...], table: ProcessTable, settings: Settings
) -> GpuStatus:
    others = [holder for holder in holders if holder.use.computes and not is_excused(holder)]
    staying = [holder for holder in others if not holder.process.dying]
    # The driver's figure for a process leaves out managed memory, so the rest may be any worker's.
    excused_workers = [holder for holder in holders if is_excused(holder) and _may_have_managed_memory(holder)]
    # Some drivers book the memory of an MPS server's clients to the server. It is excused only if they all are.
    servers = [h for h in holders if is_mps_server(h) and (h.use.sizes[gpu.id] or 0) > IDLE_BYTES]
    servers = servers if others or not excused_workers else []
    excused = [holder for holder in holders if is_excused(holder) and holder not in servers]
    held = _total(staying, gpu)
    used = (gpu.used or 0) - (0 if staying else gpu.system_share)
    counted = max(used - _total(excused, gpu), min(held, gpu.used or 0))
    status = GpuStatus(
        gpu, Reason.NONE, None, limit_for(gpu, settings), counted, max(counted - held, 0), (*others,), unowned
    )
    if counted <= status.limit:
        return status
    unsized = [holder for holder in staying + excused if holder.use.sizes[gpu.id] is None]
    may_be_owned = staying or unsized or excused_workers or servers or gpu.system_share or closed_to_us(table, gpu)
    draining = held <= status.limit and (not held or status.loose > IDLE_BYTES)
    return status._replace(
        reason=Reason.STRANDED if table.visibility.complete and not may_be_owned else Reason.BUSY,
        holders=(*others, *servers, *filter(is_excused, unsized)),
        draining=draining and not any(holder.use.listed and not is_excused(holder) for holder in unsized),
    )


def _may_have_managed_memory(holder: Holder) -> bool:
    is_daemon = holder.process.name.startswith(GPU_DAEMONS) or holder.process.name in DISPLAY_SERVERS
    return holder.use.computes and not (holder.use.only_draws or is_daemon)


def is_mps_server(holder: Holder) -> bool:
    return holder.process.name.startswith(MPS_DAEMON)


def closed_to_us(table: ProcessTable, gpu: Gpu) -> bool:
    """Whether another person's process, a container's or a desktop may have the GPU open, unseen by this user."""
    return any(
        (process.owner in PEOPLE and process.owner not in (NOBODY, table.me.uid))
        or (process.name in DISPLAY_SERVERS and not vendor_of(gpu).lists_graphics)
        or any(parent.name in SHIMS for parent in table.lineage(process)[1:])
        for process in table
        if process.denied
    )


def _exclusive_mode(status: GpuStatus, holders: Sequence[Holder], table: ProcessTable) -> GpuStatus:
    """Fails a GPU that takes one context, if another's process has it. An MPS server shares its own."""
    mode = status.gpu.reading(ComputeMode)
    users = [holder for holder in holders if holder.use.listed and not holder.use.only_draws]
    if not (mode and mode.is_exclusive) or any(map(is_mps_server, users)):
        return status
    own = [holder for holder in holders if holder.use.computes and is_excused(holder) and holder.judgement.own]
    takers = tuple(holder for holder in users if holder not in own)
    # A listed process that is not visible may be this job's own under its host PID, or its MPS server.
    is_explained = table.visibility.complete or own or mode.may_use_mps
    if not takers and (is_explained or all(each.only_draws for each in status.unowned)):
        return status
    is_leaving = all(holder.process.dying for holder in takers)
    return status._replace(reason=Reason.BUSY, holders=takers, draining=is_leaving, is_taken=True)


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
