"""Folds a fleet's report: like hosts into ranges, and the unfit ones first."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from ci_gpu.model.findings import Finding, Level, Status
from ci_gpu.model.report import Report
from ci_gpu.report import outcome, text

HOST_HEAD = ("hosts", "status", "GPUs", "verdict")
PROCESS_HEAD = ("host", "pid", "user", "GPU", "memory", "class", "outcome", "command", "evidence")


def fold(hosts: Iterable[str]) -> str:
    """Folds names by their last number alone: folding by several takes ClusterShell the square of their count."""
    series: dict[str, list[str]] = {}
    for host in hosts:
        series.setdefault(re.sub(r"\d+(?=\D*$)", "#", host), []).append(host)
    return ",".join(str(NodeSet.fromlist(series[each], resolver=RESOLVER_NOGROUP)) for each in sorted(series))


def host_rows(report: Report) -> list[tuple[str, ...]]:
    alike: dict[tuple[str, ...], list[str]] = {}
    for host in sorted(report.hosts, key=lambda each: -list(Status).index(each.status)):
        models = [gpu.model or "?" for gpu in host.gpus if gpu.in_scope]
        gpus = text.some([f"{models.count(model)} x {text.shorten(model, 40)}" for model in dict.fromkeys(models)])
        status = f"{host.status}: {host.reason}" if host.status == Status.FAILED and host.reason else host.status
        status = outcome.BUSY if outcome.is_only_busy(host) else status
        alike.setdefault((status, gpus, text.shorten(host.headline, 100)), []).append(host.host)
    return [(fold(hosts), *facts) for facts, hosts in alike.items()]


def process_rows(report: Report) -> list[tuple[str, ...]]:
    return [
        (
            *(host.host, str(row.pid), text.shorten(row.user, 32), text.some(row.gpus, 8, ",") or "-"),
            *(text.amount(row.memory_mib), text.shorten(row.kind, 20), text.shorten(row.fate, 20), row.command),
            text.shorten(row.evidence, 200),
        )
        for host in report.hosts
        for row in host.processes
    ]


def digest(report: Report) -> Report:
    """Gives the report with one finding for all the hosts that share it, and none for what is in order."""
    alike: dict[Finding, list[str]] = {}
    for finding in (finding for stage in report.stages for finding in stage.findings):
        if finding.level in (Level.ERROR, Level.WARNING, Level.NOTICE):
            alike.setdefault(finding._replace(host=""), []).extend(filter(None, [finding.host]))
    findings = tuple(each._replace(host=text.shorten(fold(hosts), 500)) for each, hosts in alike.items())
    return report._replace(stages=(report.stages[0]._replace(name="findings", findings=findings),))
