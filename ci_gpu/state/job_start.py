"""What a job's first `run` saw of its GPUs. The completed hook sees no exported mask, and so learns them from this."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress

from ci_gpu.host.clock import moment
from ci_gpu.state import private
from ci_gpu.util.tuples import NamedTuple

FORMAT = 1
MOST_NOTES = 200  # far more than a host runs jobs at once


class GpuAtStart(NamedTuple):
    """One GPU as the job found it."""

    was_sound: bool  # it had no fault of the hardware or the driver
    counters: Mapping[str, int]


class JobStart(NamedTuple):
    """The GPUs go by their ids."""

    when: float  # on the monotonic clock
    given: tuple[str, ...]  # those that are the job's
    is_masked: bool
    gpus: Mapping[str, GpuAtStart]
    logged: float  # `when`, on the kernel log's clock
    skipped: tuple[str, ...]  # the checks of which `was_sound` says nothing


class JobNote:
    """The file of one job."""

    def __init__(self, key: str, environ: Mapping[str, str]) -> None:
        self._key, self._folder = key, f"{private.folder(environ)}/jobs"
        self._note = private.Note(f"jobs/{re.sub(r'[^-0-9A-Za-z]', '_', key)[-120:]}", FORMAT, environ)

    def read(self) -> JobStart | None:
        facts = self._note.read()
        with suppress(KeyError, TypeError, ValueError, AttributeError, OverflowError):
            gpus = {
                gpu: GpuAtStart(bool(was_sound), {name: n for name, n in counters.items() if 0 <= n < 1 << 64})
                for gpu, (was_sound, counters) in facts["gpus"].items()
            }
            given, skipped = (tuple(map(str, facts[name])) for name in ("given", "skipped"))
            when, logged = moment(facts["when"]), moment(facts["logged"], is_of_the_log=True)
            if facts["job"] == self._key and math.isfinite(when + logged):
                return JobStart(when, given, bool(facts["is_masked"]), gpus, logged, skipped)
        return None

    def write(self, start: JobStart) -> None:
        self._note.write({"job": self._key, **start._asdict()}, afterwards=self._forget_old_jobs)

    def _forget_old_jobs(self) -> None:
        paths = [f"{self._folder}/{name}" for name in os.listdir(self._folder)]
        for path in sorted(paths, key=os.path.getmtime)[:-MOST_NOTES] if len(paths) > 2 * MOST_NOTES else ():
            os.unlink(path)
