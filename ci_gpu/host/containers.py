"""Finds the containers in a process table, before any engine is asked about them."""

from __future__ import annotations

import re

from ci_gpu.model.process import Container, Process
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.ownership.known_programs import SHIMS
from ci_gpu.util.files import read_or_empty

_ID = r"\b[0-9a-f]{64}\b"


def visible(table: ProcessTable) -> list[Container]:
    """Gives the containers in the process table, each with the age and variables of its first process.

    A pod's containers are left out, because Kubernetes manages them.
    """
    shims: dict[str, list[int]] = {each.container_id: [] for each in table if each.container_id}
    for shim in sorted((each for each in table if each.name in SHIMS), key=lambda each: (each.started, each.pid)):
        if named := re.search(_ID, " ".join(shim.argv)):
            shims.setdefault(named[0], []).append(shim.pid)
    bare = tuple(Container(name, tuple(pids)) for name, pids in shims.items())
    table = table.replace(extras=table.extras._replace(containers=bare))
    found = []
    for container in bare:
        members = [each for each in table.inside(container) if each.state != "Z"]
        if members and not any(each.pod for each in members):
            first = members[0]
            found.append(container._replace(created=first.started, started=first.started, env=first.env))
    return found


def likely_engine(shim: Process) -> str:
    """Names the engine that a shim works for, or gives an empty string if that is not known.

    Containerd has other clients than Docker, whose namespace is `moby`, or `moby-UID.GID` with remapped users.
    """
    is_dockers = any(re.fullmatch(r"moby(-\d+\.\d+)?", word) for word in shim.argv)
    return SHIMS[shim.name] if is_dockers or SHIMS[shim.name] != "docker" else ""


def our_container_id() -> str:
    """Gives the id of the Docker container that we run in, whose files Docker mounts over /etc/hostname."""
    match = re.search(rf"/({_ID})/hostname /etc/hostname ", read_or_empty("/proc/self/mountinfo"))
    return match[1] if match else ""
