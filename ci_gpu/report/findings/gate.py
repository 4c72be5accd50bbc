"""Words each GPU's status: the cause, then the remedy."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ci_gpu.config.commands import VERIFY
from ci_gpu.config.settings import Settings
from ci_gpu.gate import after_job
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.fitness import GpuStatus, closed_to_us, is_excused, is_mps_server
from ci_gpu.gate.holders import Holder
from ci_gpu.model.findings import Code, Fault, Finding, Level, Reason
from ci_gpu.model.gpu import DriverProcess
from ci_gpu.ownership.evidence import Kind
from ci_gpu.pipeline.run_state import RunState
from ci_gpu.report import text
from ci_gpu.report.findings import evidence, remedies
from ci_gpu.report.findings.health import health
from ci_gpu.report.findings.kill import obstacle
from ci_gpu.report.findings.naming import Names
from ci_gpu.vendors import vendor_of

if TYPE_CHECKING:
    from ci_gpu.model.claim import Claim

CODES = {
    Reason.BUSY: Code.GPU_BUSY,
    Reason.STRANDED: Code.GPU_STRANDED,
    Reason.DRIVER: Code.DRIVER_FAULT,
    Reason.HARDWARE: Code.HARDWARE_FAULT,
}


class GateFindings:
    """The findings about the selected GPUs."""

    def __init__(
        self, state: RunState, assessment: Assessment, settings: Settings, names: Names, host: str, level: Level
    ) -> None:
        """`level` is that of a finding that stands in the job's way."""
        self._state, self._assessment, self._settings = state, assessment, settings
        self._names, self._host, self._level = names, host, level

    def __iter__(self) -> Iterator[Finding]:
        assessment = self._assessment
        faults: dict[Fault, list[str]] = {}
        neighbours = after_job.neighbours_gpus(assessment, self._state.command, self._settings)
        for status in assessment.statuses:
            if status.gpu.id in neighbours:
                message = f"GPU {status.gpu.id} is in use by other work, which is left alone."
                yield Finding(Code.GPU_IN_USE, f"GPU {status.gpu.id}", Level.OK, message)
            elif status.fault:
                faults.setdefault(status.fault, []).append(status.gpu.id)
            elif status.fit:
                used = f"others use {text.size(status.counted)}, and may use {text.size(status.limit)}"
                yield Finding(Code.GPU_FIT, f"GPU {status.gpu.id}", Level.OK, f"GPU {status.gpu.id} is fit: {used}.")
            elif status.claim:
                yield self._claimed(status.gpu.id, status.claim)
            elif status.is_taken:
                yield self._taken(status)
            elif status.crowding:
                yield self._too_full(status)
            yield from self._orphans(status)
        yield from self._unseen_neighbours()
        for fault, ids in faults.items():
            subject = f"GPU {ids[0]} is" if len(ids) == 1 else f"GPUs {', '.join(ids)} are"
            remedy = _join(fault.remedy, self._way_around(fault.reason))
            yield Finding(
                CODES[fault.reason],
                f"GPU {','.join(ids)}",
                self._level,
                f"{subject} not fit: {fault.cause}.",
                remedy,
                fault.reason,
            )
        yield from health(assessment.statuses, self._level, self._way_around(Reason.HARDWARE))
        yield from self.count()
        yield from self._mask_kept()

    def _mask_kept(self) -> Iterator[Finding]:
        assessment, why = self._assessment, self._settings.why_mask_is_kept
        if why and assessment.enough and len(assessment.fit) < len(assessment.statuses):
            message = f"The hook exported no mask, so the job may use a GPU that is not fit: {why}."
            remedy = "Run gpu-hygiene with --min-gpus as a step of the job, where it sees the job's mask."
            yield Finding(Code.MASK_KEPT, "the job's mask", Level.WARNING, message, remedy)

    def count(self) -> list[Finding]:
        return [self._too_few()] if len(self._assessment.statuses) < self._assessment.needed else []

    def _too_few(self) -> Finding:
        assessment, name = self._assessment, "GPU count"
        if assessment.statuses:
            option = "--claim" if self._settings.claim else "--min-gpus"
            message = f"{option} asks for {assessment.needed} GPUs, but the job has only {len(assessment.statuses)}."
            return Finding(
                Code.TOO_FEW_GPUS, name, self._level, message, f"Lower {option}, or pick a runner with more GPUs."
            )
        if fault := assessment.inventory.fault:
            return Finding(
                CODES[fault.reason],
                name,
                self._level,
                f"No GPU can be used: {fault.cause}.",
                fault.remedy,
                fault.reason,
            )
        if assessment.inventory.gpus:
            message = f"This host has GPUs, but none is the job's, going by {assessment.selection.source}."
            return Finding(
                Code.NO_GPU_SELECTED,
                name,
                self._level,
                message,
                "Give the job a GPU: check its masks and its device files.",
            )
        if self._settings.if_no_gpu == "skip":
            return Finding(Code.NO_GPU, name, Level.SKIPPED, "This machine has no GPU.")
        remedy = "Check that the job went to a GPU runner. To pass such machines, set --if-no-gpu skip."
        return Finding(
            Code.NO_GPU,
            name,
            self._level,
            "No GPU was found, on the PCI bus or through a driver.",
            remedy,
            Reason.HARDWARE,
        )

    def _unseen_neighbours(self) -> Iterator[Finding]:
        """Warns where memory is known only from a process list that leaves other containers out."""
        ids = [status.gpu.id for status in self._assessment.fit if status.gpu.is_summed and not status.unowned]
        if ids and self._assessment.table.visibility.contained:
            message = f"On GPU {', '.join(ids)}, memory that is used outside this container cannot be seen from here."
            remedy = "The GPU shares the host's memory. Run the check on the host, or give the container --pid=host."
            yield Finding(Code.MEMORY_UNSEEN, "unified memory", Level.WARNING, message, remedy)

    def _claimed(self, gpu: str, claim: Claim) -> Finding:
        who = claim.tenant.label
        message = f"GPU {gpu} is not fit: " + (
            f"{who} has claimed it." if claim.gpus else f"{who} has waited longer for it."
        )
        remedy = self._way_around(Reason.BUSY) if self._settings.claim else "To share this host, set --claim."
        level = self._level if self._state.command.gates else Level.OK
        return Finding(Code.GPU_CLAIMED, f"GPU {gpu}", level, message, remedy * (level is not Level.OK), Reason.BUSY)

    def _taken(self, status: GpuStatus) -> Finding:
        gpu = status.gpu.id
        cause, remedy = f"No visible process has it{_listed(status.unowned)}.", ""
        for holder in status.holders[:1]:
            cause, remedy = self._held_by(holder, gpu)
            # --protect excuses memory, but would leave the GPU just as taken.
            remedy = "" if is_excused(holder) else remedy.removesuffix(remedies.BESIDE_IT).strip()
        remedy = _join(remedy, "To share the GPU, run `nvidia-smi -c DEFAULT` as root.", self._way_around(Reason.BUSY))
        message = f"GPU {gpu} is not fit: it is in exclusive mode, and taken. {cause}"
        return Finding(Code.GPU_BUSY, f"GPU {gpu}", self._level, message, remedy, Reason.BUSY)

    def _too_full(self, status: GpuStatus) -> Finding:
        gpu = status.gpu
        holders = sorted(status.holders, key=lambda holder: -(holder.use.sizes[gpu.id] or 0))
        shown = [holder for holder in holders if holder.use.sizes[gpu.id] != 0] or holders
        parts = [self._held_by(holder, gpu.id) for holder in shown[:3]]
        if len(shown) > len(parts):
            parts.append((f"{text.count(len(shown) - len(parts), 'more process')} hold it too.", ""))
        unexplained = status.counted - sum(holder.use.sizes[gpu.id] or 0 for holder in holders)
        if not holders or (unexplained > status.limit and all(h.use.sizes[gpu.id] is not None for h in holders)):
            parts.append(self._held_by_nobody(status, unexplained))
        causes, advice = zip(*parts)
        used = f"{text.size(status.counted)} is in use, over the limit of {text.size(status.limit)}"
        message = f"GPU {gpu.id} is not fit: {used}. {_join(*causes)}"
        remedy = _join(*advice, self._way_around(status.crowding))
        return Finding(CODES[status.crowding], f"GPU {gpu.id}", self._level, message, remedy, status.crowding)

    def _held_by(self, holder: Holder, gpu: str) -> tuple[str, str]:
        ending = self._state.endings.get(holder.process.key)
        size, who = holder.use.sizes[gpu], self._names.long(ending.holder if ending else holder)
        cause = f"{text.size(size)} is held by {who}." if size else f"It is open in {who}, whose share is not known."
        if found := obstacle(holder, ending, self._host):
            return f"{cause} It {found.cause}.", found.remedy
        judgement = holder.judgement
        if is_mps_server(holder):
            return f"{cause} That is its clients' memory.", "Wait for the MPS clients with --wait-busy, or end them."
        if is_excused(holder):
            return cause, "Its share would not count, but the driver does not say what it is: raise --max-used-mib."
        if judgement.kind is Kind.LEFTOVER:
            return cause, "`gpu-hygiene run` and `clean` end it, without --dry-run."
        why = evidence.words(judgement, holder.process.pid)
        return f"{cause} It was spared: {why}.", remedies.for_spared(holder, self._assessment, self._settings.scope)

    def _held_by_nobody(self, status: GpuStatus, size: int) -> tuple[str, str]:
        waited = self._state.seconds.get(VERIFY, 0)
        cause = f"No visible process owns {text.size(size)}{_listed(status.unowned)}"
        cause += f", and it did not come back in {waited:.0f} s." if waited >= 1 else "."
        if not self._assessment.table.visibility.complete:
            return (
                f"{cause} It may be held in another PID namespace (a container or pod), or by a hidden process.",
                f"Run `gpu-hygiene status` as root on {self._host}'s node to see whose it is.",
            )
        if status.gpu.system_share:
            return (
                f"{cause} The operating system, or under WSL2 a Windows program, may have it.",
                "If so, raise --max-used-mib.",
            )
        if closed_to_us(self._assessment.table, status.gpu):
            return f"{cause} Another user's process, or a container's, may have it.", "Set --sudo to see whose it is."
        if status.crowding != Reason.STRANDED:
            remedy = "" if status.holders else "Run the check before GPU work starts, or raise --max-used-mib."
            return f"{cause} It may be managed memory, which the driver leaves out of a process's figure.", remedy
        stuck = [text.pid_and_wait(process) for process in self._assessment.table if process.stuck]
        hint = f" Stuck in the kernel (state D): pid {text.some(stuck)}." if stuck else ""
        remedy = "Reset" if status.is_waited_out else "It may still be draining. If it stays, reset"
        return cause + hint, f"{remedy} the GPU or reboot {self._host}."

    def _orphans(self, status: GpuStatus) -> Iterator[Finding]:
        """Words memory that the driver lists under a PID that is no visible process."""
        ours = {pid for pid, _ in self._state.endings}  # still draining
        driver_processes = tuple(each for each in status.unowned if each.size != 0 and each.pid not in ours)
        sees_all = self._assessment.table.visibility.complete
        if not driver_processes or status.fault or (sees_all and status.crowding):
            return
        known = sum(driver_process.size or 0 for driver_process in driver_processes)
        message = (
            f"On GPU {status.gpu.id}, {text.size(known) if known else 'memory'}{_listed(driver_processes)} belongs to "
        )
        if sees_all:
            message, remedy = message + "a process that is gone.", "If this grows, reset the GPU."
        else:
            message += (
                "a process in another PID namespace, a hidden one or a dead one, which cannot be signalled from here."
            )
            remedy = "If it should go, end it from the host, or drain the node."
        yield Finding(Code.UNOWNED_MEMORY, f"GPU {status.gpu.id} orphans", Level.WARNING, message, remedy)

    def _way_around(self, reason: Reason) -> str:
        assessment = self._assessment
        if self._settings.claim is not None:
            advice = "Claim fewer GPUs" + (", or wait longer with --wait-busy." if reason == Reason.BUSY else ".")
            return advice if self._settings.claim and not assessment.enough else ""
        if reason == Reason.BUSY and assessment.runners > 1 and not assessment.selection.masked:
            mask = vendor_of(assessment.statuses[0].gpu).mask_variable
            return f"Several runners share these GPUs: give each its own, with {mask} in its .env file."
        if assessment.fit and not assessment.enough and not assessment.selection.ambiguous:
            return f"To run on the other {len(assessment.fit)} meanwhile, set --min-gpus {len(assessment.fit)}."
        return "The job's new mask leaves it out." if assessment.enough and not self._settings.why_mask_is_kept else ""


def _listed(driver_processes: tuple[DriverProcess, ...]) -> str:
    return (
        f" (the driver says pid {text.some([str(each.pid) for each in driver_processes])})" if driver_processes else ""
    )


def _join(*sentences: str) -> str:
    return " ".join(filter(None, dict.fromkeys(sentences)))
