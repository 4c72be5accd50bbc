"""What proves that a CI job started a tree. The two lists are at the end.

A process needs a place and a mark. The place is where an agent's jobs run. Anywhere else systemd, a process manager,
sshd or a person started it, whatever variables it carries. A container needs only its mark.
"""

from __future__ import annotations

from collections.abc import Iterator

from ci_gpu.model.process import Container, Process
from ci_gpu.ownership.ci import SYSTEMS
from ci_gpu.ownership.ci.listener import in_work_folder, registration
from ci_gpu.ownership.ci.system import CiSystem
from ci_gpu.ownership.context import Context
from ci_gpu.ownership.evidence import Clue, Evidence, rule_name
from ci_gpu.ownership.known_programs import is_worker
from ci_gpu.ownership.tree import Origin, logged_job, pid_of

# Proofs for a process


def finished_job(process: Process, context: Context) -> Origin | None:
    """Our own job is over, and the process descends from it, is in its job container, or has its id beside us."""
    beside_us = process.cgroup == context.table.me.cgroup
    for job in context.jobs.over:
        has_its_id = not job.ids.isdisjoint(context.jobs.ids_of(process))
        in_place = beside_us or job.system.cgroup_job_id(process) or _origin_by_place(job.system, process, context)
        if process.pid in job.pids or (has_its_id and in_place):
            return Origin(job.system, (job.agent,) if job.agent else (), is_ours=True)
    return None


def job_cgroup(process: Process, context: Context) -> Origin | None:
    """A Slurm job's cgroup is both place and mark."""
    for system, value in context.jobs.marks_of(process):
        if value == system.cgroup_job_id(process):
            return Origin(system, tuple(context.jobs.agents[system]))
    return None


def job_id(process: Process, context: Context) -> Origin | None:
    """It carries a job's own id, where that system's jobs run."""
    marked = {each.system for each in context.jobs.marks_of(process)}
    origins = (_origin_by_place(system, process, context) for system in SYSTEMS if system in marked)
    return next(filter(None, origins), None)


def orphaned_worker(process: Process, context: Context) -> Origin | None:
    """A worker whose launcher is dead serves nobody. Its title has overwritten any id that it had."""
    if not (is_worker(process) and context.is_orphan(process)):
        return None
    for origin in _origins_by_place(process, context):
        system = origin.system
        if _in_own_unit(system, process) or any(_runs_jobs_as(system, a, process, context) for a in origin.agents):
            return origin
    return None


def orphan_in_unit(process: Process, context: Context) -> Origin | None:
    """This finds what `sudo` and `env -i` leave. What the unit starts beside its agent is older than any job."""
    if not context.is_orphan(process):
        return None
    for origin in _origins_by_place(process, context):
        if _in_own_unit(origin.system, process) and any(_had_run_a_job(a, process.started) for a in origin.agents):
            return origin
    return None


def _origin_by_place(system: CiSystem, process: Process, context: Context) -> Origin | None:
    """An agent's own unit still counts after the agent has gone."""
    agents = context.agents_whose_jobs_run_here(context.jobs.agents[system], process)
    if not agents and not _in_own_unit(system, process):
        return None
    # Where several agents share a place, its name or folder may say whose it is. A unit is one runner's alone.
    candidates = agents if _in_own_unit(system, process) else system.candidates(agents, process)
    return Origin(system, tuple(candidates), agent_is_gone=bool(agents) and not candidates)


def _origins_by_place(process: Process, context: Context) -> list[Origin]:
    """Agents of two systems may share a place. One whose running job may have started it comes first."""
    origins = [origin for system in SYSTEMS if (origin := _origin_by_place(system, process, context))]
    busy = [
        o
        for o in origins
        if any(job.may_have_begun_by(process.started) for job in context.jobs.under(o.system, o.agents))
    ]
    return busy or origins


def _in_own_unit(system: CiSystem, process: Process) -> bool:
    return process.service.startswith(system.unit_prefix)


def _runs_jobs_as(system: CiSystem, agent: Process, process: Process, context: Context) -> bool:
    """An agent that is root's may run its jobs as another user."""
    tops = [job.top for job in context.jobs.on(agent) if job.top]
    shells = [shell for top in tops if top.name == "su" for shell in context.table.children(top)]
    uids = {each.uid for each in (agent, *tops, *shells)}
    return process.uid in uids or process.user in system.job_users(agent)


def _had_run_a_job(agent: Process, moment: int) -> bool:
    """Without logs, anything that began after the agent may be a job's."""
    jobs = registration(agent).jobs
    if not jobs:
        return moment > agent.started
    return bool(logged_job(agent, moment)) or any(agent.started <= job.started <= moment for job in jobs)


# Proofs for a container


