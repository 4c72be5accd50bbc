"""Sums up a host's records, and several hosts' sums."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter

from ci_gpu.config.parsing import DAY
from ci_gpu.model.findings import Code, Finding, Level, Status
from ci_gpu.model.history import Day, GpuRecord, History, Query, Run, Workflow
from ci_gpu.model.report import sanitised
from ci_gpu.ownership.ci import is_from_ci, job_link
from ci_gpu.pipeline.record import slot
from ci_gpu.report import redact
from ci_gpu.report.formats import github
from ci_gpu.state import history, records
from ci_gpu.state.records import Fields, Records
from ci_gpu.util.deadline import gather
from ci_gpu.util.files import read_bytes

TIMEOUT = 10.0  # seconds, for a home on a dead network mount
MOST_JOBS = 20  # that are listed for one GPU


def query_from(since: int, environ: Mapping[str, str]) -> Query:
    """A job's log may be public, even in a CI system that does not say whose job it is."""
    if job := job_link(environ):
        return Query(since, True, job.server, job.project)
    return Query(since, is_from_ci(environ) or github.is_active(environ))


def read(host: str, query: Query, environ: Mapping[str, str]) -> History:
    """Sums up this user's records of this host. Every string in the result is safe to print."""
    place, found, cause = history.folder(environ), Records(), "the file system does not answer"
    try:
        contents = gather(_contents, [place], TIMEOUT).get(place)
    except OSError as error:
        contents, cause = None, error.strerror or str(error)
    if contents is None:
        message = f"Could not read the history in {place}: {cause}."
        remedy = "Run this as the user that the runner runs as, with that user's HOME and XDG_STATE_HOME."
        problem = Finding(Code.HISTORY_UNREAD, "history", Level.ERROR, message, remedy, host=host)
        result = History((), query.since, problems=(problem,))
    else:
        for content in contents:
            found.parse(content)
        result = summarise(host, found, query)
    done: History = sanitised(result)
    return done


def _contents(place: str) -> list[bytes]:
    contents = []
    for path in history.files(place):
        try:
            contents.append(read_bytes(path))
        except FileNotFoundError:  # a run has just dropped it
            continue
    return contents


def summarise(host: str, found: Records, query: Query) -> History:
    wanted = {kind: [each for each in rows if int(each[0]) >= query.since] for kind, rows in found.of.items()}
    days = _days(wanted)
    return History(
        *((host,), query.since, _sum(days.values())),
        _ranked(_workflows(host, wanted[records.LEAK], query)),
        _worst_first(_gpus(host, wanted, query)),
        *(days, found.damaged, found.newer),
    )


def combine(parts: Sequence[History], since: int, problems: Iterable[Finding]) -> History:
    """Makes one history of several hosts'."""
    alike: dict[tuple[object, ...], list[Workflow]] = defaultdict(list)
    days: dict[str, list[Day]] = defaultdict(list)
    for part in parts:
        for workflow in part.workflows:
            alike[workflow[:4]].append(workflow)
        for date, day in part.days.items():
            days[date].append(day)
    return History(
        *(tuple(host for part in parts for host in part.hosts), since, _sum(part.total for part in parts)),
        _ranked(map(_joined, alike.values())),
        _worst_first(gpu for part in parts for gpu in part.gpus),
        {date: _sum(days[date]) for date in sorted(days)},
        damaged_lines=sum(part.damaged_lines for part in parts),
        newer_lines=sum(part.newer_lines for part in parts),
        problems=(*problems, *(each for part in parts for each in part.problems)),
    )


def date_of(when: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(when))


