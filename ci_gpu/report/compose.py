"""Makes the report from a run's state and its verdict."""

from __future__ import annotations

from ci_gpu.config.settings import Settings
from ci_gpu.gate import after_job
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.verdict import Verdict
from ci_gpu.model.findings import Blame
from ci_gpu.model.report import Report, sanitised
from ci_gpu.pipeline.run_state import RunState
from ci_gpu.report import rows, text
from ci_gpu.report.findings.by_stage import Findings
from ci_gpu.report.findings.naming import Names


def compose(state: RunState, verdict: Verdict, settings: Settings, host: str) -> Report:
    """Every string in the report is safe to print."""
    report = Report(
        *(state.command.name, host, verdict.status, verdict.reason, verdict.exit_status, ""),
        clean_gpus=verdict.clean_gpus,
        visible_devices=verdict.visible_devices,
        exported=verdict.exported,
        lasting_faults=verdict.lasting_faults,
        killed=state.killed,
        copies=tuple(state.copies),
        seconds=round(sum(state.seconds.values()), 3),
    )
    if after := state.aftermath:
        faulty = dict.fromkeys(each.gpu for each in after.incidents if each.gpu and each.blame is Blame.HARDWARE)
        report = report._replace(fault=after.blame.value, faulty_gpus=tuple(faulty))
    names = None
    if state.first and state.final:
        names = Names(settings.full_details, state.first.table, state.final.table.taken)
        report = _with_tables(report, state, state.first, state.final, names)
    findings = Findings(state, verdict, settings, names, report)
    report = report._replace(
        stages=findings.stages, burns=findings.burns, headline=_headline(report, state, verdict, settings)
    )
    if settings.debug:
        from ci_gpu.report import debug

        report = report._replace(debug=tuple(debug.lines(state, names)))
    done: Report = sanitised(report)
    return done


def _with_tables(report: Report, state: RunState, first: Assessment, last: Assessment, names: Names) -> Report:
    gpus = rows.gpus(first, last)
    if last.claims:
        from ci_gpu.report.findings import claims

        report = report._replace(claims=claims.rows(last))
    selected = {status.gpu.id for status in last.selected}
    drops = [r.before_mib - r.after_mib for r in gpus if r.id in selected and r.before_mib and r.after_mib is not None]
    return report._replace(
        scope=last.selection.source,
        gpus=gpus,
        processes=(*rows.containers(state, first, last, names), *rows.processes(state, first, last, names)),
        freed_mib=sum(max(drop, 0) for drop in drops),
    )


def _headline(report: Report, state: RunState, verdict: Verdict, settings: Settings) -> str:
    """It begins with the cause of a failure, even where every GPU is fit."""
    if state.cancelled or state.crash:
        return f"{'Cancelled' if state.cancelled else 'Stopped by an error'} before the GPUs were judged."
    if not state.final:
        return f"The self-test on the CPU {'passed' if report.ok else 'failed'}. No GPU was burned."
    selected, needed = len(state.final.statuses), state.final.needed
    sentences = []
    if state.aftermath:
        from ci_gpu.report.findings.aftermath import ANSWERS

        sentences.append(ANSWERS[state.aftermath.blame])
    if verdict.export_failure:
        sentences.append("The job could not be confined to the fit GPUs.")
    if ports := [str(port) for port in sorted(state.final.taken_ports)]:
        sentences.append(f"Ports {text.some(ports)} are taken." if ports[1:] else f"Port {ports[0]} is taken.")
    if state.unmet:
        sentences.append(f"The machine does not meet {text.some(state.unmet)}.")
    if 0 < selected < needed:
        sentences.append(f"The job needs {needed} GPUs, but has only {selected}.")
    in_use = len(after_job.neighbours_gpus(state.final, state.command, settings))
    in_use += len(state.final.set_aside) if settings.claim == 0 else 0
    if settings.claim and report.ok:
        sentences.append(f"{'Would claim' if settings.dry_run else 'Claimed'} GPU {','.join(report.clean_gpus)}.")
    elif settings.claim:
        sentences.append(f"The claim of {text.count(settings.claim, 'GPU')} failed.")
    elif not in_use or (in_use < selected if settings.claim is None else selected):
        sentences.append(text.how_many_are_fit(len(report.clean_gpus), selected, "GPU"))
    if in_use:
        sentences.append(f"Other work is using {text.count(in_use, 'GPU')}.")
    if stopped := sum(each.stopped for each in state.container_endings.values()):
        sentences.append(f"Stopped {text.count(stopped, 'container')}.")
    if report.killed:
        sentences.append(f"Ended {text.count(report.killed, 'process')} and freed {text.amount(report.freed_mib)}.")
    return " ".join(sentences)
