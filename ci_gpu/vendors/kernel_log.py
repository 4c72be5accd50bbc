"""What the kernel has lately said about each GPU."""

from __future__ import annotations

import os
import re
import time
from functools import cache

from ci_gpu.model.gpu import Unread

WINDOW = 2 * 3600  # seconds; older lines are history
XID = r"NVRM: Xid \((?:PCI:)?([0-9a-fA-F]+:[0-9a-fA-F]+:[0-9a-fA-F]+)[^)]*\): (\d+)"
SXID = r"nvidia-nvswitch\d+: SXid \([^)]*\): (\d+(?:, (?:Non-fatal|Fatal))?)"
AMDGPU = r"amdgpu ([0-9a-f]+:[0-9a-f]+:[0-9a-f]+)\.\d: .*?(GPU reset\(\d+\) (?:failed|succeeded)|device lost from bus)"
SWITCH = "switch"  # in place of a PCI slot
RELOADED = "NVRM: loading NVIDIA"


class _Log:
    """The log keeps its place, so that a later GPU poll reads only what is new."""

    def __init__(self) -> None:
        self._file = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        self.events: list[tuple[float, str, str]] = []  # when, PCI slot, what

    def catch_up(self) -> None:
        """Adds the events that were logged since the last call. Reloading NVIDIA's driver clears its Xids."""
        chunks = []
        while True:
            try:
                chunks.append(os.read(self._file, 16384))
            except BrokenPipeError:  # the ring has overwritten our place, and goes on from its oldest line
                continue
            except BlockingIOError:
                break
            if not chunks[-1]:
                break
        # Priorities above 7 are lines that a program wrote.
        for when, line in re.findall(
            r"(?m)^[0-7],\d+,(\d+)[^;\n]*;((?:NVRM|amdgpu|nvidia-nvswitch).*)", os.fsdecode(b"".join(chunks))
        ):
            if line.startswith(RELOADED):
                self.events = [event for event in self.events if not event[2][0].isdigit()]
            elif match := re.match(XID, line) or re.match(AMDGPU, line):
                self.events.append((int(when) / 1e6, _slot(match[1]), match[2]))
            elif match := re.match(SXID, line):
                self.events.append((int(when) / 1e6, SWITCH, match[1]))


_log = cache(_Log)


def _slot(address: str) -> str:
    return ":".join(f"{int(part, 16):x}" for part in address.partition(".")[0].split(":"))


def events(address: str, after: float = 0) -> tuple[str, ...] | Unread:
    """Gives Xid codes or amdgpu's words, oldest first. The rest of a line may name another job's process."""
    if not address:
        return Unread("the GPU's PCI address is not known")
    return recent(_slot(address), after)


def recent(place: str, after: float = 0) -> tuple[str, ...] | Unread:
    """Gives the events of one PCI slot, or of any `SWITCH`."""
    try:
        _log().catch_up()
    except OSError as error:
        return Unread(f"the kernel log cannot be read: {error.strerror}")
    since = max(time.monotonic() - WINDOW, after)
    return tuple(what for when, slot, what in _log().events if slot == place and when >= since)