def _days(wanted: Mapping[str, Sequence[Fields]]) -> dict[str, Day]:
    def by_day(rows: Iterable[Fields]) -> Counter[int]:
        return Counter([int(each[0]) // DAY for each in rows])

    runs, leaks, failed = wanted[records.RUN], wanted[records.LEAK], Status.FAILED.value
    first_sights = {_fault_key(each): each for each in reversed(wanted[records.FAULT])}
    sizes: dict[int, int] = defaultdict(int)
    for each in leaks:
        sizes[int(each[0]) // DAY] += int(each[3])
    columns = (
        *(by_day(runs), by_day(each for each in runs if each[2] == failed), by_day(leaks), sizes),
        *(by_day(first_sights.values()), by_day(wanted[records.RESET])),
    )
    numbers = sorted({number for column in columns for number in column})
    return {date_of(number * DAY): Day(*(column.get(number, 0) for column in columns)) for number in numbers}


def _workflows(host: str, leaks: Iterable[Fields], query: Query) -> Iterable[Workflow]:
    by_title: dict[Fields, list[Fields]] = defaultdict(list)
    for each in leaks:
        by_title[each[4:7]].append(each)
    alike: dict[tuple[object, ...], list[Workflow]] = defaultdict(list)
    for (server, repository, title), rows in by_title.items():
        last = max(reversed(rows), key=lambda each: int(each[0]))
        name = redact.mask(title.rpartition(" / ")[0] or title)  # the job's name follows the workflow's
        is_hidden = any(last[4:]) and not _may_show(server, repository, query)
        names = ("", "", "") if is_hidden else (name, redact.mask(server), repository)
        processes, containers, mib = (sum(map(int, map(itemgetter(place), rows))) for place in (1, 2, 3))
        workflow = Workflow(*names, is_hidden, len(rows), processes, containers, mib, _run(last, query), (host,))
        alike[workflow[:4]].append(workflow)
    return map(_joined, alike.values())


def _joined(parts: Sequence[Workflow]) -> Workflow:
    return parts[0]._replace(
        leaks=sum(each.leaks for each in parts),
        processes=sum(each.processes for each in parts),
        containers=sum(each.containers for each in parts),
        mib=sum(each.mib for each in parts),
        last_run=max((each.last_run for each in parts), key=lambda run: run.time),
        hosts=tuple(dict.fromkeys(host for each in parts for host in each.hosts)),
    )


def _gpus(host: str, wanted: Mapping[str, Sequence[Fields]], query: Query) -> Iterable[GpuRecord]:
    """A new card in an old slot begins afresh. A lost one shows no UUID, and is taken for the last one seen there."""
    events = [(kind, each) for kind in (records.FAULT, records.RESET, records.FAILURE) for each in wanted[kind]]
    uuids: dict[str, str] = {}
    cards: dict[tuple[str, str], dict[str, list[Fields]]] = defaultdict(lambda: defaultdict(list))
    for kind, each in sorted(events, key=lambda event: int(event[1][0])):
        where = slot(each[1], each[2])
        uuid = uuids[where] = each[3] or uuids.get(where, "")
        cards[where, uuid][kind].append(each)
    for (_, uuid), rows in cards.items():
        faults, jobs = rows[records.FAULT], {each[4:]: each for each in rows[records.FAILURE]}
        named = (faults or rows[records.RESET] or rows[records.FAILURE])[-1]
        latest_jobs = sorted(jobs.values(), key=lambda each: int(each[0]))[: -MOST_JOBS - 1 : -1]
        gpu = GpuRecord(host, named[1], named[2], uuid, len(set(map(_fault_key, faults))))._replace(
            resets=len(rows[records.RESET]),
            failed_jobs=len(jobs),
            last_failed_jobs=tuple(_run(each, query) for each in latest_jobs),
        )
        yield gpu._replace(last_fault=int(named[0]), reason=named[5], check=named[6]) if faults else gpu


def _fault_key(fault: Fields) -> tuple[str, str]:
    """All the records of one fault have the time when it was first seen."""
    return slot(fault[1], fault[2]), fault[4]


def _run(record: Fields, query: Query) -> Run:
    """Gives the job that ends a record. Another repository's shows as a run number only."""
    server, repository, title, label, url = record[-5:]
    if _may_show(server, repository, query):
        return Run(int(record[0]), repository, redact.mask(title), label, url)
    return Run(int(record[0]), "", "", label, "")


def _may_show(server: str, repository: str, query: Query) -> bool:
    return not query.in_a_job or (bool(repository) and (server, repository) == (query.server, query.repository))


def _sum(days: Iterable[Day]) -> Day:
    return Day(*map(sum, zip(*days)))


def _ranked(workflows: Iterable[Workflow]) -> tuple[Workflow, ...]:
    return tuple(sorted(workflows, key=lambda each: (-each.leaks, -each.mib, each.repository, each.name)))


def _worst_first(gpus: Iterable[GpuRecord]) -> tuple[GpuRecord, ...]:
    return tuple(sorted(gpus, key=lambda each: (-each.faults, -each.failed_jobs, each.host, each.pci, each.id)))
