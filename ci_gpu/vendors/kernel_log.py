"""What the kernel has lately said about each GPU."""

from __future__ import annotations

import os
import re
import stat
import time
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from ci_gpu.model.gpu import Unread

if TYPE_CHECKING:
    from ci_gpu.model.incident import LogLine

FILE = "/dev/kmsg"
LONGEST_RECORD = 16384
WINDOW = 2 * 3600  # seconds; older lines are history
XID = r"NVRM: Xid \((?:PCI:)?([0-9a-fA-F]+:[0-9a-fA-F]+:[0-9a-fA-F]+)[^)]*\): (\d{1,9})"
SXID = r"nvidia-nvswitch\d+: SXid \([^)]*\): (\d+(?:, (?:Non-fatal|Fatal))?)"
AMDGPU = r"amdgpu ([0-9a-f]+:[0-9a-f]+:[0-9a-f]+)\.\d: .*?(GPU reset\(\d+\) (?:failed|succeeded)|device lost from bus)"
SWITCH = "switch"  # in place of a PCI slot
RELOADED = "NVRM: loading NVIDIA"
READING = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY  # some containers link the file to their console
RECORD = r"(?m)^{priority},[0-9]{{1,19}},([0-9]{{1,19}})(?:,[^;\n]*)?;"


class Mark(NamedTuple):
    """The time of the log's last line. No time server corrects the log's clock, so it drifts by minutes in a month."""

    when: float


class _Log:
    """The log keeps its place, so that a later GPU poll reads only what is new."""

    def __init__(self) -> None:
        self._file = os.open(FILE, READING)
        self.mark = Mark(0)
        self.events: list[tuple[float, str, str]] = []  # when, PCI slot, what

    def catch_up(self) -> None:
        """Adds the events that were logged since the last call. Reloading NVIDIA's driver clears its Xids."""
        records = _drain(self._file)
        if times := re.findall(RECORD.format(priority="[0-9]+"), records[-LONGEST_RECORD:]):
            self.mark = Mark(int(times[-1]) / 1e6)
        for when, line in _kernels_lines(records, "NVRM|amdgpu|nvidia-nvswitch"):
            if line.startswith(RELOADED):
                self.events = [event for event in self.events if not event[2][0].isdigit()]
            elif match := re.match(XID, line) or re.match(AMDGPU, line):
                self.events.append((when, slot(match[1]), match[2]))
            elif match := re.match(SXID, line):
                self.events.append((when, SWITCH, match[1]))


_log = cache(_Log)


def _drain(descriptor: int) -> str:
    chunks = []
    while True:
        try:
            chunks.append(os.read(descriptor, LONGEST_RECORD))
        except BrokenPipeError:  # the ring has overwritten our place, and goes on from its oldest line
            continue
        except BlockingIOError:
            break
        if not chunks[-1]:
            break
    return os.fsdecode(b"".join(chunks))


def _kernels_lines(records: str, starts: str = "") -> list[tuple[float, str]]:
    """Priorities above 7 are lines that a program wrote."""
    found = re.findall(f"{RECORD.format(priority='[0-7]')}((?:{starts}).*)", records)
    return [(int(when) / 1e6, line) for when, line in found]


def mark() -> Mark | Unread:
    try:
        _log().catch_up()
    except OSError as error:
        return _unread(error)
    return _log().mark


def lines_since(since: float) -> tuple[list[LogLine], bool] | Unread:
    """Gives all the kernel's lines after that time, and whether the ring still reaches back so far."""
    from ci_gpu.model.incident import LogLine

    try:
        with open(os.open(FILE, READING), "rb", 0) as file:
            records = _drain(file.fileno())
            # The real device always has lines. A container may have /dev/null in its place.
            if not records and stat.S_ISCHR(os.fstat(file.fileno()).st_mode):
                return Unread(f"{FILE} is not the kernel log here")
    except OSError as error:
        return _unread(error)
    first = re.match(r"[0-9]+,([0-9]{1,19}),([0-9]{1,19})", records)
    has_wrapped = bool(first and int(first[1]) > 1 and int(first[2]) / 1e6 > since)
    return [LogLine(*each) for each in _kernels_lines(records) if each[0] > since], not has_wrapped


def _unread(error: OSError) -> Unread:
    return Unread(f"the kernel log cannot be read: {error.strerror}")


def slot(address: str) -> str:
    return ":".join(f"{int(part, 16):x}" for part in address.partition(".")[0].split(":"))


def events(address: str, after: float = 0) -> tuple[str, ...] | Unread:
    """Gives Xid codes or amdgpu's words, oldest first. The rest of a line may name another job's process."""
    if not address:
        return Unread("the GPU's PCI address is not known")
    return recent(slot(address), after)


def recent(place: str, after: float = 0) -> tuple[str, ...] | Unread:
    """Gives the events of one PCI slot, or of any `SWITCH`."""
    try:
        _log().catch_up()
    except OSError as error:
        return _unread(error)
    since = max(time.monotonic() - WINDOW, after)
    return tuple(what for when, where, what in _log().events if where == place and when > since)
