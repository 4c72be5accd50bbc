"""Decides what the webhook is to be told: each new fault, what keeps failing jobs, and each recovery."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby

from ci_gpu.config.settings import Settings
from ci_gpu.gate import lasting
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.holders import ContainerHolder, Holder
from ci_gpu.model.findings import Level, Reason
from ci_gpu.model.report import Report
from ci_gpu.ownership.ci import job_link
from ci_gpu.ownership.evidence import Kind
from ci_gpu.report import text
from ci_gpu.state.announced import Announced
from ci_gpu.util.sanitise import sanitise
from ci_gpu.util.tuples import NamedTuple

JOBS_IN_A_ROW = 3
MOST_JOBS = 16  # that are remembered for one GPU or port; several may be running at once
PASSED = "passed: "  # before the key of a job that has not failed so far
IN_THE_BURN = " in the burn"  # after a reason


class Page(NamedTuple):
    """A message, which is empty if there is no news, and what is to be stored once it has been sent."""

    message: str
    faults: dict[str, str]
    failed_jobs: dict[str, list[str]]


def page(
    report: Report,
    assessment: Assessment,
    settings: Settings,
    announced: Announced,
    environ: Mapping[str, str],
    only_recoveries: bool,
) -> Page:
    well = {*report.clean_gpus, *(f"port {port}" for port in settings.port if port not in assessment.taken_ports)}
    well |= {status.gpu.id for status in assessment.set_aside if status.fit or status.claim}
    well |= {""} if report.clean_gpus else set()
    if not (settings.burn or only_recoveries):  # or a hook would announce the end of what each job's burn finds
        well -= {each for each, reason in announced.faults.items() if reason.endswith(IN_THE_BURN)}
    failed_jobs = {each: jobs for each, jobs in announced.failed_jobs.items() if each not in well}
    faults: dict[str, str] = {}
    if not only_recoveries:
        judged = {*(status.gpu.id for status in assessment.statuses), *(f"port {port}" for port in settings.port)}
        if job := assessment.ownership.context.jobs.our_key:
            failed_jobs = _counted(failed_jobs, job, judged, _blocked(assessment) if report.exit_status else [])
        faults = {each: Reason.BUSY for each, jobs in failed_jobs.items() if _has_a_row(jobs)}
        faults = {each: announced.faults.get(each, reason) for each, reason in faults.items()}
        faults.update({**lasting.by_gpu(assessment), **report.lasting_faults})
        burned = {status.gpu.id for status in assessment.statuses if status.unproven}
        faults = {each: reason + IN_THE_BURN * (each in burned) for each, reason in faults.items()}
    new = {each: reason for each, reason in faults.items() if announced.faults.get(each) != reason}
    recovered = [each for each in announced.faults if each in well]
    kept = {each: reason for each, reason in {**announced.faults, **faults}.items() if each not in well}
    return Page(_message(report, new, recovered, environ), kept, failed_jobs)


def _counted(before: Mapping[str, list[str]], job: str, judged: set[str], blocked: list[str]) -> dict[str, list[str]]:
    """A job counts once, however often it runs the check. It has failed if any of those has."""
    rows = dict(before)
    for each in {*blocked, *(judged & before.keys())}:
        jobs = before.get(each, [])
        entry = job if each in blocked or job in jobs else PASSED + job
        jobs = [entry if old == PASSED + job else old for old in jobs]
        rows[each] = [*dict.fromkeys([*jobs, entry])][-MOST_JOBS:]
    return rows


def _has_a_row(jobs: list[str]) -> bool:
    rows = groupby(jobs, lambda job: job.startswith(PASSED))
    return any(not passed and len([*row]) >= JOBS_IN_A_ROW for passed, row in rows)


def _blocked(assessment: Assessment) -> list[str]:
    """Names the GPUs and the ports that something other than a running job has."""
    busy = [] if assessment.enough else [each for each in assessment.statuses if each.reason == Reason.BUSY]
    gpus = [each.gpu.id for each in busy if not (each.claim or any(map(_is_a_jobs, each.holders)))]
    holders: list[Holder | ContainerHolder] = [*assessment.holders, *assessment.containers]
    ports = assessment.taken_ports.difference(*(each.ports for each in holders if _is_a_jobs(each)))
    return [*gpus, *(f"port {port}" for port in sorted(ports))]


def _is_a_jobs(holder: Holder | ContainerHolder) -> bool:
    return holder.judgement.kind is Kind.LIVE


def _message(report: Report, new: Mapping[str, str], recovered: list[str], environ: Mapping[str, str]) -> str:
    runner = sanitise(environ.get("RUNNER_NAME", ""))
    who, lines = f"gpu-hygiene: {report.host}{runner and f' (runner {runner})'}", []
    if new:
        is_busy = set(new.values()) == {Reason.BUSY}
        if is_busy:
            lines.append(
                f"{who} has failed {JOBS_IN_A_ROW} jobs in a row, because of something that is no running job."
            )
        elif report.lasting_faults:
            lines.append(f"{who} is not fit for GPU jobs.")
        else:
            lines.append(f"{who} has a fault on GPU {text.some([*new], 8)}, and runs its jobs on the others.")
        findings = report.worst_first(Level.ERROR, Level.WARNING)
        lines += [each.text for each in findings if each.reason and (is_busy or each.reason != Reason.BUSY)][:5]
    if recovered:
        gpus = [each for each in recovered if each[:1].isdigit()]
        news = [f"GPU {text.some(gpus, 8)} is fit again."] if gpus else []
        news += [f"{each.capitalize()} is free again." for each in recovered if each and each not in gpus]
        lines.append(f"{who}: {' '.join(news) or 'It is fit again.'}")
    link = job_link(environ)
    words = "\n".join(text.shorten(line, 700) for line in (*lines, link.url if lines and link else "") if line)
    return words.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
