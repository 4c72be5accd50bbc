"""Sorts what there is to say into the command's stages."""

from __future__ import annotations

from collections.abc import Iterator

from ci_gpu.config.commands import BURN, KILL, VERIFY
from ci_gpu.config.settings import Settings
from ci_gpu.gate import after_job
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.verdict import Verdict
from ci_gpu.model.findings import Code, Finding, Level
from ci_gpu.model.report import BurnRow, Report, Stage
from ci_gpu.pipeline.run_state import RunState
from ci_gpu.report import text
from ci_gpu.report.findings import host as host_findings
from ci_gpu.report.findings import kill as kill_findings
from ci_gpu.report.findings.gate import GateFindings
from ci_gpu.report.findings.naming import Names


class Findings:
    """The findings of one run, by stage."""

    def __init__(
        self, state: RunState, verdict: Verdict, settings: Settings, names: Names | None, report: Report
    ) -> None:
        self._state, self._settings, self._report, self._level = state, settings, report, verdict.blocking_level
        self._by_stage: dict[str, list[Finding]] = {stage: [] for stage in state.stages}
        self.burns: tuple[BurnRow, ...] = ()
        if names and state.first and state.last:
            self._node(state.first, state.last, names)
        if state.comparisons:
            from ci_gpu.report.findings.expectations import finding

            self._by_stage[state.command.stages[-1]] += (finding(each, self._level) for each in state.comparisons)
        if BURN in state.seconds:
            self._burn()
        self._by_stage[state.stages[0]] += dict.fromkeys(state.problems)
        for number, stage in enumerate(stage for stage in state.stages if stage not in state.seconds):
            self._by_stage[stage].append(_unfinished(state, stage, Level.SKIPPED if number else self._level))
        if failure := verdict.export_failure:
            self._by_stage[state.stages[-1]].append(Finding(Code.WRITE_FAILED, "the job's mask", self._level, failure))
        self.stages = tuple(
            Stage(name, round(state.seconds.get(name, 0), 3), tuple(found)) for name, found in self._by_stage.items()
        )

    def _node(self, first: Assessment, last: Assessment, names: Names) -> None:
        state, settings, host, found = self._state, self._settings, self._report.host, self._by_stage
        opening, gating = state.stages[0], state.command.stages[-1]
        if state.aftermath:
            from ci_gpu.report.findings import aftermath

            found[opening] += aftermath.findings(state.aftermath)
        found[opening] += _forensics(first)
        if gating != BURN:
            found[KILL if KILL in found else opening] += _kill(state, last, settings, names, host)
        if VERIFY in state.seconds:
            found[VERIFY].append(
                Finding(Code.MEMORY_BACK, "memory", Level.OK, f"{text.amount(self._report.freed_mib)} came back.")
            )
        if gating in state.seconds:
            gate = GateFindings(state, last, settings, names, host, self._level)
            others = after_job.neighbours_ports(last, state.command, settings)
            ports = host_findings.ports(last, [p for p in settings.port if p not in others], names, self._level)
            gated = gate.count() if gating == BURN else (*gate, *ports)
            scratch = host_findings.shared_memory(state.scratch)
            found[gating] += (*gated, *scratch)
        if state.claims and gating in state.seconds:
            from ci_gpu.report.findings import claims

            found[gating] += claims.findings(state, last, names, self._level)
        found[gating] += state.remedies

    def _burn(self) -> None:
        from ci_gpu.report.findings import burn as burn_findings

        if burned := self._state.burned:
            self._by_stage[BURN] += burn_findings.findings(burned, self._settings.all_reduce, self._level)
            self.burns = tuple(map(burn_findings.row, burned.results))
        else:
            why = "This is a dry run." if self._settings.dry_run else "The gate did not pass."
            self._by_stage[BURN].append(Finding(Code.BURN_SKIPPED, "not run", Level.SKIPPED, why))


def _forensics(assessment: Assessment) -> Iterator[Finding]:
    gpus, holders = text.count(len(assessment.statuses), "GPU"), sum(holder.holds for holder in assessment.holders)
    yield Finding(
        Code.SELECTION,
        "scope",
        Level.OK,
        f"{gpus} selected, by {assessment.selection.source}; {text.count(holders, 'holder')}.",
    )
    for number, note in enumerate(assessment.selection.notes, 1):
        yield Finding(Code.MASK_PROBLEM, f"mask {number}", Level.WARNING, note)


def _kill(state: RunState, assessment: Assessment, settings: Settings, names: Names, host: str) -> list[Finding]:
    tried = KILL in state.seconds and not settings.dry_run
    findings = [
        *kill_findings.ended(state, names),
        *kill_findings.pending(state, assessment, names, tried),
        *(() if state.cancelled else kill_findings.survivors(state, assessment, names, host)),
    ]
    return findings or (
        [Finding(Code.NOTHING_TO_END, "leftovers", Level.OK, "Nothing to end.")] if KILL in state.seconds else []
    )


def _unfinished(state: RunState, stage: str, level: Level) -> Finding:
    if level == Level.SKIPPED:
        return Finding(Code.NOT_RUN, "not run", Level.SKIPPED, "This stage was not reached.")
    if state.cancelled:
        return Finding(
            Code.CANCELLED, "cancelled", Level.WARNING, f"The run was cancelled during {stage}, so no GPU was judged."
        )
    message = f"gpu-hygiene failed during {stage}, so no GPU was judged: {state.crash}."
    return Finding(Code.INTERNAL_ERROR, "internal error", level, message, "Please report this as a bug.")
