"""Words a dump's files, and writes them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ci_gpu.dump import compare
from ci_gpu.dump.compare import Group
from ci_gpu.dump.records import Detail, GpuLoad, Record
from ci_gpu.report import redact, text
from ci_gpu.util.sanitise import sanitise

SUMMARY = "summary.txt"


def write(
    folder: str, records: Sequence[Record], worlds: Sequence[Sequence[Group]], loads: Mapping[str, GpuLoad]
) -> None:
    """Makes the folder, which must be new, so that no link that someone has put there is followed."""
    os.makedirs(folder)
    _write(f"{folder}/{SUMMARY}", _summary(records, worlds))
    for record in records:
        _write(f"{folder}/{_file_name(record)}", _process(record, loads))


def _write(path: str, lines: Iterable[str]) -> None:
    with open(path, "x", encoding="utf-8") as file:
        file.writelines(f"{sanitise(line)}\n" for line in lines)


def _file_name(record: Record) -> str:
    return (f"rank-{record.rank.number}-" if record.rank else "") + f"pid-{record.process.pid}.txt"


def _command(record: Record) -> str:
    return redact.command(record.process.argv, record.process.name, record.detail is Detail.FULL)


def _summary(records: Sequence[Record], worlds: Sequence[Sequence[Group]]) -> Iterator[str]:
    for groups in worlds:
        job = groups[0].members[0].job
        yield f"Main threads{job and f' of {job}'}, with the rarest stack first:"
        for group in groups:
            first = group.members[0]
            yield ""
            yield f"  {group.name}{' (DIFFERS)' * compare.differs(group, groups)}, as in {_file_name(first)}"
            yield from _indented(group.frames or (group.wait, *first.threads[0].kernel_stack))
        yield ""
    yield f"{text.count(len(records), 'process')}:"
    for record in records:
        memory = "".join(f", {_size(size)} on GPU {gpu}" for gpu, size in record.memory.items() if size != 0)
        yield f"  {_file_name(record)}: {_command(record)}{memory}"


def _process(record: Record, loads: Mapping[str, GpuLoad]) -> Iterator[str]:
    process = record.process
    facts = {
        "pid": process.pid,
        "parent": process.ppid,
        "command": _command(record),
        "rank": record.rank.number if record.rank else "unknown",
        "job": record.job,
        "container": record.container[:12],
    }
    yield from (f"{name}: {value}" for name, value in facts.items() if value != "")
    for gpu, size in record.memory.items():
        yield f"GPU {gpu}: this process has {_size(size)}; {_load(loads.get(gpu))}"
    if not record.memory:
        yield "GPU: none is known"
    yield ""
    yield from _python(record)
    yield from _threads(record)


def _size(size: int | None) -> str:
    return "an unknown amount" if size is None else text.size(size)


def _load(load: GpuLoad | None) -> str:
    used = f"the GPU has {text.size(load.gpu.used)} in use, and " if load and load.gpu.used is not None else ""
    return f"{used}its utilisation is {'unknown' if not load or load.percent is None else f'{load.percent}%'}"


def _python(record: Record) -> Iterator[str]:
    if record.missing:
        yield from (f"No Python stack: {record.missing.value}.", "")
    elif record.detail is Detail.PUBLIC:
        yield from ("It may be another repository's, so its own frames are hidden. --full-details shows them.", "")
    for place, thread in enumerate(record.python):
        name = "the main thread" if not place else f"thread {thread.id}" if thread.id else "another thread"
        yield f"Python stack of {name}{', which holds the GIL' * thread.holds_gil}, innermost call first:"
        yield from (*_indented(thread.frames), "")


def _threads(record: Record) -> Iterator[str]:
    """A process has dozens of idle threads, so those that are alike share one entry."""
    alike: dict[tuple[str, str, str, tuple[str, ...]], list[str]] = {}
    for thread in record.threads:
        # A thread inherits its process's title, which may hold arguments.
        name = redact.command((), thread.name, False) if thread.name and record.detail is not Detail.PUBLIC else ""
        alike.setdefault((name, thread.state, thread.wait_channel, thread.kernel_stack), []).append(str(thread.id))
    for (name, state, channel, stack), ids in alike.items():
        who = f"Thread{'s' * (len(ids) > 1)} {', '.join(ids)}{name and f' ({name})'}"
        yield f"{who}: state {state}, {f'waiting in {channel}' if channel else 'with no wait channel to be seen'}"
        yield from _indented(stack)
    if not record.threads:
        yield f"Its threads were not read. It was last seen in state {record.process.state}."
    elif not any(thread.kernel_stack for thread in record.threads):
        yield "No kernel stack could be read. Only root may read them."


def _indented(frames: Iterable[object]) -> Iterator[str]:
    return (f"    {frame}" for frame in frames)
