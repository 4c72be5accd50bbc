"""What is never ended, whoever started it. These rules look at one process or container, not at its tree."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ci_gpu.model.process import Container, Process
from ci_gpu.ownership.context import Context
from ci_gpu.ownership.evidence import Clue, Evidence, rule_name
from ci_gpu.ownership.known_programs import DISPLAY_SERVERS, GPU_DAEMONS, SHIMS

KEEP_LABEL = "gpu-hygiene.keep"


def pid_1(process: Process, context: Context) -> bool:
    return process.pid == 1


def this_tool(process: Process, context: Context) -> bool:
    return process.pid in context.our_lineage


def ci_agent(process: Process, context: Context) -> bool:
    return process.pid in context.agent_lineage


def container_shim(process: Process, context: Context) -> bool:
    """A container is stopped through its engine, or through its own processes."""
    return process.name in SHIMS


def gpu_daemon(process: Process, context: Context) -> bool:
    return process.name.startswith(GPU_DAEMONS)


def display_server(process: Process, context: Context) -> bool:
    return process.name in DISPLAY_SERVERS


def home_container(container: Container, context: Context) -> bool:
    return container.id in context.homes


def keep_label(container: Container, context: Context) -> bool:
    return KEEP_LABEL in map(str.lower, container.labels)


def protect_option(subject: Process | Container, context: Context) -> bool:
    return context.matches_protect(subject)


OF_A_PROCESS = (pid_1, this_tool, ci_agent, container_shim, gpu_daemon, display_server)
OF_A_CONTAINER_AND_ALL_IN_IT: tuple[Callable[[Container, Context], bool], ...] = (keep_label, protect_option)


def each_protection(
    subject: Process | Container, context: Context
) -> Iterator[tuple[Callable[..., bool], Clue | None]]:
    """Tries the rules in order, and gives each with what it saw."""
    if isinstance(subject, Container):
        container: Container | None = subject
        yield home_container, Clue() if home_container(subject, context) else None
    else:
        container = context.table.container_of(subject)
        yield from ((rule, Clue(subject.pid) if rule(subject, context) else None) for rule in OF_A_PROCESS)
        named = (each for each in context.table.lineage(subject) if protect_option(each, context))
        yield protect_option, next((Clue(each.pid) for each in named), None)
    for rule in OF_A_CONTAINER_AND_ALL_IN_IT if container else ():
        yield rule, Clue() if container and rule(container, context) else None


def protection(subject: Process | Container, context: Context) -> Evidence | None:
    """Gives the first rule that protects the subject."""
    return next((Evidence(rule_name(rule), clue) for rule, clue in each_protection(subject, context) if clue), None)
