"""Asks many hosts for their history. Each sums up its own records, so names that may not be shown never travel."""

from __future__ import annotations

from ci_gpu.config.settings import Settings
from ci_gpu.fleet import answers, hosts
from ci_gpu.fleet.command import SCAN_SLACK, ask
from ci_gpu.model.findings import Code, Finding, Level
from ci_gpu.model.history import History, HostHistory, Query
from ci_gpu.model.report import sanitised
from ci_gpu.report import history


def read(query: Query, settings: Settings) -> History:
    """A host with several names counts once, under the first."""
    names = hosts.read(settings.hosts, settings.hosts_file)
    exchanges, cancelled = ask(names, settings, lambda: {"history": query}, history.TIMEOUT + SCAN_SLACK)
    if cancelled:
        raise KeyboardInterrupt
    parts, problems, first_names = [], [], dict[str, str]()
    for name in names:
        answer = answers.outcome_of(exchanges.pop(name), HostHistory)
        if isinstance(answer, answers.NoReport):
            problems.append(answer.finding._replace(host=name))
        elif (first := first_names.setdefault(answer.origin, name)) != name:
            message = f"It has the same history as {first}, so the two count as one host."
            problems.append(Finding(Code.HOST_NAMED_TWICE, "name", Level.WARNING, message, host=name))
        else:
            parts.append(_named(answer.history, name))
    done: History = sanitised(history.combine(parts, query.since, problems))
    return done


def _named(part: History, host: str) -> History:
    """Gives it the name by which the host was asked."""
    return part._replace(
        hosts=(host,) * bool(part.hosts),
        workflows=tuple(each._replace(hosts=(host,)) for each in part.workflows),
        gpus=tuple(each._replace(host=host) for each in part.gpus),
        problems=tuple(each._replace(host=host) for each in part.problems),
    )
