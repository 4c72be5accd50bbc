"""Asks Docker and Podman about their containers, and has them stop or remove one.

Through their own commands, which know the user's sockets and contexts, and are all that Podman usually offers.
"""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable, Collection
from typing import Any

from ci_gpu.host import container_facts, containers
from ci_gpu.host.docker_socket import docker_socket
from ci_gpu.model.findings import Code, Finding, Level
from ci_gpu.model.process import Container
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.util import programs
from ci_gpu.util.deadline import start_thread
from ci_gpu.util.tuples import NamedTuple

TIMEOUT = 3.0  # seconds for an engine to answer
AS_ROOT = "sudo"  # as the first word of an engine's command
Command = tuple[str, ...]


class Engines:
    """It remembers what each engine has said, so that a later scan asks only about new containers."""

    def __init__(self, sudo: bool, with_stopped: bool, problems: list[Finding]) -> None:
        self._sudo, self._with_stopped, self._problems = sudo, with_stopped, problems
        self._described: dict[tuple[str, int], Container | None] = {}  # by id, and the start of its first process
        self._listed: dict[str, set[str]] = {}  # ids, by engine
        self._complaints: dict[str, str] = {}  # by engine; one that has failed is not asked again

    def list_containers(self, docker_is_up: bool) -> None:
        """Finds those that have no visible process: between two restarts, stopped, or outside our own container."""
        for engine in ["docker"] * docker_is_up + ["podman"] * self._with_stopped:
            if self._listed.get(engine, True) and engine not in self._complaints:
                self._listed[engine] = self._list(engine)

    def describe(self, table: ProcessTable, driver_pids: Collection[int]) -> ProcessTable:
        """Gives the same table, with its containers."""
        found = {each.id: each for each in containers.visible(table)}
        for engine in ("docker", "podman"):
            its = [
                c for c in found.values() if c.shims and containers.likely_engine(table.by_pid[c.shims[0]]) == engine
            ]
            new = {each.id: each for each in its if (each.id, each.started) not in self._described}
            unseen = {name: Container(name) for name in self._listed.get(engine, set()) - found.keys()}
            self._listed[engine] = set(unseen)  # once it has none of those, it is not asked for a list again
            answers = self._inspect(engine, {**new, **unseen})
            self._described.update({(name, each.started): answers.get(name) for name, each in new.items()})
            found.update({name: answers[name] for name in unseen if name in answers})
            for each in its:
                known = self._described[each.id, each.started]
                found[each.id] = known._replace(shims=each.shims) if known else each._replace(engine_is_silent=True)
        if (ours := containers.our_container_id()) in found:
            found[ours] = found[ours]._replace(is_ours=True)
        table = table.replace(extras=table.extras._replace(containers=tuple(found.values())))
        self._warn(table, driver_pids)
        return table

    def _list(self, engine: str) -> set[str]:
        for command in self._commands(engine, pinned=True):
            result = _run([*command, "ps", "--quiet", "--no-trunc", *["--all"] * self._with_stopped], TIMEOUT)
            if result.code is None:
                self._complaints[engine] = result.complaint
            if not result.code:
                return set(re.findall(r"(?m)^[0-9a-f]{64}$", result.out))
        return set()

    def _inspect(self, engine: str, wanted: dict[str, Container]) -> dict[str, Container]:
        answers: dict[str, Container] = {}
        if not wanted or engine in self._complaints:
            return answers
        complaint = f"the {engine} command is not installed"
        for command in self._commands(engine, pinned=any(not each.shims for each in wanted.values())):
            result = _run([*command, "container", "inspect", *sorted(wanted.keys() - answers.keys())], TIMEOUT)
            try:
                answers.update(_containers_in(json.loads(result.out or "[]"), command))
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                result = result._replace(complaint=f"its answer cannot be understood ({type(error).__name__})")
            # "No such container" is an answer: it has just ended, or is another user's engine's.
            complaint = "" if re.search("(?i)no such (container|object)", result.complaint) else result.complaint
            if wanted.keys() <= answers.keys() or result.code is None:
                break
        if complaint:
            self._complaints[engine] = complaint
        return answers

    def _commands(self, engine: str, pinned: bool) -> list[Command]:
        """A Docker context may lead to another host, so containers that we do not see need a `pinned` local socket."""
        if not (program := programs.find(engine)):
            return []
        names_socket = engine == "docker" and (pinned or "DOCKER_HOST" in _environment())  # sudo drops the variable
        command = (program, "--host", f"unix://{docker_socket()}") if names_socket else (program,)
        return [command, (AS_ROOT, *command)] if self._sudo else [command]

    def _warn(self, table: ProcessTable, driver_pids: Collection[int]) -> None:
        """An engine's silence matters only if one of its containers holds a GPU."""
        for container in (each for each in table.containers.values() if each.engine_is_silent):
            engine = containers.likely_engine(table.by_pid[container.shims[0]])
            holds = any(each.devices or each.pid in driver_pids for each in table.inside(container))
            if holds and (complaint := self._complaints.get(engine)):
                message = f"{engine} cannot say whose the running containers are, so they are spared: {complaint}"
                remedy = (
                    f"Check that `{engine} ps` works as this user; add the user to the engine's group, or use --sudo."
                )
                problem = Finding(Code.ENGINE_SILENT, engine, Level.WARNING, message.rstrip(".?") + ".", remedy)
                if problem not in self._problems:
                    self._problems.append(problem)


