"""The signs by which a container is wanted. Whose it is, the rules for processes decide, through its shim."""

from __future__ import annotations

import os

from ci_gpu.ci import SHIMS
from ci_gpu.model import Process
from ci_gpu.process_table import ProcessTable

KEEP_LABEL = "gpu-hygiene.keep"
COMPOSE_LABELS = ("com.docker.compose.service", "com.docker.compose.project", "io.podman.compose.project")
ATTACHING = {"exec", "attach", "start", "wait", "logs", "run"}


def has_keep_label(process: Process) -> bool:
    return bool(process.box and KEEP_LABEL in map(str.lower, process.box.labels))


def is_deployed(process: Process) -> bool:
    box = process.box
    return bool(box and box.restart != "no" and box.labels.intersection(COMPOSE_LABELS))


def visitors(shim: Process, table: ProcessTable) -> list[Process]:
    """What `exec` has started in it, less its own health check."""
    assert shim.box
    check = shim.box.health_check

    def is_check(process: Process) -> bool:
        words = process.argv[2:] if process.argv[1:2] == ("-c",) else process.argv
        return bool(check) and all(word in check for word in words or [process.name])

    return [child for child in table.children(shim)[1:] if not is_check(child)]


def clients(shim: Process, table: ProcessTable) -> list[Process]:
    """The engine commands that are attached to it."""
    assert shim.box
    box = shim.box
    return [
        process
        for process in table
        if process.argv
        and os.path.basename(process.argv[0]) in SHIMS.values()
        and ATTACHING.intersection(process.argv)
        and any(
            word.removeprefix("--name=") == box.name or (word[3:] and box.id.startswith(word)) for word in process.argv
        )
    ]
