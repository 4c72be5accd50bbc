"""Where one user's history of one host is stored, and how it is kept within its size.

Every run has a record in one series of files, and what is worth remembering has its records in another. So a timer's
uneventful runs push out only each other. A series is numbered files, of which the oldest goes when the newest is full.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from ci_gpu.state import private, records
from ci_gpu.util.files import list_or_empty

RUNS, EVENTS, TALLY = "runs", "events", f"tally-{records.FORMAT}"
FILE_BYTES = {RUNS: 2 << 20, EVENTS: 8 << 20}
FILES = 4  # of a series
LOCK_TIMEOUT = 0.5  # seconds
ABANDONED_AFTER = 90 * 86400  # seconds


class Tally:
    """What a run needs to know of the earlier ones. It outlasts their records."""

    def __init__(self, content: bytes = b"") -> None:
        self.totals: dict[str, int] = {}
        self.open_faults: dict[str, tuple[int, int, str]] = {}  # by slot: last recorded, first seen, the check
        # Compiling the patterns of `Records` would take a run too long.
        for line in content.decode(errors="replace").split("\n"):
            with suppress(ValueError):
                _, kind, when, name, number, *rest, end = line.split("\t")
                if end == "." and kind == records.TOTAL and number.isdecimal():
                    self.totals[name] = int(number[:14])
                elif end == "." and kind == records.OPEN:
                    self.open_faults[name] = (int(when[:14]), int(number[:14]), "".join(rest))

    def add(self, name: str, amount: int) -> None:
        self.totals[name] = self.totals.get(name, 0) + amount

    def encode(self) -> bytes:
        lines = [records.line(records.TOTAL, 0, *each) for each in self.totals.items()]
        lines += [records.line(records.OPEN, when, slot, *rest) for slot, (when, *rest) in self.open_faults.items()]
        return "".join(lines).encode()


Entry = Callable[[Tally], Mapping[str, str]]  # updates the tally, and gives the lines to add to each series


def folder(environ: Mapping[str, str]) -> str:
    return f"{private.folder(environ)}/history/{os.uname().nodename.replace('/', '_')}"  # hosts may share a home


def add(environ: Mapping[str, str], entry: Entry) -> None:
    """Adds a run's records. If they cannot be stored, they are lost, and the run goes on."""
    private.guarded(private.folder(environ), lambda: _add(folder(environ), entry))


def totals(environ: Mapping[str, str]) -> dict[str, int] | None:
    """Gives None if there is no history, or if it cannot be read."""
    return private.guarded(private.folder(environ), lambda: _totals(folder(environ)))


def files(place: str) -> list[str]:
    """Gives the paths of the files with records, each series' oldest first. Raises OSError if they cannot be listed."""
    try:
        names = os.listdir(place)
    except FileNotFoundError:
        return []
    return [_path(place, series, number) for series in FILE_BYTES for number in _numbers(names, series)]


def _totals(place: str) -> dict[str, int]:
    with open(f"{place}/{TALLY}", "r+b", buffering=0, opener=_open) as file:
        _lock(file.fileno())
        return Tally(file.read()).totals


def _add(place: str, entry: Entry) -> None:
    if _is_anothers(place):
        return
    if not os.path.isdir(place):
        _make(place)
    with open(f"{place}/{TALLY}", "r+b", buffering=0, opener=_create) as file:
        _lock(file.fileno())
        before = file.read() or b""
        tally = Tally(before)
        lines = entry(tally)
        # One write in place needs no room on a full disk, and no kill leaves half of it.
        with suppress(OSError):
            os.pwrite(file.fileno(), tally.encode().ljust(len(before), b"\n"), 0)
        for series, text in lines.items():
            with suppress(OSError):
                if text:
                    _append(place, series, text.encode())


def _is_anothers(place: str) -> bool:
    """Under `sudo -E` root has a user's home, and folders that it made there would lock that user out of them."""
    while not os.geteuid() and not os.path.exists(place):
        place = os.path.dirname(place)
    return not os.geteuid() and os.stat(place).st_uid != 0


def _make(place: str) -> None:
    """Containers get new host names without end, so each new name makes room by deleting those long out of use."""
    hosts = os.path.dirname(place)
    for each in (os.path.dirname(hosts), hosts, place):
        os.makedirs(each, 0o700, exist_ok=True)
    for other in (f"{hosts}/{name}" for name in list_or_empty(hosts)):
        with suppress(OSError):
            if not os.path.islink(other) and os.stat(f"{other}/{TALLY}").st_mtime < time.time() - ABANDONED_AFTER:
                for path in (*files(other), f"{other}/{TALLY}"):
                    os.unlink(path)
                os.rmdir(other)


def _lock(descriptor: int) -> None:
    """We go on without a lock that a stopped process keeps, or that the file system refuses: appending needs none."""
    deadline = time.monotonic() + LOCK_TIMEOUT
    with suppress(OSError):
        while time.monotonic() < deadline:
            with suppress(BlockingIOError, PermissionError):
                return os.lockf(descriptor, os.F_TLOCK, 0)
            time.sleep(0.001)
    return None


def _append(place: str, series: str, content: bytes) -> None:
    *older, newest = _numbers(os.listdir(place), series) or [1]
    with suppress(FileNotFoundError):
        if os.stat(_path(place, series, newest)).st_size + len(content) >= FILE_BYTES[series]:
            older, newest = [*older, newest], newest + 1
    for number in older[: 1 - FILES]:
        os.unlink(_path(place, series, number))
    with open(_path(place, series, newest), "a+b", buffering=0, opener=_create) as file:
        is_torn = (size := file.tell()) and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write(b"\n" + content if is_torn else content)


def _numbers(names: list[str], series: str) -> list[int]:
    ends = (name.removeprefix(f"{series}-") for name in names if name.startswith(f"{series}-"))
    return sorted(int(end) for end in ends if end.isdecimal() and end == str(int(end)))


def _path(place: str, series: str, number: int) -> str:
    return f"{place}/{series}-{number}"


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def _create(path: str, flags: int) -> int:
    return _open(path, flags | os.O_CREAT)
