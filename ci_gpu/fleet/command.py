"""Runs a checking command on many hosts, and makes one report of theirs."""

from __future__ import annotations

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial

from ci_gpu.config.commands import Command
from ci_gpu.config.settings import Settings
from ci_gpu.fleet import caller, differences, hosts, identity, payload, ssh
from ci_gpu.fleet.answers import report_of
from ci_gpu.fleet.remote import TRAVELLING
from ci_gpu.gate.verdict import decide
from ci_gpu.host import disk
from ci_gpu.model.findings import Code, Finding, Level, Status, worst
from ci_gpu.model.report import Report, Stage, sanitised
from ci_gpu.report import text
from ci_gpu.report.formats.console import Progress
from ci_gpu.util import cancelling, programs
from ci_gpu.util.errors import UsageError

SCAN_SLACK = 5.0  # seconds that a host may take, beyond its waits


def check(command: Command, settings: Settings) -> Report:
    if settings.after_job or (command.starts_a_job and (settings.burn or settings.claim)):
        raise UsageError("--burn, --claim and --after-job work on this host only")
    names = hosts.read(settings.hosts, settings.hosts_file)
    if (needed := settings.min_hosts or 0) > len(names):
        raise UsageError(f"--min-hosts asks for {needed} hosts, but the list has {len(names)}")
    began = time.monotonic()
    waits = settings.longest_cleaning * command.ends_leftovers + settings.longest_probe * command.probes
    waits += disk.TIMEOUT * bool(settings.expect)
    order = partial(_order, command, settings)
    exchanges, cancelled = ask(names, settings, order, settings.driver_timeout + waits + SCAN_SLACK)
    reports = [report_of(name, exchanges.pop(name), command.name) for name in names]
    report = _combine(command, reports, settings, cancelled).adding(_left_out(command, settings))
    done: Report = sanitised(report._replace(seconds=round(time.monotonic() - began, 3)))
    return done._replace(hosts=tuple(reports))


def ask(
    names: Sequence[str], settings: Settings, order: Callable[[], Mapping[str, object]], work_timeout: float
) -> tuple[dict[str, ssh.Exchange], bool]:
    """Sends each host our code and an order. Gives what happened with each, and whether we were cancelled."""
    if not (program := shutil.which("ssh") or programs.find("ssh")):
        raise UsageError("checking other hosts needs the ssh command: install OpenSSH's client")
    exchanges = {name: ssh.Exchange() for name in names}
    try:
        with cancelling.cancellable(), closing(Progress()) as progress:
            request = ssh.RemoteRequest(
                *(program, payload.command(settings.remote_python), payload.pack(order())),
                connect_timeout=settings.connect_timeout,
                work_timeout=work_timeout,
            )
            ssh.visit(exchanges, request, settings.fanout, progress)
    except cancelling.Cancelled:
        return exchanges, True
    return exchanges, False


def _order(command: Command, settings: Settings) -> dict[str, object]:
    options = {name: value for name, value in settings.given.items() if name in TRAVELLING}
    return {"command": command.name, "settings": options, "caller": caller.our_job(os.environ)}


def _left_out(command: Command, settings: Settings) -> list[Finding]:
    """These may come from a runner's variables, which are meant for its own node, so they are no wrong usage."""
    names = (
        "metrics",
        *(("dump",) if command.ends_leftovers else ()),
        *(("quarantine_label", "on_unhealthy", "on_fault", "reset", "webhook_file") if command.quarantines else ()),
    )
    switches = (f"--{name.replace('_', '-')}" for name in names if getattr(settings, name))
    return [
        Finding(Code.OPTION_LEFT_OUT, each, Level.WARNING, f"{each} is for this host only, and was left out.")
        for each in switches
    ]


def _combine(command: Command, reports: Sequence[Report], settings: Settings, cancelled: bool) -> Report:
    """A host with several names counts once, under the first, and is fit only if it is so under each."""
    distinct = identity.by_host(reports)
    fit = [host[0].host for host in distinct if all(report.ok for report in host)]
    needed, killed = settings.min_hosts or len(distinct), sum(report.killed for report in reports)
    verdict = decide(
        passed=len(fit) >= needed,
        degraded=any(report.status in (Status.FAILED, Status.DEGRADED) for report in reports),
        ended_something=any(report.killed or report.status is Status.CLEANED for report in reports),
        cancelled=cancelled,
        may_fail=command.gates and not settings.warn_only,
        unfit_exit=settings.unfit_exit,
    )
    remarks: dict[str, list[Finding]] = defaultdict(list)
    level = Level.ERROR if len(distinct) < needed else Level.WARNING
    for finding in (*_named_twice(distinct, level), *differences.findings([host[0] for host in distinct])):
        remarks[finding.host].append(finding)
    sentences = ["Cancelled."] * cancelled
    sentences += [f"The job needs {needed} hosts, but has only {len(distinct)}."] * (len(distinct) < needed)
    sentences += [text.how_many_are_fit(len(fit), len(distinct), "host")]
    sentences += [f"Ended {text.count(killed, 'process')}."] if killed else []
    return Report(
        *(command.name, os.uname().nodename, verdict.status, worst(report.reason for report in reports)),
        *(verdict.exit_status, " ".join(sentences)),
        killed=killed,
        freed_mib=sum(report.freed_mib for report in reports),
        clean_hosts=tuple(fit),
        stages=tuple(_stage(report.adding(remarks[report.host]), verdict.blocking_level) for report in reports),
    )


def _named_twice(distinct: Sequence[Sequence[Report]], level: Level) -> Iterator[Finding]:
    for first, *others in distinct:
        message = f"It has the same GPUs as {first.host}, so the two count as one host."
        remedy = "Take one name off the list, or correct its address."
        yield from (Finding(Code.HOST_NAMED_TWICE, "name", level, message, remedy, host=each.host) for each in others)


def _stage(report: Report, blocking_level: Level) -> Stage:
    """Gives all of a host's findings, under its name."""
    remedy = "No mask can be set there from here: start the job's work on that host with it."
    masks = [
        Finding(Code.HOST_MASK, "mask", Level.WARNING, f"Its fit GPUs are {name}={value}", remedy)
        for name, value in report.exported.items()
    ]
    findings = (
        finding._replace(level=blocking_level if finding.level is Level.ERROR else finding.level, host=report.host)
        for stage in report.adding(masks).stages
        for finding in stage.findings
    )
    return Stage(report.host, report.seconds, tuple(findings))