def _containers_in(answer: list[dict[str, Any]], command: Command) -> dict[str, Container]:
    """A container with a job's id is left out if it is unknown whether the id came from its image."""
    found = {facts["Id"]: container_facts.container(facts, command) for facts in answer}
    images = {facts["Id"]: facts["Image"] for facts in answer if container_facts.has_job_id(found[facts["Id"]])}
    if images:
        listed = json.loads(_run([*command, "image", "inspect", *set(images.values())], TIMEOUT).out or "[]")
        known = {facts["Id"].removeprefix("sha256:"): facts for facts in listed}
        for name, image in images.items():
            if image_facts := known.get(image.removeprefix("sha256:")):
                found[name] = container_facts.without_ids_of_image(found[name], image_facts)
            else:
                del found[name]
    return found


def _run(argv: list[str], timeout: float) -> programs.Result:
    if argv[0] != AS_ROOT:
        return programs.run(argv, timeout, _environment())
    from ci_gpu.host import sudo

    return sudo.run(argv[1:], timeout)


def _environment() -> dict[str, str]:
    """Leaves out any address of a remote engine, whose containers are not this host's."""
    remote = [name for name in ("DOCKER_HOST", "CONTAINER_HOST") if not os.environ.get(name, "").startswith("unix:")]
    return {name: value for name, value in os.environ.items() if name not in remote}


class Disposal(NamedTuple):
    """What an engine has done with a container."""

    stopped: bool = False
    removed: bool = False
    complaint: str = ""


def _nameless(complaint: str, container: Container) -> str:
    """Puts the container's id in place of its name and image, which may give away another repository's."""
    for name in filter(None, (container.image, container.name)):
        complaint = re.sub(rf"""(?<![^\s"'/(]){re.escape(name)}(?![\w-])""", container.id[:12], complaint)
    return complaint


def begin_disposal(
    container: Container, grace: float, wait: float, for_good: bool, remove: bool
) -> Callable[[], Disposal | None]:
    """Gives a function that waits a second for the end, and gives None for as long as it takes."""
    steps: list[Command] = []
    if not container.stopped:
        # Under these policies, a stopped container comes back when the engine restarts.
        steps += [("update", "--restart=no")] if for_good and container.restart in ("always", "on-failure") else []
        steps.append(("stop", "-t", str(math.ceil(grace))))
    # Without --force, so that a container that someone has started meanwhile stays.
    steps += [("rm",)] if remove and not container.removes_itself else []
    done: list[str] = []
    complaints: list[str] = []

    def work() -> None:
        for verb, *options in steps:
            timeout = TIMEOUT + (math.ceil(grace) + wait if verb == "stop" else 0)
            result = _run([*container.engine, verb, *options, container.id], timeout)
            # An old Podman cannot update the policy, and has no daemon to restart.
            may_fail = verb == "update" or "o such container" in result.complaint
            if result.code is None or (result.code and not may_fail):
                complaints.append(f"`{verb}` failed: {_nameless(result.complaint, container)}")
                break
            done.append(verb)

    if not (thread := start_thread(work)):
        return lambda: Disposal(complaint="this user is at its process limit")

    def disposal() -> Disposal | None:
        thread.join(1)
        return None if thread.is_alive() else Disposal("stop" in done, "rm" in done, "".join(complaints))

    return disposal
