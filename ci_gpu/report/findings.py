"""Sorts what there is to say into the command's stages."""

from __future__ import annotations

from collections.abc import Iterator

from ci_gpu.judge.gate import REASONS
from ci_gpu.judge.view import View
from ci_gpu.outcome import BURN, KILL, STAGES, VERIFY, Outcome
from ci_gpu.report import host_findings, kill_findings, text
from ci_gpu.report.gate_findings import GateFindings
from ci_gpu.report.naming import Names
from ci_gpu.report.value import OK, SKIPPED, WARNING, BurnRow, Finding, Report, Stage
from ci_gpu.settings import Settings


class Findings:
    def __init__(self, outcome: Outcome, settings: Settings, names: Names | None, report: Report, level: str) -> None:
        """`level` is that of a finding that stands in the job's way."""
        self._outcome, self._settings, self._report, self._level = outcome, settings, report, level
        self._by_stage: dict[str, list[Finding]] = {stage: [] for stage in outcome.stages}
        self._verdicts: list[Finding] = []
        self.burns: tuple[BurnRow, ...] = ()
        if names and outcome.first and outcome.last:
            self._node(outcome.first, outcome.last, names)
        if BURN in outcome.seconds:
            self._burn()
        problems = (Finding(name, WARNING, *words) for name, *words in dict.fromkeys(outcome.problems))
        self._by_stage[outcome.stages[0]] += problems
        for number, stage in enumerate(stage for stage in outcome.stages if stage not in outcome.seconds):
            self._by_stage[stage].append(_unfinished(outcome, stage, SKIPPED if number else level))
        self.stages = tuple(
            Stage(name, round(outcome.seconds.get(name, 0), 3), tuple(found)) for name, found in self._by_stage.items()
        )
        self.reason = max((each.reason for each in self._verdicts if each.reason), key=REASONS.index, default="")

    def _node(self, first: View, last: View, names: Names) -> None:
        outcome, settings, host, found = self._outcome, self._settings, self._report.host, self._by_stage
        opening, gating = outcome.stages[0], STAGES[outcome.command][-1]
        found[opening] += _forensics(first)
        if gating != BURN:
            found[KILL if KILL in found else opening] += _kill(outcome, last, settings, names, host)
        if VERIFY in outcome.seconds:
            found[VERIFY].append(Finding("memory", OK, f"{text.amount(self._report.freed_mib)} came back."))
        if gating in outcome.seconds:
            gate = GateFindings(outcome, last, settings, names, host, self._level)
            ports = host_findings.ports(last, settings.port, names, self._level)
            self._verdicts += gate.count() if gating == BURN else (*gate, *ports)
            scratch = host_findings.shared_memory(outcome.scratch, settings.sweep_shm)
            found[gating] += (*_remedy(outcome), *self._verdicts, *scratch)

    def _burn(self) -> None:
        from ci_gpu.report import burn_findings

        if burned := self._outcome.burned:
            found = list(burn_findings.findings(burned, self._settings.all_reduce, self._level))
            self._by_stage[BURN] += found
            self._verdicts += found
            self.burns = tuple(map(burn_findings.row, burned.trials))
        else:
            why = "This is a dry run." if self._settings.dry_run else "The gate found too few fit GPUs."
            self._by_stage[BURN].append(Finding("not run", SKIPPED, why))


def _forensics(view: View) -> Iterator[Finding]:
    gpus, holders = text.count(len(view.standings), "GPU"), sum(holder.holds for holder in view.holders)
    yield Finding("scope", OK, f"{gpus} in scope, from {view.scope.source}; {text.count(holders, 'holder')}.")
    for number, note in enumerate(view.scope.notes, 1):
        yield Finding(f"mask {number}", WARNING, note)


def _kill(outcome: Outcome, view: View, settings: Settings, names: Names, host: str) -> list[Finding]:
    tried = KILL in outcome.seconds and not settings.dry_run
    findings = [
        *kill_findings.ended(outcome, names),
        *kill_findings.pending(outcome, view, names, tried),
        *(() if outcome.cancelled else kill_findings.survivors(outcome, view, names, host)),
    ]
    return findings or ([Finding("leftovers", OK, "Nothing to end.")] if KILL in outcome.seconds else [])


def _remedy(outcome: Outcome) -> Iterator[Finding]:
    """Neither the command nor its output is shown: either may hold a secret."""
    if remedy := outcome.remedy:
        faults = ", ".join(f"{f'GPU {gpu}' if gpu else 'the host'} ({why})" for gpu, why in remedy.faults.items())
        end = "ran out of time" if remedy.code is None else f"exited {remedy.code}"
        message = f"The --on-unhealthy command ran for {faults}, and {end} after {remedy.seconds:.0f} s."
        yield Finding("on-unhealthy", WARNING, message)


def _unfinished(outcome: Outcome, stage: str, level: str) -> Finding:
    if level == SKIPPED:
        return Finding("not run", SKIPPED, "This stage was not reached.")
    if outcome.cancelled:
        return Finding("cancelled", WARNING, f"The run was cancelled during {stage}, so no GPU was judged.")
    message = f"gpu-hygiene failed during {stage}, so no GPU was judged: {outcome.crash}."
    return Finding("internal error", level, message, "Please report this as a bug.")
