"""Words each GPU's standing: the cause, then the remedy."""

from __future__ import annotations

from collections.abc import Iterator

from ci_gpu.judge.gate import BUSY, HARDWARE, STRANDED, Standing, is_excused
from ci_gpu.judge.holders import Holder
from ci_gpu.judge.scope import CUDA, ROCR
from ci_gpu.judge.view import View
from ci_gpu.model import NVIDIA, Account, Fault
from ci_gpu.outcome import VERIFY, Outcome
from ci_gpu.ownership.evidence import Kind
from ci_gpu.report import evidence, remedies, text
from ci_gpu.report.health_findings import health
from ci_gpu.report.kill_findings import obstacle
from ci_gpu.report.naming import Names
from ci_gpu.report.value import OK, SKIPPED, WARNING, Finding
from ci_gpu.settings import Settings


class GateFindings:
    def __init__(self, outcome: Outcome, view: View, settings: Settings, names: Names, host: str, level: str) -> None:
        """`level` is that of a finding that stands in the job's way."""
        self._outcome, self._view, self._settings = outcome, view, settings
        self._names, self._host, self._level = names, host, level

    def __iter__(self) -> Iterator[Finding]:
        view = self._view
        faults: dict[Fault, list[str]] = {}
        for standing in view.standings:
            if standing.fault:
                faults.setdefault(standing.fault, []).append(standing.gpu.id)
            elif standing.fit:
                used = f"others use {text.size(standing.counted)}, and may use {text.size(standing.limit)}"
                yield Finding(f"GPU {standing.gpu.id}", OK, f"GPU {standing.gpu.id} is fit: {used}.")
            elif standing.crowding:
                yield self._too_full(standing)
            yield from self._orphans(standing)
        for fault, ids in faults.items():
            subject = f"GPU {ids[0]} is" if len(ids) == 1 else f"GPUs {', '.join(ids)} are"
            remedy = _join(fault.remedy, self._way_around(fault.reason))
            yield Finding(
                f"GPU {','.join(ids)}", self._level, f"{subject} not fit: {fault.cause}.", remedy, fault.reason
            )
        yield from health(view.standings, self._level, self._way_around(HARDWARE))
        yield from self.count()

    def count(self) -> list[Finding]:
        return [self._too_few()] if len(self._view.standings) < self._view.needed else []

    def _too_few(self) -> Finding:
        view, name = self._view, "GPU count"
        if view.standings:
            message = f"--min-gpus asks for {view.needed} GPUs, but the job has only {len(view.standings)}."
            return Finding(name, self._level, message, "Lower --min-gpus, or pick a runner with more GPUs.")
        if fault := view.inventory.fault:
            return Finding(name, self._level, f"No GPU can be used: {fault.cause}.", fault.remedy, fault.reason)
        if view.inventory.gpus:
            message = f"This host has GPUs, but none is the job's, going by {view.scope.source}."
            return Finding(name, self._level, message, "Give the job a GPU: check its masks and its device files.")
        if self._settings.if_no_gpu == "skip":
            return Finding(name, SKIPPED, "This machine has no GPU.")
        remedy = "Check that the job went to a GPU runner. To pass such machines, set --if-no-gpu skip."
        return Finding(name, self._level, "No GPU was found, on the PCI bus or through a driver.", remedy, HARDWARE)

    def _too_full(self, standing: Standing) -> Finding:
        gpu = standing.gpu
        holders = sorted(standing.holders, key=lambda holder: -(holder.use.sizes[gpu.id] or 0))
        shown = [holder for holder in holders if holder.use.sizes[gpu.id] != 0] or holders
        parts = [self._held_by(holder, gpu.id) for holder in shown[:3]]
        if len(shown) > len(parts):
            parts.append((f"{text.count(len(shown) - len(parts), 'more process')} hold it too.", ""))
        unexplained = standing.counted - sum(holder.use.sizes[gpu.id] or 0 for holder in holders)
        if not holders or (unexplained > standing.limit and all(h.use.sizes[gpu.id] is not None for h in holders)):
            parts.append(self._held_by_nobody(standing, unexplained))
        causes, advice = zip(*parts)
        used = f"{text.size(standing.counted)} is in use, over the limit of {text.size(standing.limit)}"
        message = f"GPU {gpu.id} is not fit: {used}. {_join(*causes)}"
        remedy = _join(*advice, self._way_around(standing.crowding))
        return Finding(f"GPU {gpu.id}", self._level, message, remedy, standing.crowding)

    def _held_by(self, holder: Holder, gpu: str) -> tuple[str, str]:
        ending = self._outcome.endings.get(holder.process.key)
        size, who = holder.use.sizes[gpu], self._names.long(ending.holder if ending else holder)
        cause = f"{text.size(size)} is held by {who}." if size else f"It is open in {who}, whose share is not known."
        if found := obstacle(holder, ending, self._host):
            return f"{cause} It {found[0]}.", found[1]
        verdict = holder.verdict
        if is_excused(holder):
            return cause, "Its share would not count, but the driver does not say what it is: raise --max-used-mib."
        if verdict.kind is Kind.LEFTOVER:
            return cause, "`gpu-hygiene run` and `clean` end it, without --dry-run."
        why = evidence.words(verdict, holder.process.pid)
        return f"{cause} It was spared: {why}.", remedies.for_spared(holder, self._view, self._settings.scope)

    def _held_by_nobody(self, standing: Standing, size: int) -> tuple[str, str]:
        waited = self._outcome.seconds.get(VERIFY, 0)
        cause = f"No process that we see owns {text.size(size)}{_listed(standing.unowned)}"
        cause += f", and it did not come back in {waited:.0f} s." if waited >= 1 else "."
        if not self._view.table.visibility.complete:
            return (
                f"{cause} It may be held in another PID namespace (a container or pod), or by a hidden process.",
                f"Run `gpu-hygiene status` as root on {self._host}'s node to see whose it is.",
            )
        if standing.crowding != STRANDED:
            return f"{cause} It may be managed memory, which the driver leaves out of a process's figure.", ""
        stuck = [str(process.pid) for process in self._view.table if process.stuck]
        hint = f" Stuck in the kernel (state D): pid {text.some(stuck)}." if stuck else ""
        remedy = "Reset" if VERIFY in self._outcome.seconds else "It may still be draining. If it stays, reset"
        return cause + hint, f"{remedy} the GPU or reboot {self._host}."

    def _orphans(self, standing: Standing) -> Iterator[Finding]:
        """Memory under a number that is no process that we see."""
        ours = {pid for pid, _ in self._outcome.endings}  # still draining
        accounts = tuple(each for each in standing.unowned if each.size != 0 and each.number not in ours)
        whole = self._view.table.visibility.complete
        if not accounts or standing.fault or (whole and standing.crowding):
            return
        known = sum(account.size or 0 for account in accounts)
        message = f"On GPU {standing.gpu.id}, {text.size(known) if known else 'memory'}{_listed(accounts)} belongs to "
        if whole:
            message, remedy = message + "a process that is gone.", "If this grows, reset the GPU."
        else:
            message += "a process in another PID namespace, a hidden one or a dead one, which we cannot signal."
            remedy = "If it should go, end it from the host, or drain the node."
        yield Finding(f"GPU {standing.gpu.id} orphans", WARNING, message, remedy)

    def _way_around(self, reason: str) -> str:
        view = self._view
        if reason == BUSY and view.runners > 1 and not view.scope.masked:
            mask = CUDA if view.standings[0].gpu.vendor == NVIDIA else ROCR
            return f"Several runners share these GPUs: give each its own, with {mask} in its .env file."
        if view.fit and not view.enough and not view.scope.ambiguous:
            return f"To run on the other {len(view.fit)} meanwhile, set --min-gpus {len(view.fit)}."
        return "The job's new mask leaves it out." if view.enough else ""


def _listed(accounts: tuple[Account, ...]) -> str:
    return f" (the driver says pid {text.some([str(each.number) for each in accounts])})" if accounts else ""


def _join(*sentences: str) -> str:
    return " ".join(filter(None, dict.fromkeys(sentences)))
