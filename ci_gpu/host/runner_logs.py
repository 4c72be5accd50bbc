"""Reads from a runner's own logs when its jobs ran, and which they were.

Each job has a log, `_diag/Worker_<date>-<time>-utc.log`, made at its start and last written at its end. A log may hold
private text, so only the fields that name the job or its GPUs are kept.
"""

from __future__ import annotations

import bisect
import calendar
import json
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

from ci_gpu.host.clock import ticks_at
from ci_gpu.model.process import LoggedJob, Process
from ci_gpu.util.deadline import gather
from ci_gpu.util.files import birth_time, list_or_empty

TIMEOUT = 2.0  # seconds, for a dead network mount
PAGE_BYTES = 8 << 20  # at this size the runner goes on in a new file
TAIL_BYTES = CHUNK_BYTES = 1 << 16
_MESSAGE, _NEXT_ENTRY = b"Job message:", re.compile(rb"\n\[\d{4}-")
_NAME = re.compile(r"Worker_(\d{4})(\d\d)(\d\d)-(\d\d)(\d\d)(\d\d)-utc\.log", re.ASCII)
_VARIABLES = ("run_id", "repository", "server_url", "workflow")


def with_logged_jobs(runners: Sequence[tuple[Process, Collection[int]]]) -> list[Process]:
    """Gives each runner with the last job that it had begun at each of its moments, and with its latest."""
    folders: dict[str, set[int]] = {}
    for runner, moments in runners:
        folders.setdefault(_folder(runner), set()).update(moments)
    jobs = gather(lambda folder: _jobs(folder, folders[folder]), folders, TIMEOUT)
    return [
        runner._replace(registration=runner.registration._replace(jobs=jobs.get(_folder(runner), ())))
        for runner, _ in runners
        if runner.registration
    ]


def _folder(runner: Process) -> str:
    assert runner.registration
    return runner.registration.logs


def _jobs(folder: str, moments: Collection[int]) -> tuple[LoggedJob, ...]:
    """Reads the logs of the jobs that may have been running at `moments`, and of the latest job."""
    names = _log_names(folder)
    starts = [ticks_at(_time_in(name) or 0) for name in names]
    # A name gives only the second, so the job at a moment may be the one before. The latest shows that there are logs.
    places = {bisect.bisect_right(starts, moment) - back for moment in moments for back in (1, 2)} | {len(names) - 1}
    jobs = []
    for place in sorted(places - {-1, -2}):
        with suppress(OSError):
            jobs.append(_job(folder, names, place))
    return tuple(jobs)


def latest_job_message(folder: str) -> str:
    """Gives the message of the runner's latest job, or nothing if it has none. This may block."""
    names = _log_names(folder)
    return _message_of(folder, names, len(names) - 1) if names else ""


def _log_names(folder: str) -> list[str]:
    return [name for name in list_or_empty(folder) if name.startswith("Worker_") and _time_in(name) is not None]


def _time_in(name: str) -> int | None:
    """Gives the time in the name of a job's log, or None if the name is another file's."""
    with suppress(ValueError):
        if match := _NAME.fullmatch(name):
            return calendar.timegm(tuple(map(int, match.groups())))
    return None


def _job(folder: str, names: list[str], place: int) -> LoggedJob:
    """Reads the job whose log is `names[place]`."""
    path, second = f"{folder}/{names[place]}", _time_in(names[place]) or 0
    # Unless the file's birth time says better, a job is taken to begin at the end of the second in its name.
    started = min(max(birth_time(path) or second + 1, second), second + 1)
    ended = _last_written(path)
    return LoggedJob(ticks_at(started), ticks_at(ended), job_variables(_message_of(folder, names, place)))


def _message_of(folder: str, names: list[str], place: int) -> str:
    """Gives the message of the job whose log is `names[place]`. A long job's is in an earlier file."""
    message = _job_message(f"{folder}/{names[place]}")
    while not message and place and os.stat(f"{folder}/{names[place - 1]}").st_size >= PAGE_BYTES:
        place -= 1
        message = _job_message(f"{folder}/{names[place]}")
    return message


def _last_written(path: str) -> float:
    """Gives when a job last wrote to its log.

    Rotating or touching a log moves its time, but not that of its last line. An emptied log covers no time.
    """
    with _open(path) as log:
        facts = os.fstat(log.fileno())
        log.seek(max(facts.st_size - TAIL_BYTES, 0))
        stamps = re.findall(rb"(?m)^\[(\d{4})-(0\d|1[0-2])-(\d\d) (\d\d):(\d\d):(\d\d)Z ", log.read(TAIL_BYTES))
    with suppress(IndexError, ValueError):
        return min(facts.st_mtime, calendar.timegm(tuple(map(int, stamps[-1]))) + 1)
    return facts.st_mtime if facts.st_size else 0


def _open(path: str) -> BinaryIO:
    """Opens a log, and does not wait for a writer if it is a FIFO."""
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def _job_message(path: str) -> str:
    """The message is near the top, so the log is read only as far as the entry after it."""
    text, start, end = bytearray(), -1, None
    with _open(path) as log:
        while not end and len(text) < 2 * PAGE_BYTES and (chunk := log.read(CHUNK_BYTES)):
            searched = max(len(text) - len(_MESSAGE), 0)
            text += chunk
            start = text.find(_MESSAGE, searched) if start < 0 else start
            end = _NEXT_ENTRY.search(text, max(start, searched)) if start >= 0 else None
    return text[start + len(_MESSAGE) : end.start() if end else None].decode(errors="replace") if start >= 0 else ""


def job_variables(message: str) -> dict[str, str]:
    """Gives the GITHUB_* variables that name the job, from as much of its message as can be read."""
    with suppress(LookupError, TypeError):
        context = {each["k"]: each["v"] for each in field(message, "contextData")["github"]["d"]}
        found = {f"GITHUB_{name.upper()}": context.get(name) for name in _VARIABLES}
        found["GITHUB_JOB"] = field(message, "jobDisplayName")
        return {name: value for name, value in found.items() if isinstance(value, str)}
    return {}


def has_field(message: str, name: str) -> bool:
    return bool(re.search(rf'"{name}":(?!\s*null)', message))


def field(message: str, name: str) -> Any:
    """Decodes one field alone, because the runner blots out secrets, which may spoil the message as JSON."""
    with suppress(ValueError, RecursionError):
        if key := re.search(rf'"{name}":\s*', message):
            return json.JSONDecoder().raw_decode(message, key.end())[0]
    return None
