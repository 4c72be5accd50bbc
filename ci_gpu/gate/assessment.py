"""One scan of the node, judged."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ci_gpu.config.settings import Settings
from ci_gpu.gate import fitness
from ci_gpu.gate.fitness import GpuStatus
from ci_gpu.gate.holders import ContainerHolder, Holder
from ci_gpu.gate.selection import GpuSelection, gated
from ci_gpu.gate.targets import TargetSelector
from ci_gpu.gate.usage import Usage, attribute
from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import Inventory
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.ownership.ci.listener import registration
from ci_gpu.ownership.evidence import Earlier
from ci_gpu.ownership.judge import Ownership
from ci_gpu.util.tuples import NamedTuple

if TYPE_CHECKING:
    from ci_gpu.model.claim import Claim


class Assessment(NamedTuple):
    """One scan, with who holds the selected GPUs, what is to be ended, and which GPUs are fit."""

    inventory: Inventory
    selection: GpuSelection
    table: ProcessTable
    usage: Usage  # of all GPUs, selected or not
    holders: tuple[Holder, ...]
    targets: tuple[Holder, ...]  # to be ended, in this order
    containers: tuple[ContainerHolder, ...]
    container_targets: tuple[ContainerHolder, ...]  # to be stopped or removed
    statuses: tuple[GpuStatus, ...]  # of the GPUs in selection
    needed: int  # fit GPUs
    runners: int
    own_runner: str  # its folder, if we see it
    taken_ports: frozenset[int]
    ownership: Ownership  # for --debug, which asks it again
    running_since: float  # with --sweep-shm: what is younger than this may be a running job's
    claims: tuple[Claim, ...] = ()  # all on the host, and the queue
    claimed_by: Mapping[str, str] = {}  # which other job has claimed each GPU, selected or not
    set_aside: tuple[GpuStatus, ...] = ()  # selected, but no concern of a job that claims

    @property
    def selected(self) -> tuple[GpuStatus, ...]:
        """Those of all the GPUs in selection, whatever has been claimed."""
        return (*self.statuses, *self.set_aside)

    @property
    def fit(self) -> list[GpuStatus]:
        return [status for status in self.statuses if status.fit]

    @property
    def enough(self) -> bool:
        return len(self.fit) >= self.needed


def including(inventory: Inventory, earlier: Inventory) -> Inventory:
    """If the GPUs are no longer those of `earlier`, its selection means nothing, and none can be vouched for."""
    if [gpu.id for gpu in inventory.gpus if not gpu.on_bus_only] == [g.id for g in earlier.gpus if not g.on_bus_only]:
        return inventory
    remedy = "Look in the kernel log for the cause, then reboot the host."
    fault = inventory.fault or Fault("the driver's list of GPUs changed during the check", remedy, Reason.DRIVER)
    return earlier.spoiled_by(fault)


def judge(
    inventory: Inventory, selection: GpuSelection, table: ProcessTable, settings: Settings, earlier: Earlier
) -> Assessment:
    usage = attribute(inventory, table, earlier.condemned)
    selector = TargetSelector(inventory, selection, table, usage.uses, settings, earlier)
    holders, containers = selector.holders(), selector.container_holders()
    on_gpu: Mapping[str, list[Holder]] = {gpu.id: [] for gpu in inventory.gpus}
    for holder in holders:
        for each in holder.use.sizes:
            on_gpu[each].append(holder)
    judged = gated(inventory, selection, settings.devices)
    statuses = tuple(
        fitness.judge(gpu, on_gpu[gpu.id], usage.unowned[gpu.id], inventory, table, settings) for gpu in judged
    )
    # Dropping GPUs from an ambiguous selection could hand the job a neighbour's.
    needed = max(settings.min_gpus or 1, len(judged) if selection.ambiguous or not settings.min_gpus else 0)
    needed = settings.claim or (min(needed, len(judged) or 1) if settings.needs_only_selected_gpus else needed)
    container_targets = selector.container_targets(holders, containers)
    targets = selector.targets(holders, container_targets)
    ports = frozenset({*table.extras.listeners, *(port for each in containers for port in each.ports)})
    jobs = selector.ownership.context.jobs
    return Assessment(
        *(
            inventory,
            selection,
            table,
            usage,
            tuple(holders),
            tuple(targets),
            tuple(containers),
            tuple(container_targets),
        ),
        *(statuses, needed),
        runners=sum(len(agents) for system, agents in jobs.agents.items() if system.one_job_at_a_time),
        own_runner=next((registration(job.agent).root for job in jobs.own if job.agent), ""),
        taken_ports=ports,
        ownership=selector.ownership,
        running_since=selector.ownership.oldest_running_work() if settings.sweep_shm else 0,
    )
