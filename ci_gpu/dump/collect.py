"""Reads many processes side by side, and keeps what has been read by the deadline. With --sudo this runs as root."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import Any

from ci_gpu.dump import kernel, py_spy
from ci_gpu.dump.errand import Errand
from ci_gpu.dump.records import Missing, Record
from ci_gpu.host import proc, signals
from ci_gpu.util.deadline import gather, start_thread

PY_SPIES = min(max(len(os.sched_getaffinity(0)), 4), 16)  # at a time; more would starve the reading of /proc
Update = tuple[int, dict[str, Any]]  # a record's place, and new values for its fields


def collect(records: Sequence[Record], seconds: float) -> list[Record]:
    """Fills in the records, beginning with the first."""
    deadline, found = time.monotonic() + seconds, list(records)
    with closing(Errand()) as errand:
        errand.begin(deadline, _updates, records, deadline)
        for place, fields in errand.answers(deadline):
            found[place] = found[place]._replace(**fields)
    return found


def _updates(records: Sequence[Record], deadline: float) -> Iterator[Update]:
    """This is the worker process's part."""
    reader, unfinished = _Reader(records), len(records)
    try:
        reader.start(deadline - time.monotonic())
        with suppress(Empty):
            while unfinished:
                update = reader.updates.get(timeout=max(deadline - time.monotonic(), 0))
                unfinished -= "missing" in update[1]
                yield update
    finally:
        if unfinished:  # Our caller may have been killed, and no py-spy may outlive it.
            os.killpg(os.getpid(), signal.SIGKILL)


class _Reader:
    """Its threads pass on each step's result at once, since the next may block. A record's last one sets `missing`."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.updates: SimpleQueue[Update] = SimpleQueue()
        self._records = records
        self._for_py_spy: SimpleQueue[int] = SimpleQueue()

    def start(self, seconds: float) -> None:
        start_thread(lambda: gather(self._read, range(len(self._records)), seconds))
        for _ in range(min(len(self._records), PY_SPIES)):
            start_thread(self._spy)

    def _read(self, place: int) -> None:
        process = self._records[place].process
        threads = kernel.threads(process)
        # Not through `_tell`, because the `stat` file that it reads can block too, and these fields name nothing.
        self.updates.put((place, {"threads": tuple(each._replace(name="") for each in threads)}))
        if not self._tell(place, threads=tuple(kernel.with_kernel_stack(process, each) for each in threads)):
            return
        process = proc.with_devices(process) or process
        if not self._tell(place, process=process, rank=kernel.rank(process)):
            return
        try:
            if kernel.is_python(process):
                self._for_py_spy.put(place)
            else:
                self._tell(place, missing=Missing.NOT_PYTHON)
        except OSError as error:
            self._tell(place, missing=Missing.DENIED if isinstance(error, PermissionError) else Missing.GONE)

    def _spy(self) -> None:
        program = py_spy.find()
        while True:
            place = self._for_py_spy.get()
            record = self._records[place]
            found = py_spy.stacks(program, record.process.pid, record.detail) if program else Missing.NO_PY_SPY
            if isinstance(found, Missing):
                self._tell(place, missing=found)
            else:
                self._tell(place, python=found, missing=None)

    def _tell(self, place: int, **fields: object) -> bool:
        """Gives False if the process has ended. What was read may then be a stranger's, who has got its PID."""
        is_there = bool(signals.current(self._records[place].process))
        self.updates.put((place, fields if is_there else {"missing": Missing.GONE}))
        return is_there
