"""Runs a checking command on many hosts, and makes one report of theirs."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import closing

from ci_gpu.config.settings import Settings
from ci_gpu.fleet import caller, hosts, payload, ssh
from ci_gpu.fleet.answers import report_of
from ci_gpu.model.findings import Finding, Level, Status, worst
from ci_gpu.model.report import Report, Stage, sanitised
from ci_gpu.pipeline.run_state import KILL, PREFLIGHT, STAGES
from ci_gpu.report import text
from ci_gpu.report.formats.console import Progress
from ci_gpu.util import cancelling, programs
from ci_gpu.util.errors import UsageError

SCAN_SLACK = 5.0  # seconds that a host may take, beyond its waits


def check(command: str, settings: Settings) -> Report:
    if settings.after_job or (settings.burn and command == "run"):
        raise UsageError("--burn and --after-job work on this host only")
    names = hosts.read(settings.hosts, settings.hosts_file)
    needed = settings.min_hosts or len(names)
    if needed > len(names):
        raise UsageError(f"--min-hosts asks for {needed} hosts, but the list has {len(names)}")
    if not (program := shutil.which("ssh") or programs.find("ssh")):
        raise UsageError("checking other hosts needs the ssh command: install OpenSSH's client")
    exchanges, began, cancelled = {name: ssh.Exchange() for name in names}, time.monotonic(), False
    waits = settings.longest_cleaning if KILL in STAGES[command] else 0
    try:
        with cancelling.cancellable(), closing(Progress()) as progress:
            request = ssh.RemoteRequest(
                *(program, payload.command(settings.remote_python)),
                payload.pack(command, settings, caller.our_job(os.environ)),
                connect_timeout=settings.connect_timeout,
                work_timeout=settings.driver_timeout + waits + SCAN_SLACK,
            )
            ssh.visit(exchanges, request, settings.fanout, progress)
    except cancelling.Cancelled:
        cancelled = True
    reports = [report_of(name, exchanges.pop(name), command) for name in names]
    report = _combine(command, reports, needed, cancelled, settings.warn_only).adding(_left_out(command, settings))
    done: Report = sanitised(report._replace(seconds=round(time.monotonic() - began, 3)))
    return done._replace(hosts=tuple(reports))


def _left_out(command: str, settings: Settings) -> list[Finding]:
    """These may come from a runner's variables, which are meant for its own node, so they are no wrong usage."""
    names = ("metrics", *(("quarantine_label", "on_unhealthy", "webhook_file") if command == "run" else ()))
    switches = (f"--{name.replace('_', '-')}" for name in names if getattr(settings, name))
    return [Finding(each, Level.WARNING, f"{each} is for this host only, and was left out.") for each in switches]


def _combine(command: str, reports: Sequence[Report], needed: int, cancelled: bool, warn_only: bool) -> Report:
    fit = [report.host for report in reports if report.status != Status.FAILED]
    passed, killed = len(fit) >= needed and not cancelled, sum(report.killed for report in reports)
    code = cancelling.EXIT_STATUS if cancelled else int(PREFLIGHT in STAGES[command] and not passed and not warn_only)
    degraded = any(report.status in (Status.FAILED, Status.DEGRADED) for report in reports)
    headline = (
        f"{len(fit)} of {text.count(len(reports), 'host')} {'is' if 1 in (len(fit), len(reports)) else 'are'} fit."
    )
    return Report(
        command,
        os.uname().nodename,
        Status.FAILED if not passed else Status.DEGRADED if degraded else Status.CLEANED if killed else Status.CLEAN,
        worst(report.reason for report in reports),
        code,
        ("Cancelled. " if cancelled else "")
        + headline
        + (f" Ended {text.count(killed, 'process')}." if killed else ""),
        killed=killed,
        freed_mib=sum(report.freed_mib for report in reports),
        clean_hosts=tuple(fit),
        stages=tuple(_stage(report, Level.ERROR if code == 1 else Level.WARNING) for report in reports),
    )


def _stage(report: Report, level: Level) -> Stage:
    """All of a host's findings, under its name."""
    remedy = "We cannot set that there: start the job's work on that host with it."
    masks = [Finding("mask", Level.WARNING, f"Its fit GPUs are {n}={v}", remedy) for n, v in report.exported.items()]
    findings = (
        finding._replace(
            level=level if finding.level == Level.ERROR else finding.level, message=f"{report.host}: {finding.message}"
        )
        for stage in report.adding(masks).stages
        for finding in stage.findings
    )
    return Stage(report.host, report.seconds, tuple(findings))
