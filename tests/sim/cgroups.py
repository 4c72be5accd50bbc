"""A private branch of the machine's cgroup tree."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path


def hierarchies() -> list[Path]:
    """Our own place in the hierarchies that systemd would name units in."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    found = {}
    for _, folder, kind, options, *_ in mounts:
        if kind == "cgroup2":
            found[""] = folder
        elif kind == "cgroup" and "name=systemd" in options.split(","):
            found["name=systemd"] = folder
    places = [Path(folder + own[name]) for name, folder in found.items()]
    return [place for place in places if os.access(place, os.W_OK)]


class Cgroups:
    def __init__(self) -> None:
        self.roots = [Path(tempfile.mkdtemp(prefix="sim-", dir=place)) for place in hierarchies()]

    def move(self, machine_pid: int, cgroup: str) -> None:
        for root in self.roots:
            (root / cgroup).mkdir(parents=True, exist_ok=True)
            (root / cgroup / "cgroup.procs").write_text(str(machine_pid))

    def remove(self) -> None:
        for root in self.roots:
            for folder, _, _ in os.walk(root, topdown=False):
                os.rmdir(folder)
