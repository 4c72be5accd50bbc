"""Finds the running Listeners of a runner's folder."""

from __future__ import annotations

from collections.abc import Mapping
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
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.name().startswith(LISTENER) and process.exe().startswith(f"{folder}/"):
                environ = process.as_dict(["environ"])["environ"] or {}
                found.append(Listener(process.create_time() + correction, environ))
    return found
