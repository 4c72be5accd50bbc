"""What happened to a job's GPUs while it ran."""

from __future__ import annotations

import re

from ci_gpu.model.findings import Blame
from ci_gpu.util.tuples import NamedTuple


class LogLine(NamedTuple):
    """A line of the kernel's log."""

    when: float  # on the monotonic clock
    text: str


def process_name(logged: str) -> str:
    """The log writes each byte outside ASCII as an escape."""
    name = re.sub(rb"\\x([89a-f][0-9a-f])", lambda each: bytes([int(each[1], 16)]), logged.encode(errors="replace"))
    return name.decode(errors="replace")


class Incident(NamedTuple):
    """One thing that happened. Its words are ours, apart from a process's name."""

    blame: Blame  # `NONE` for what fails no job, and `UNKNOWN` for what may have
    words: str
    gpu: str = ""  # its id; empty for the host
    pid: int = 0
    process: str = ""


class Aftermath(NamedTuple):
    """The answer to whether the hardware failed a job."""

    blame: Blame
    incidents: tuple[Incident, ...]
    gaps: tuple[str, ...]  # what cannot be known, and why