def ci_label(container: Container, context: Context) -> Origin | None:
    """GitHub's runner labels a job's containers with a hash of its registration, and Buildkite with the job's id."""
    for system, agents in context.jobs.agents.items():
        if makers := [agent for agent in agents if system.made(agent, container)]:
            return None if _were_idle(makers, container.created, context) else Origin(system, tuple(makers))
        if system.id_label and container.labels.get(system.id_label):
            return _origin_by_id(system, agents, container, context)
    return None


def ci_network(container: Container, context: Context) -> Origin | None:
    """Its runner's label is not one that we know, so it may be any that its steps and mounts leave open."""
    for system, agents in context.jobs.agents.items():
        if any(network.startswith(system.network_prefix) for network in container.networks):
            steps = [each for each in context.table.inside(container) if system.is_job_container(each.env)]
            makers = system.candidates(agents, steps[0]) if steps else agents
            makers = [agent for agent in makers if _mounts_work_folder(container, agent, context)] or makers
            return Origin(system, tuple(makers) if context.table.visibility.complete else ())
    return None


def work_folder_mount(container: Container, context: Context) -> Origin | None:
    """It mounts a runner's checkout, temp or tool folder, and began while one of that runner's jobs ran."""
    for system, agents in context.jobs.agents.items():
        mounted = [
            agent for agent in system.candidates(agents, container) if _mounts_work_folder(container, agent, context)
        ]
        if any(_began_in_a_job(container, system, agent, context) for agent in mounted):
            return Origin(system, tuple(mounted))
    return None


def container_job_id(container: Container, context: Context) -> Origin | None:
    """It was given a job's own id, and that job's agent is on this host. A job elsewhere may hand its id to ranks."""
    marked = {each.system for each in context.jobs.marks_of(container)}
    for system in SYSTEMS:
        agents = system.candidates(context.jobs.agents[system], container) if system in marked else []
        is_named = bool(system.job_names(container.env))
        agents = [agent for agent in agents if registration(agent).name or not is_named]
        is_local = is_named or context.table.extras.caller_started is None
        if agents and is_local and not _were_idle(agents, container.created, context):
            return _origin_by_id(system, agents, container, context)
    return None


def _were_idle(agents: list[Process], moment: int, context: Context) -> bool:
    """Whether their logs show that none ran a job then. A mark on a container made at such a time was copied."""
    return all(
        registration(agent).jobs and agent.started <= moment and not _had_a_job(agent, moment, context)
        for agent in agents
    )


def _had_a_job(agent: Process, moment: int, context: Context) -> bool:
    return bool(logged_job(agent, moment)) or any(job.started <= moment for job in context.jobs.on(agent))


def _origin_by_id(system: CiSystem, agents: list[Process], container: Container, context: Context) -> Origin:
    """From inside a container, an agent that we cannot see may share the engine, so only a name identifies ours."""
    is_ours = any(job in context.jobs.over for job in context.jobs.of(container))
    is_certain = context.table.visibility.complete or system.job_names(container.env)
    return Origin(system, tuple(agents) if is_certain else (), is_ours=is_ours)


def _mounts_work_folder(container: Container, agent: Process, context: Context) -> bool:
    """The engine takes the host's paths. They are a containerised runner's only if it has them under the same name."""
    sources = list(container.mounts.values())
    ours = next((each for each in context.table.containers.values() if each.is_ours), None)
    home = context.table.container_of(agent) or ours
    if home and home.engine:
        shared = [f"{path}/" for path, source in home.mounts.items() if path == source]
        sources = [source for source in sources if f"{source}/".startswith(tuple(shared))]
    return in_work_folder(agent, sources)


def _began_in_a_job(container: Container, system: CiSystem, agent: Process, context: Context) -> bool:
    """A job must have both made it and started it last, and it must not name another run than that job's."""
    if not all(_had_a_job(agent, moment, context) for moment in (container.created, container.started)):
        return False
    logged = logged_job(agent, container.created)
    claimed, actual = system.link(container.env), logged and system.link(logged.variables)
    return not (claimed and actual and claimed.label != actual.label)


FOR_A_PROCESS = (finished_job, job_cgroup, job_id, orphaned_worker, orphan_in_unit)
FOR_A_CONTAINER = (ci_label, ci_network, work_folder_mount, container_job_id)


def each_proof(subject: Process | Container, context: Context) -> Iterator[tuple[str, Origin | None]]:
    """Tries the proofs in order, and gives each one's name and answer."""
    if isinstance(subject, Container):
        return ((rule_name(proof), proof(subject, context)) for proof in FOR_A_CONTAINER)
    return ((rule_name(proof), proof(subject, context)) for proof in FOR_A_PROCESS)


def prove(subject: Process | Container, context: Context) -> tuple[Evidence, Origin] | None:
    """Gives the first proof that holds."""
    answers = each_proof(subject, context)
    return next(((Evidence(name, Clue(pid_of(subject))), origin) for name, origin in answers if origin), None)
