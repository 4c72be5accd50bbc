"""Makes the Report from an Outcome."""

from __future__ import annotations

from collections.abc import Mapping

from ci_gpu import cancelling
from ci_gpu.judge import lasting, scope
from ci_gpu.judge.holders import ContainerHolder, Holder
from ci_gpu.judge.view import View
from ci_gpu.model import NVIDIA
from ci_gpu.outcome import BURN, BY_ENGINE, PREFLIGHT, Outcome
from ci_gpu.report import text
from ci_gpu.report.findings import Findings
from ci_gpu.report.naming import Names
from ci_gpu.report.value import (
    CLEAN,
    CLEANED,
    DEGRADED,
    ERROR,
    FAILED,
    WARNING,
    GpuRow,
    ProcessRow,
    Report,
    sanitised,
)
from ci_gpu.settings import Settings


def compose(outcome: Outcome, settings: Settings, environ: Mapping[str, str], host: str) -> Report:
    passed, gates = _passed(outcome, settings), bool({PREFLIGHT, BURN}.intersection(outcome.stages))
    fails = gates and not passed and not settings.warn_only
    if settings.fails_only_on_lasting_fault:
        fails = fails and bool(outcome.finished and outcome.final and lasting.faults(outcome.final, settings))
    code = cancelling.EXIT_STATUS if outcome.cancelled else int(fails)
    report = Report(outcome.command, host, CLEAN if passed else FAILED, "", code, "")
    names = None
    if outcome.first and outcome.final:
        names = Names(settings.full_details, outcome.first.table, outcome.final.table.taken)
        report = _with_facts(report, outcome, outcome.first, outcome.final, names)
        if outcome.finished:
            report = _with_verdict(
                report, outcome, outcome.final, settings, environ, exports=gates and outcome.command != BURN
            )
    findings = Findings(outcome, settings, names, report, ERROR if code == 1 else WARNING)
    report = report._replace(
        stages=findings.stages,
        reason=findings.reason,
        burns=findings.burns,
        seconds=round(sum(outcome.seconds.values()), 3),
    )
    done: Report = sanitised(report._replace(headline=_headline(report, outcome)))
    return done


def _passed(outcome: Outcome, settings: Settings) -> bool:
    view, trials = outcome.final, outcome.burned.trials if outcome.burned else ()
    if not outcome.finished or any(trial.failures for trial in trials if not trial.gpu):
        return False
    if not view:  # the self-test on the CPU
        return bool(trials)
    skipped = settings.if_no_gpu == "skip" and not (view.inventory.gpus or view.inventory.fault)
    return (view.enough or skipped) and not view.taken_ports


def _with_verdict(
    report: Report, outcome: Outcome, view: View, settings: Settings, environ: Mapping[str, str], exports: bool
) -> Report:
    fit = [standing.gpu for standing in view.fit]
    degraded = report.status != FAILED and len(fit) < len(view.standings)
    masks = scope.narrowed(view.scope, fit, environ)
    by_uuid = all(gpu.vendor == NVIDIA for gpu in fit)
    ended = report.killed or any(each.stopped or each.removed for each in outcome.container_endings.values())
    return report._replace(
        status=DEGRADED if degraded else CLEANED if report.status == CLEAN and ended else report.status,
        lasting_faults=lasting.faults(view, settings),
        clean_gpus=tuple(gpu.id for gpu in fit),
        visible_devices=",".join(gpu.uuid for gpu in fit) if by_uuid else next(filter(None, masks.values()), ""),
        exported=masks if degraded and exports and not settings.dry_run else {},
    )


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
        processes=(*_containers(outcome, first, last, names), *_processes(outcome, first, last, names)),
        killed=sum(e.gone and not e.refused for e in outcome.endings.values()),
        freed_mib=sum(max(drop, 0) for drop in drops),
    )


def _containers(outcome: Outcome, first: View, last: View, names: Names) -> tuple[ProcessRow, ...]:
    """Gives each as we first saw it."""
    seen: dict[str, ContainerHolder] = {}
    touched = (each.holder for each in outcome.container_endings.values())
    for holder in (*first.containers, *first.container_targets, *touched, *last.containers):
        seen.setdefault(holder.container.id, holder)
    targets = {holder.container.id for holder in last.container_targets}

    def fate(name: str) -> str:
        if ending := outcome.container_endings.get(name):
            return f"ended by {BY_ENGINE}" if ending.stopped or ending.removed else "survived"
        return "would be ended" if name in targets else "spared"

    return tuple(names.container_row(holder, fate(name)) for name, holder in seen.items())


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


def _headline(report: Report, outcome: Outcome) -> str:
    if outcome.cancelled or outcome.crash:
        return f"{'Cancelled' if outcome.cancelled else 'Stopped by an error'} before the GPUs were judged."
    if not outcome.final:
        return f"The self-test on the CPU {'failed' if report.status == FAILED else 'passed'}. No GPU was burned."
    total, fit = sum(row.in_scope for row in report.gpus), len(report.clean_gpus)
    headline = f"{fit} of {text.count(total, 'GPU')} {'is' if 1 in (fit, total) else 'are'} fit."
    headline = headline if total else "There is no GPU to judge."
    if ports := outcome.final.taken_ports:
        headline += f" Port {text.some([str(port) for port in sorted(ports)])} is taken."
    if stopped := sum(each.stopped for each in outcome.container_endings.values()):
        headline += f" Stopped {text.count(stopped, 'container')}."
    if report.killed:
        headline += f" Ended {text.count(report.killed, 'process')} and freed {text.amount(report.freed_mib)}."
    return headline
