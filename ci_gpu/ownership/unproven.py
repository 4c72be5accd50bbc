"""A tree with no proof of its origin is foreign. These signs spare it even from `--scope all`.

The lists are at the end.
"""

from __future__ import annotations

from ci_gpu.model.process import Process
from ci_gpu.ownership import signs
from ci_gpu.ownership.ci import is_from_ci, unknown
from ci_gpu.ownership.ci.listener import registration
from ci_gpu.ownership.context import Context
from ci_gpu.ownership.evidence import Clue, Kind
from ci_gpu.ownership.jobs import Job
from ci_gpu.ownership.known_programs import in_su_session, is_worker
from ci_gpu.ownership.signs import Signs, concerning
from ci_gpu.ownership.tree import Tree, pid_of, tree_of


def hidden_container(tree: Tree, context: Context) -> Clue | None:
    """The container's processes are not visible, and may be another agent and its job."""
    return Clue() if tree.container and not tree.members and not context.table.visibility.complete else None


def during_calling_job(tree: Tree, context: Context) -> Clue | None:
    """On a fleet's host, whatever began during the calling job may be that job's rank."""
    caller_started = context.table.extras.caller_started
    return Clue(pid_of(tree.subject)) if caller_started is not None and tree.started >= caller_started else None


def container_during_job(tree: Tree, context: Context) -> Clue | None:
    """Any running job may have asked the engine for this container."""
    jobs = [job for job in context.jobs.running if tree.container and job.may_have_begun_by(tree.started)]
    return concerning(tree, jobs)


def container_of_unknown_job(tree: Tree, context: Context) -> Clue | None:
    """A step that we cannot link to an ended job is attached to the container, or was running when it began."""
    for client in context.clients_of(tree.container):
        step = next((each for each in reversed(context.ancestry(client)) if is_from_ci(each.env)), None)
        if step and (not context.is_orphan(step) or orphan_of_unseen_job(tree_of(step, context), context)):
            return Clue(client.pid)
    return Clue() if tree.container and any(step.started <= tree.started for step in context.unknown_steps) else None


def job_server(tree: Tree, context: Context) -> Clue | None:
    """A server that some job started and kept may be working for a newer one."""
    return signs.serves_newer_job(tree, context) if any(is_from_ci(part.env) for part in tree.parts) else None


def orphan_during_job(tree: Tree, context: Context) -> Clue | None:
    """It is an orphan where a running job runs, and began during that job, as after `sudo` or `env -i`."""
    top = _orphan_above(tree, context)
    jobs = [
        job
        for job in context.jobs.running
        if top and job.may_have_begun_by(top.started) and _runs_in(job, top, context)
    ]
    return concerning(tree, jobs)


def orphan_of_unseen_job(tree: Tree, context: Context) -> Clue | None:
    """It is an orphan where jobs run that we cannot see: Jenkins's, or those of an agent that is hidden."""
    if not (top := _orphan_above(tree, context)):
        return None
    for system, all_agents in context.jobs.agents.items():
        if context.agents_whose_jobs_run_here(all_agents, top):
            if not system.absence_means_ended(top, context.table.me):
                return Clue(top.pid)
        elif not context.table.visibility.complete and (
            in_su_session(top) or top.service.startswith(system.unit_prefix)
        ):
            return Clue(top.pid)
    return None


def orphan_of_unknown_job(tree: Tree, context: Context) -> Clue | None:
    """It is an orphan beside a running step of an unknown CI system, and may be from that step or an earlier one."""
    if not (top := _orphan_above(tree, context)):
        return None
    steps = [each for each in context.unknown_steps if each.cgroup == top.cgroup]
    may_be_a_steps = is_from_ci(top.env) or (top.overwritten and not is_worker(top))
    for step in steps:
        if (may_be_a_steps or step.started <= top.started) and not unknown.are_different_jobs(step.env, top.env):
            return Clue(top.pid)
    return None


def job_elsewhere(tree: Tree, context: Context) -> Clue | None:
    """It has some CI job's variables, and that job may be running on another host or in an unknown system."""
    carrier = next((part for part in tree.parts if is_from_ci(part.env)), None)
    if not carrier:
        return None
    top = tree.top
    if top and (not context.is_orphan(top) or _came_over_ssh(top, context)):
        return Clue(pid_of(carrier))
    has_a_living_parent = len(tree.members) > 1
    is_contained = not top or top.pod or not context.table.visibility.complete
    return Clue(pid_of(carrier)) if (has_a_living_parent or is_contained) and not signs.kept(tree, context) else None


def no_proof(tree: Tree, context: Context) -> Clue | None:
    return Clue(pid_of(tree.subject))


def _orphan_above(tree: Tree, context: Context) -> Process | None:
    """Gives its topmost ancestor, if that one's parent says nothing of who started it."""
    top = (tree.top, *tree.ancestors)[-1]
    return top if top and (context.is_orphan(top) or not context.table.parent(top)) else None


def _runs_in(job: Job, process: Process, context: Context) -> bool:
    """Whether the process is in the place where that job runs."""
    beside = job.top or (context.table.me if job.own and not job.agent else None)
    if beside and beside.cgroup == process.cgroup:
        return True
    return bool(job.agent and context.agents_whose_jobs_run_here([job.agent], process))


def _came_over_ssh(top: Process, context: Context) -> bool:
    """A process does not count if a runner of this host left it in the login that the runner was started from."""
    if not (connection := top.env.get("SSH_CONNECTION")):
        return False
    for system, agents in context.jobs.agents.items():
        named = system.candidates(agents, top) if system.job_names(top.env) else ()
        if any(registration(a).name for a in named) or any(a.env.get("SSH_CONNECTION") == connection for a in agents):
            return False
    return True


ITS_JOB_IS_RUNNING: Signs = (signs.running_job, signs.attached_job)
IT_MAY_BE_A_RUNNING_JOBS: Signs = (
    *(signs.engine_silent, hidden_container),
    *(during_calling_job, container_during_job, container_of_unknown_job, signs.entered_during_job),
    *(orphan_during_job, orphan_of_unseen_job, orphan_of_unknown_job, job_elsewhere, job_server, signs.between_stages),
)
# These only choose the words in which a report says why it was spared.
IT_IS_FOREIGN: Signs = (signs.kept, signs.restart_policy, signs.terminal, no_proof)
UNPROVEN = ((Kind.LIVE, ITS_JOB_IS_RUNNING), (Kind.IN_DOUBT, IT_MAY_BE_A_RUNNING_JOBS), (Kind.FOREIGN, IT_IS_FOREIGN))
