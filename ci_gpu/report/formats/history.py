"""The history as text for a terminal or a log, and as JSON."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Iterator

from ci_gpu.config.parsing import DAY
from ci_gpu.model.history import Day, GpuRecord, History, Run, Workflow
from ci_gpu.report import text
from ci_gpu.report.formats import console, json_file
from ci_gpu.report.history import date_of

MOST_WORKFLOWS, MOST_GPUS, MOST_JOBS = 20, 50, 3
USUAL_DAYS, MOST_DAYS, BAR_LENGTH = 14, 31, 30


def as_json(history: History) -> str:
    return json.dumps({"version": history.version, **json_file.plain(history)}, indent=2) + "\n"


def lines(history: History, hosts: str, now: float) -> Iterator[str]:
    """`hosts` names those that were read."""
    total, since = history.total, f" since {_moment(history.since)} UTC" if history.since else ""
    if history.days:
        counts = {"run": total.runs, "leak": total.leaks, "fault": total.faults, "reset": total.resets}
        listed = ", ".join(text.count(number, noun) for noun, number in counts.items())
        yield f"History of {hosts}{since or f' since {min(history.days)}'}: {listed}."
        yield from _workflows(history)
        yield from _gpus(history)
        yield from _chart(history, now)
    elif history.hosts:
        yield f"There are no records of {hosts}{since}."
        yield "Each `run` and `clean` adds to the history of its own user, so ask as the user that the runner runs as."
    if history.damaged_lines:
        yield f"Skipped {text.count(history.damaged_lines, 'damaged line')}."
    if history.newer_lines:
        yield f"Skipped {text.count(history.newer_lines, 'line')} in a newer format. Upgrade gpu-hygiene to read all."
    for problem in history.problems:
        yield f"{problem.level}: {problem.text} [{problem.code}]"


def _workflows(history: History) -> Iterator[str]:
    yield ""
    yield "Workflows that leak most" if history.workflows else "No job has leaked."
    rows = [
        (
            str(each.leaks),
            _gib(each.mib),
            _name(each),
            each.repository,
            date_of(each.last_run.time),
            _link(each.last_run),
        )
        for each in history.workflows[:MOST_WORKFLOWS]
    ]
    yield from console.table(("leaks", "GiB", "workflow", "repository", "last", "run"), rows)
    yield from _more(len(history.workflows) - MOST_WORKFLOWS)


def _name(workflow: Workflow) -> str:
    if workflow.is_hidden:
        return "(other repositories)"
    return workflow.name or ("(unnamed)" if workflow.last_run.label else "(unknown)")


def _gpus(history: History) -> Iterator[str]:
    yield ""
    yield "GPUs with faults or resets" if history.gpus else "No GPU has had a fault or a reset."
    gpus = history.gpus[:MOST_GPUS]
    head = ("host", "GPU", "faults", "resets", "failed jobs", "last fault (UTC)", "PCI", "UUID")
    rows = [
        (
            gpu.host,
            gpu.id or "all",
            *map(str, (gpu.faults, gpu.resets, gpu.failed_jobs)),
            _fault(gpu),
            gpu.pci,
            gpu.uuid,
        )
        for gpu in gpus
    ]
    for line, gpu in zip(console.table(head, rows), (None, *gpus)):
        yield line
        for job in gpu.last_failed_jobs[:MOST_JOBS] if gpu else ():
            yield "      failed " + "  ".join(filter(None, (_moment(job.time), job.title, _link(job))))
    yield from _more(len(history.gpus) - MOST_GPUS)


def _fault(gpu: GpuRecord) -> str:
    cause = f"{gpu.reason} ({gpu.check})" if gpu.check else gpu.reason
    return f"{_moment(gpu.last_fault)} {cause}" if gpu.faults else "-"


def _chart(history: History, now: float) -> Iterator[str]:
    """It ends with the last day that has records, and shows the days without any as well."""
    length = MOST_DAYS if history.since else USUAL_DAYS
    first, last = min(history.days), min(max(history.days), date_of(now))
    dates = (date_of(now - ago * DAY) for ago in range(int(now // DAY) + 1))
    shown: list[str] = []
    for date in dates:
        if date < first or len(shown) == length:
            break
        shown += [date] * (date <= last)
    days = {date: history.days.get(date, Day()) for date in reversed(shown)}
    scale = min(BAR_LENGTH / max([1, *(day.leaks + day.faults for day in days.values())]), 1)
    rows = [
        (
            *(date, str(day.runs), str(day.leaks), _gib(day.mib), str(day.faults), str(day.resets)),
            "#" * math.ceil(day.leaks * scale) + "!" * math.ceil(day.faults * scale),
        )
        for date, day in days.items()
    ]
    yield ""
    yield "By day (UTC)"
    yield from console.table(("day", "runs", "leaks", "GiB", "faults", "resets", "# leaks, ! faults"), rows)


def _more(number: int) -> Iterator[str]:
    if number > 0:
        yield f"  ... and {number} more, which --json lists"


def _link(run: Run) -> str:
    return run.url or run.label


def _gib(mib: int) -> str:
    return f"{mib / 1024:.1f}"


def _moment(when: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(when))
