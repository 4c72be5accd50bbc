"""Asks Docker and Podman about the containers that we see running, and has them stop one.

Through their own commands, which know the user's sockets and contexts, and are all that Podman usually offers.
"""

from __future__ import annotations

import json
import math
import os
import re
import threading
from collections.abc import Callable

from ci_gpu import programs
from ci_gpu.ci import SHIMS
from ci_gpu.host import container_facts
from ci_gpu.model import Container, Problem, Process
from ci_gpu.process_table import ProcessTable

PATIENCE = 3.0  # seconds for an engine to answer
AS_ROOT = "sudo"  # as the first word of an engine's command


class Engines:
    def __init__(self, sudo: bool, problems: list[Problem]) -> None:
        self._sudo, self._problems = sudo, problems
        self._known: dict[tuple[int, int], Container | None] = {}  # by shim
        self._failed: set[str] = set()

    def describe(self, table: ProcessTable) -> ProcessTable:
        """The same table, in which each container's shim stands for the container."""
        shims: dict[str, Process] = {}
        changed = []
        for shim in sorted((each for each in table if each.name in SHIMS), key=lambda each: each.key[::-1]):
            members = [each for each in table.children(shim) if each.state != "Z"]
            named = re.search(r"\b[0-9a-f]{64}\b", " ".join(shim.argv))
            # Pods are Kubernetes's, and containerd has other clients than Docker.
            foreign = SHIMS[shim.name] == "docker" and "moby" not in shim.argv
            if named and members and not foreign and not any(each.pod for each in members):
                main = shims.setdefault(named[0], shim)
                if main is not shim:  # Podman has a further one for each `exec`
                    changed.append(shim._replace(ppid=main.pid))
        for engine in SHIMS.values():
            new = {name: s for name, s in shims.items() if SHIMS[s.name] == engine and s.key not in self._known}
            if new and engine not in self._failed:
                self._inspect(engine, new)
        for shim in shims.values():
            box = self._known.get(shim.key)
            changed.append(shim._replace(box=box, env=box.env) if box else shim._replace(undescribed=True))
        return table.changed(changed)

    def _inspect(self, engine: str, shims: dict[str, Process]) -> None:
        self._known.update(dict.fromkeys((shim.key for shim in shims.values()), None))
        complaint = f"the {engine} command is not installed"
        for command in self._commands(engine):
            result = _run([*command, "container", "inspect", *shims], PATIENCE)
            try:
                for facts in json.loads(result.out or "[]"):
                    shim = shims.pop(facts["Id"])
                    self._known[shim.key] = container_facts.container(facts, command, shim.started)
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                result = result._replace(complaint=f"its answer cannot be understood ({type(error).__name__})")
            # "No such container" is an answer: it has just ended, or is another user's engine's.
            complaint = "" if re.search("(?i)no such (container|object)", result.complaint) else result.complaint
            if not shims or result.code is None:
                break
        if complaint:
            self._failed.add(engine)
            message = f"{engine} cannot say whose the running containers are, so they are spared: {complaint}"
            remedy = f"Check that `{engine} ps` works as this user; add the user to the engine's group, or use --sudo."
            self._problems.append(Problem(engine, message.rstrip(".?") + ".", remedy))

    def _commands(self, engine: str) -> list[tuple[str, ...]]:
        if not (program := programs.find(engine)):
            return []
        socket = _environment().get("DOCKER_HOST") if engine == "docker" else None
        command = (program, "--host", socket) if socket else (program,)  # sudo would drop the variable
        return [command, (AS_ROOT, *command)] if self._sudo else [command]


def _run(argv: list[str], timeout: float) -> programs.Result:
    if argv[0] != AS_ROOT:
        return programs.run(argv, timeout, _environment())
    from ci_gpu.host import sudo

    return sudo.run(argv[1:], timeout)


def _environment() -> dict[str, str]:
    """Less any address of a remote engine, whose containers are not the ones that we see."""
    remote = [name for name in ("DOCKER_HOST", "CONTAINER_HOST") if not os.environ.get(name, "").startswith("unix:")]
    return {name: value for name, value in os.environ.items() if name not in remote}


def begin_stop(box: Container, grace: float, wait: float, for_good: bool, remove: bool) -> Callable[[], str | None]:
    """Gives a function that waits a second for the end: None while it takes, then what went wrong, if anything."""
    # Under `always`, a stopped container comes back when the engine restarts.
    steps: list[tuple[str, ...]] = [("update", "--restart=no")] if for_good and box.restart == "always" else []
    steps.append(("stop", "-t", str(math.ceil(grace))))
    steps += [("rm",)] if remove and not box.removes_itself else []
    complaints: list[str] = []

    def work() -> None:
        for step in steps:
            timeout = PATIENCE + (math.ceil(grace) + wait if step[0] == "stop" else 0)
            result = _run([*box.engine, *step, box.id], timeout)
            # An old Podman cannot update the policy, and has no daemon to restart.
            if result.code is None or (
                result.code and step[0] != "update" and "o such container" not in result.complaint
            ):
                complaints.append(f"`{step[0]}` failed: {result.complaint}")
                break

    thread = threading.Thread(target=work, daemon=True)
    thread.start()

    def outcome() -> str | None:
        thread.join(1)
        return None if thread.is_alive() else "".join(complaints)

    return outcome
