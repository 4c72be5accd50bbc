"""What is never ended, whoever started it. These rules look at one process or container, not at its tree."""

from __future__ import annotations

from collections.abc import Callable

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


def protection(subject: Process | Container, context: Context) -> Evidence | None:
    if isinstance(subject, Container):
        rules = (home_container, *OF_A_CONTAINER_AND_ALL_IN_IT)
        return next((Evidence(rule_name(rule)) for rule in rules if rule(subject, context)), None)
    if own_rule := next((rule for rule in OF_A_PROCESS if rule(subject, context)), None):
        return Evidence(rule_name(own_rule), Clue(subject.pid))
    if named := next((each for each in context.table.lineage(subject) if protect_option(each, context)), None):
        return Evidence(rule_name(protect_option), Clue(named.pid))
    container = context.table.container_of(subject)
    found = (rule for rule in OF_A_CONTAINER_AND_ALL_IN_IT if container and rule(container, context))
    return next((Evidence(rule_name(rule)) for rule in found), None)
