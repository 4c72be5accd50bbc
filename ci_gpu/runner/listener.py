"""Finds the running Listeners of a runner's folder."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress

import psutil

from ci_gpu.host import clock
from ci_gpu.ownership.ci.github import LISTENER
from ci_gpu.util.tuples import NamedTuple


class Listener(NamedTuple):
    """One running Listener."""

    started: float  # on the wall clock
    environ: Mapping[str, str]  # as it was started, before it read .env; empty if we may not read it


def running_in(folder: str) -> list[Listener]:
    # psutil counts from a boot time in whole seconds, and a runner may restart within a second of the install.
    correction = clock.boot_time() - psutil.boot_time()
    found = []
    for process, its_folder in _listeners():
        with suppress(psutil.Error, OSError):
            if its_folder == folder:
                environ = process.as_dict(["environ"])["environ"] or {}
                found.append(Listener(process.create_time() + correction, environ))
    return found


def running_folders() -> list[str]:
    """Gives the folders of the running runners that this user may see."""
    return sorted({folder for _, folder in _listeners()})


def _listeners() -> Iterator[tuple[psutil.Process, str]]:
    """A Listener's program is in `bin`, or after an update in `bin.VERSION`, in its runner's folder."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.name().startswith(LISTENER):
                yield process, os.path.dirname(os.path.dirname(process.exe()))
