"""Who has entered a container, and which of the engine's commands are attached to it."""

from __future__ import annotations

import re

from ci_gpu.model.process import Container, Process
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.ownership.known_programs import ENGINE_CLIENTS

ATTACHING = {"exec", "attach", "start", "wait", "logs", "run"}


def engines_own(container: Container, table: ProcessTable, since: float) -> set[int]:
    """Gives the PIDs that are the engine's own doing: a health check, or an automatic restart since that moment."""
    checks = [each for each in _entrants(container, table) if _is_health_check(each, container)]
    first = [each for each in table.inside(container)[:1] if each.started >= since]
    restarted = table.tree(first)
    # What `exec` leaves behind is adopted by the first process too, but in a session whose leader has gone.
    sessions = {each.pid for each in restarted} | {each.session for each in first}
    return {each.pid for each in table.tree(checks)} | {each.pid for each in restarted if each.session in sessions}


def visitors(container: Container, table: ProcessTable) -> list[Process]:
    """Gives what `exec` has started in the container, less its health check."""
    return [each for each in _entrants(container, table) if not _is_health_check(each, container)]


def _entrants(container: Container, table: ProcessTable) -> list[Process]:
    """Gives those who entered the container later. Under `--pid=host` its orphans look alike, but lead no session."""
    inside = [each for each in table.inside(container) if each.state != "Z"]
    pids = {each.pid for each in inside}
    return [each for each in inside[1:] if each.ppid not in pids and each.session != inside[0].session]


def _is_health_check(process: Process, container: Container) -> bool:
    """Its command line is the check's, perhaps after `sh -c` or an interpreter. A shell takes the quotes away."""
    check, line = (re.sub("[\"']", "", text) for text in (container.health_check, " ".join(process.argv)))
    return bool(check) and f" {line}".endswith(f" {check}") and not process.terminal


def clients(table: ProcessTable) -> dict[str, list[Process]]:
    """Gives the engine's commands that are attached to each container, by its id."""
    found: dict[str, list[Process]] = {name: [] for name in table.containers}
    for client in (each for each in table if each.name in ENGINE_CLIENTS and ATTACHING.intersection(each.argv)):
        made = _made(client, table)
        for container in table.containers.values():
            if container is made or _names(client, container):
                found[container.id].append(client)
    return found


def _names(client: Process, container: Container) -> bool:
    words = (word.removeprefix("--name=") for word in client.argv[1:] if word and word != container.image)
    return any(word == container.name or (len(word) > 2 and container.id.startswith(word)) for word in words)


def _made(client: Process, table: ProcessTable) -> Container | None:
    """A `run` with no name is attached to the first container of its image that was made after it began."""
    if "run" not in client.argv or any(word.partition("=")[0] == "--name" for word in client.argv):
        return None
    later = (each for each in table.containers.values() if each.image in client.argv and each.created >= client.started)
    return min(later, key=lambda each: each.created, default=None)
