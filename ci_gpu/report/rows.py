"""The rows of a report's tables of GPUs and of processes."""

from __future__ import annotations

from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.holders import ContainerHolder, Holder
from ci_gpu.model.findings import Reason
from ci_gpu.model.report import GpuRow, ProcessRow
from ci_gpu.pipeline.run_state import BY_ENGINE, RunState
from ci_gpu.report import text
from ci_gpu.report.findings.naming import Names


def gpus(first: Assessment, last: Assessment) -> tuple[GpuRow, ...]:
    """Gives the GPUs that are selected, and any others that the job has."""
    before = {gpu.id: gpu.used for gpu in first.inventory.gpus}
    statuses = {status.gpu.id: status for status in last.statuses}
    return tuple(
        GpuRow(
            *(gpu.id, gpu.vendor, gpu.model, gpu.uuid, gpu.address, gpu.driver),
            total_mib=text.mib(gpu.total),
            before_mib=text.mib(before.get(gpu.id)),
            after_mib=text.mib(gpu.used),
            in_scope=gpu.id in statuses,
            fit=gpu.id in statuses and statuses[gpu.id].fit,
            reason=statuses[gpu.id].reason if gpu.id in statuses else Reason.NONE,
        )
        for gpu in last.inventory.gpus
        if gpu.id in statuses or gpu.present
    )


def containers(state: RunState, first: Assessment, last: Assessment, names: Names) -> tuple[ProcessRow, ...]:
    """Gives each container as the first scan that had it found it."""
    seen: dict[str, ContainerHolder] = {}
    touched = (each.holder for each in state.container_endings.values())
    for holder in (*first.containers, *first.container_targets, *touched, *last.containers):
        seen.setdefault(holder.container.id, holder)
    targets = {holder.container.id for holder in last.container_targets}

    def fate(name: str) -> str:
        if ending := state.container_endings.get(name):
            return f"ended by {BY_ENGINE}" if ending.stopped or ending.removed else "survived"
        return "would be ended" if name in targets else "spared"

    return tuple(names.container_row(holder, fate(name)) for name, holder in seen.items())


def processes(state: RunState, first: Assessment, last: Assessment, names: Names) -> tuple[ProcessRow, ...]:
    """Gives each process as the first scan that had it found it."""
    seen: dict[tuple[int, int], Holder] = {}
    for holder in (*first.holders, *first.targets, *(each.holder for each in state.endings.values()), *last.holders):
        seen.setdefault(holder.process.key, holder)
    targets = {holder.process.key for holder in last.targets}

    def fate(holder: Holder) -> str:
        if ending := state.endings.get(holder.process.key):
            return f"ended by {ending.signal}" if ending.gone and ending.signal else "survived"
        return "would be ended" if holder.process.key in targets else "stuck" if holder.process.stuck else "spared"

    return tuple(names.row(holder, fate(holder)) for holder in seen.values())
