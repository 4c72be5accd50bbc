"""Makes the Report from an RunState."""

from __future__ import annotations

from collections.abc import Mapping

from ci_gpu.config.settings import Settings
from ci_gpu.gate import lasting, selection
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.holders import ContainerHolder, Holder
from ci_gpu.model.findings import Level, Reason, Status
from ci_gpu.model.report import GpuRow, ProcessRow, Report, sanitised
from ci_gpu.pipeline.run_state import BURN, BY_ENGINE, PREFLIGHT, RunState
from ci_gpu.report import text
from ci_gpu.report.findings.by_stage import Findings
from ci_gpu.report.findings.naming import Names
from ci_gpu.util import cancelling
from ci_gpu.vendors import vendor_of


def compose(state: RunState, settings: Settings, environ: Mapping[str, str], host: str) -> Report:
    passed, gates = _passed(state, settings), bool({PREFLIGHT, BURN}.intersection(state.stages))
    fails = gates and not passed and not settings.warn_only
    if settings.fails_only_on_lasting_fault:
        fails = fails and bool(state.finished and state.final and lasting.faults(state.final, settings))
    code = cancelling.EXIT_STATUS if state.cancelled else int(fails)
    report = Report(state.command, host, Status.CLEAN if passed else Status.FAILED, Reason.NONE, code, "")
    names = None
    if state.first and state.final:
        names = Names(settings.full_details, state.first.table, state.final.table.taken)
        report = _with_facts(report, state, state.first, state.final, names)
        if state.finished:
            report = _with_verdict(
                report, state, state.final, settings, environ, exports=gates and state.command != BURN
            )
    findings = Findings(state, settings, names, report, Level.ERROR if code == 1 else Level.WARNING)
    report = report._replace(
        stages=findings.stages,
        reason=findings.reason,
        burns=findings.burns,
        seconds=round(sum(state.seconds.values()), 3),
    )
    done: Report = sanitised(report._replace(headline=_headline(report, state)))
    return done


def _passed(state: RunState, settings: Settings) -> bool:
    assessment, results = state.final, state.burned.results if state.burned else ()
    if not state.finished or any(result.failures for result in results if not result.gpu):
        return False
    if not assessment:  # the self-test on the CPU
        return bool(results)
    skipped = settings.if_no_gpu == "skip" and not (assessment.inventory.gpus or assessment.inventory.fault)
    return (assessment.enough or skipped) and not assessment.taken_ports


def _with_verdict(
    report: Report,
    state: RunState,
    assessment: Assessment,
    settings: Settings,
    environ: Mapping[str, str],
    exports: bool,
) -> Report:
    fit = [status.gpu for status in assessment.fit]
    degraded = report.status != Status.FAILED and len(fit) < len(assessment.statuses)
    masks = selection.narrowed(assessment.selection, fit, environ)
    by_uuid = all(vendor_of(gpu).masks_by_uuid for gpu in fit)
    ended = report.killed or any(each.stopped or each.removed for each in state.container_endings.values())
    return report._replace(
        status=Status.DEGRADED
        if degraded
        else Status.CLEANED
        if report.status == Status.CLEAN and ended
        else report.status,
        lasting_faults=lasting.faults(assessment, settings),
        clean_gpus=tuple(gpu.id for gpu in fit),
        visible_devices=",".join(gpu.uuid for gpu in fit) if by_uuid else next(filter(None, masks.values()), ""),
        exported=masks if degraded and exports and not settings.dry_run else {},
    )


def _with_facts(report: Report, state: RunState, first: Assessment, last: Assessment, names: Names) -> Report:
    before = {gpu.id: gpu.used for gpu in first.inventory.gpus}
    statuses = {status.gpu.id: status for status in last.statuses}
    rows = tuple(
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
    drops = [r.before_mib - r.after_mib for r in rows if r.in_scope and r.before_mib and r.after_mib is not None]
    return report._replace(
        scope=last.selection.source,
        gpus=rows,
        processes=(*_containers(state, first, last, names), *_processes(state, first, last, names)),
        killed=sum(e.gone and not e.refused for e in state.endings.values()),
        freed_mib=sum(max(drop, 0) for drop in drops),
    )


def _containers(state: RunState, first: Assessment, last: Assessment, names: Names) -> tuple[ProcessRow, ...]:
    """Gives each as we first saw it."""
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


def _processes(state: RunState, first: Assessment, last: Assessment, names: Names) -> tuple[ProcessRow, ...]:
    """Each as we first saw it."""
    seen: dict[tuple[int, int], Holder] = {}
    for holder in (*first.holders, *first.targets, *(each.holder for each in state.endings.values()), *last.holders):
        seen.setdefault(holder.process.key, holder)
    targets = {holder.process.key for holder in last.targets}

    def fate(holder: Holder) -> str:
        if ending := state.endings.get(holder.process.key):
            return f"ended by {ending.signal}" if ending.gone and ending.signal else "survived"
        return "would be ended" if holder.process.key in targets else "stuck" if holder.process.stuck else "spared"

    return tuple(names.row(holder, fate(holder)) for holder in seen.values())


def _headline(report: Report, state: RunState) -> str:
    if state.cancelled or state.crash:
        return f"{'Cancelled' if state.cancelled else 'Stopped by an error'} before the GPUs were judged."
    if not state.final:
        return (
            f"The self-test on the CPU {'failed' if report.status == Status.FAILED else 'passed'}. No GPU was burned."
        )
    total, fit = sum(row.in_scope for row in report.gpus), len(report.clean_gpus)
    headline = f"{fit} of {text.count(total, 'GPU')} {'is' if 1 in (fit, total) else 'are'} fit."
    headline = headline if total else "There is no GPU to judge."
    if ports := state.final.taken_ports:
        headline += f" Port {text.some([str(port) for port in sorted(ports)])} is taken."
    if stopped := sum(each.stopped for each in state.container_endings.values()):
        headline += f" Stopped {text.count(stopped, 'container')}."
    if report.killed:
        headline += f" Ended {text.count(report.killed, 'process')} and freed {text.amount(report.freed_mib)}."
    return headline
