"""Makes the Report from an Outcome."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ci_gpu import cancelling
from ci_gpu.judge import lasting, scope
from ci_gpu.judge.gate import REASONS
from ci_gpu.judge.holders import Holder
from ci_gpu.judge.view import View
from ci_gpu.model import NVIDIA
from ci_gpu.outcome import KILL, PREFLIGHT, STAGES, VERIFY, Outcome
from ci_gpu.report import host_findings, kill_findings, text
from ci_gpu.report.gate_findings import GateFindings
from ci_gpu.report.naming import Names
from ci_gpu.report.value import (
    CLEAN,
    CLEANED,
    DEGRADED,
    ERROR,
    FAILED,
    OK,
    SKIPPED,
    WARNING,
    Finding,
    GpuRow,
    ProcessRow,
    Report,
    Stage,
    sanitised,
)
from ci_gpu.settings import Settings


def compose(outcome: Outcome, settings: Settings, environ: Mapping[str, str], host: str) -> Report:
    stages, first, last = STAGES[outcome.command], outcome.first, outcome.last
    finished = outcome.finished
    no_gpu = last is not None and not (last.inventory.gpus or last.inventory.fault)
    passed = finished and last is not None and (last.enough or (no_gpu and settings.if_no_gpu == "skip"))
    gates = PREFLIGHT in stages
    passed = passed and last is not None and not last.taken_ports
    code = cancelling.EXIT_STATUS if outcome.cancelled else int(gates and not passed and not settings.warn_only)
    level = ERROR if code == 1 else WARNING

    findings: dict[str, list[Finding]] = {stage: [] for stage in stages}
    verdicts: list[Finding] = []
    report = Report(outcome.command, host, FAILED, "", code, "")
    if first and last:
        names = Names(settings.full_details, first.table, last.table.taken)
        report = _with_facts(report, outcome, first, last, names)
        findings[stages[0]] += _forensics(first)
        findings[KILL if KILL in stages else stages[0]] += _kill(outcome, last, settings, names, host)
        if VERIFY in outcome.seconds:
            findings[VERIFY].append(Finding("memory", OK, f"{text.amount(report.freed_mib)} came back."))
        if finished:
            verdicts += GateFindings(outcome, last, settings, names, host, level)
            verdicts += host_findings.ports(last, settings.port, names, level)
            findings[stages[-1]] += (*_remedy(outcome), *verdicts)
            findings[stages[-1]] += host_findings.shared_memory(outcome.scratch, settings.sweep_shm)
    findings[stages[0]] += (Finding(name, WARNING, *words) for name, *words in dict.fromkeys(outcome.problems))
    for number, stage in enumerate(stage for stage in stages if stage not in outcome.seconds):
        findings[stage].append(_unfinished(outcome, stage, SKIPPED if number else level))

    report = report._replace(
        stages=tuple(Stage(name, round(outcome.seconds.get(name, 0), 3), (*findings[name],)) for name in stages),
    )
    if finished and last:
        fit = [standing.gpu for standing in last.fit]
        dropped = len(fit) < len(last.standings)
        masks = scope.narrowed(last.scope, fit, environ)
        names_by_uuid = all(gpu.vendor == NVIDIA for gpu in fit)
        report = report._replace(
            status=FAILED if not passed else DEGRADED if dropped else CLEANED if report.killed else CLEAN,
            lasting_faults=lasting.faults(last, settings),
            reason=max((each.reason for each in verdicts if each.reason), key=REASONS.index, default=""),
            clean_gpus=tuple(gpu.id for gpu in fit),
            visible_devices=",".join(gpu.uuid for gpu in fit)
            if names_by_uuid
            else next(filter(None, masks.values()), ""),
            exported=masks if passed and dropped and gates and not settings.dry_run else {},
        )
    done: Report = sanitised(report._replace(headline=_headline(report, outcome)))
    return done


def _with_facts(report: Report, outcome: Outcome, first: View, last: View, names: Names) -> Report:
    before = {gpu.id: gpu.used for gpu in first.inventory.gpus}
    standings = {standing.gpu.id: standing for standing in last.standings}
    rows = tuple(
        GpuRow(
            *(gpu.id, gpu.vendor, gpu.model, gpu.uuid, gpu.address, gpu.driver),
            total_mib=text.mib(gpu.total),
            before_mib=text.mib(before.get(gpu.id)),
            after_mib=text.mib(gpu.used),
            in_scope=gpu.id in standings,
            fit=gpu.id in standings and standings[gpu.id].fit,
            reason=standings[gpu.id].reason if gpu.id in standings else "",
        )
        for gpu in last.inventory.gpus
        if gpu.id in standings or gpu.present
    )
    drops = [r.before_mib - r.after_mib for r in rows if r.in_scope and r.before_mib and r.after_mib is not None]
    return report._replace(
        scope=last.scope.source,
        gpus=rows,
        processes=_processes(outcome, first, last, names),
        killed=sum(e.gone and not e.refused and not e.holder.process.box for e in outcome.endings.values()),
        freed_mib=sum(max(drop, 0) for drop in drops),
    )


def _processes(outcome: Outcome, first: View, last: View, names: Names) -> tuple[ProcessRow, ...]:
    """Each as we first saw it."""
    seen: dict[tuple[int, int], Holder] = {}
    for holder in (*first.holders, *first.targets, *(each.holder for each in outcome.endings.values()), *last.holders):
        seen.setdefault(holder.process.key, holder)
    targets = {holder.process.key for holder in last.targets}

    def fate(holder: Holder) -> str:
        if ending := outcome.endings.get(holder.process.key):
            return f"ended by {ending.signal}" if ending.gone and ending.signal else "survived"
        return "would be ended" if holder.process.key in targets else "stuck" if holder.process.stuck else "spared"

    return tuple(names.row(holder, fate(holder)) for holder in seen.values())


def _forensics(view: View) -> Iterator[Finding]:
    gpus, holders = text.count(len(view.standings), "GPU"), sum(holder.holds for holder in view.holders)
    yield Finding("scope", OK, f"{gpus} in scope, from {view.scope.source}; {text.count(holders, 'holder')}.")
    for number, note in enumerate(view.scope.notes, 1):
        yield Finding(f"mask {number}", WARNING, note)


def _kill(outcome: Outcome, view: View, settings: Settings, names: Names, host: str) -> list[Finding]:
    untouched = [holder for holder in view.targets if holder.process.key not in outcome.endings]
    tried = KILL in outcome.seconds and not settings.dry_run
    findings = [
        *kill_findings.ended(outcome.endings.values(), names),
        *kill_findings.pending(untouched, names, tried),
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


def _headline(report: Report, outcome: Outcome) -> str:
    if outcome.cancelled or outcome.crash:
        return f"{'Cancelled' if outcome.cancelled else 'Stopped by an error'} before the GPUs were judged."
    total, fit = sum(row.in_scope for row in report.gpus), len(report.clean_gpus)
    headline = f"{fit} of {text.count(total, 'GPU')} {'is' if 1 in (fit, total) else 'are'} fit."
    headline = headline if total else "There is no GPU to judge."
    if outcome.last and (ports := outcome.last.taken_ports):
        headline += f" Port {text.some([str(port) for port in sorted(ports)])} is taken."
    if report.killed:
        headline += f" Ended {text.count(report.killed, 'process')} and freed {text.amount(report.freed_mib)}."
    return headline
