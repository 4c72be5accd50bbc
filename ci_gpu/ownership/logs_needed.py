"""Which moments the rules may look up in each runner's logs, so that a clean node reads none."""

from __future__ import annotations

from ci_gpu.model.process import Container, Process
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.ownership import container_use
from ci_gpu.ownership.ci import SYSTEMS, is_ci_program
from ci_gpu.ownership.ci.listener import in_work_folder, registration
from ci_gpu.ownership.known_programs import in_su_session

_NETWORKS = tuple(prefix for system in SYSTEMS for prefix in system.network_prefix)


def moments_by_runner(table: ProcessTable) -> dict[int, set[int]]:
    """Gives start times, by the PID of each Listener or Worker that may have started something at one."""
    runners = [process for process in table if registration(process).logs]
    of_agents = {each.pid for runner in runners for each in (*table.lineage(runner), *table.tree([runner]))}
    strays = [each for each in table if each.uid >= 0 and each.pid not in of_agents and not is_ci_program(each)]
    found = {}
    for runner in runners:
        moments = {each.started for each in strays if each.cgroup == runner.cgroup or in_su_session(each)}
        for container in table.containers.values():
            if may_be_from(runner, container):
                visits = (visitor.started for visitor in container_use.visitors(container, table))
                moments.update((container.created, container.started, *visits))
        if moments:
            found[runner.pid] = moments
    return found


def may_be_from(runner: Process, container: Container) -> bool:
    """Says whether the container has any mark that a job of this runner may have given it."""
    has_label = any(system.made(runner, container) for system in SYSTEMS)
    has_network = any(network.startswith(_NETWORKS) for network in container.networks)
    has_id = any(system.job_id(container.env) for system in SYSTEMS)
    return has_label or has_network or has_id or in_work_folder(runner, container.mounts.values())
