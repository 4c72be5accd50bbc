"""What spares a tree that a CI job is proved to have started. Any one sign is enough. The lists are at the end."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Optional

from ci_gpu.model.process import TICKS, Process
from ci_gpu.ownership import container_use
from ci_gpu.ownership.ci import SYSTEMS
from ci_gpu.ownership.ci.listener import CONTAINER_WORK_FOLDER
from ci_gpu.ownership.context import Context
from ci_gpu.ownership.evidence import Clue, Kind, rule_name
from ci_gpu.ownership.jobs import Job
from ci_gpu.ownership.known_programs import SHELLS, is_worker
from ci_gpu.ownership.proofs import ci_label, ci_network, prove
from ci_gpu.ownership.protections import protection
from ci_gpu.ownership.tree import Tree, logged_job, pid_of, tree_of

Signs = tuple[Callable[[Tree, Context], Optional[Clue]], ...]
SECOND_SCAN_AFTER = TICKS  # longer than the gap between two stages of a GitLab job
STARTS_WITHIN = 5 * TICKS  # of its making, if one command both makes and starts a container

# Its job is running


def running_job(tree: Tree, context: Context) -> Clue | None:
    """A member descends from a running job, or carries its id."""
    # Everything under an agent descends from a job that started the agent, so that job says nothing of this tree.
    hosts = [set(context.jobs.of(agent)) for agent in tree.agents]
    running = set(context.jobs.running).difference(set.intersection(*hosts) if hosts else ())
    found = (
        Clue(pid_of(part), job.title, job.own) for part in tree.parts for job in context.jobs.of(part) if job in running
    )
    return next(found, None)


def attached_job(tree: Tree, context: Context) -> Clue | None:
    """A running job's `docker exec`, `attach`, `logs` or the like is attached to the container."""
    for client in context.clients_of(tree.container):
        jobs = (job for each in context.ancestry(client) for job in context.jobs.of(each))
        if job := next((job for job in jobs if job in context.jobs.running), None):
            return Clue(client.pid, job.title, job.own)
    return None


def began_during_job(tree: Tree, context: Context) -> Clue | None:
    """Its top began during a running job under its agent, and no id says that it is another job's."""
    jobs = _jobs_at_its_start(tree, context)
    if tree.ids:
        jobs = [job for job in jobs if job.system.one_job_at_a_time and not job.ids]
    if not jobs or _began_after_our_signals(tree, context):
        return None
    # Where another job could have started it, even one that has ended since, its memory must count.
    is_ours = len(tree.agents) == 1 and all(job.own and job.system.one_job_at_a_time for job in jobs)
    return Clue(pid_of(tree.subject), jobs[0].title, is_ours)


# Its job may be running


def began_during_cleanup(tree: Tree, context: Context) -> Clue | None:
    """It may be a dying leftover's child, or a running job's."""
    if _began_after_our_signals(tree, context) and not _is_successor(tree, context):
        return concerning(tree, _jobs_at_its_start(tree, context))
    return None


def old_id_in_new_job(tree: Tree, context: Context) -> Clue | None:
    """A process has an earlier job's id, but began during the present one, which may have had it started."""
    jobs = [job for job in _jobs_at_its_start(tree, context) if job.system.one_job_at_a_time and tree.top]
    return None if _is_successor(tree, context) else concerning(tree, jobs)


def no_sign_of_end(tree: Tree, context: Context) -> Clue | None:
    """Its CI system does not show when such a job has ended."""
    assert tree.origin
    ended = tree.origin.is_ours or tree.origin.system.absence_means_ended(tree.subject, context.table.me)
    return None if ended else Clue(pid_of(tree.subject))


def agent_hidden(tree: Tree, context: Context) -> Clue | None:
    """An agent that we do not see is gone only if all the host's processes are visible."""
    assert tree.origin
    is_seen = (
        tree.origin.is_ours or tree.origin.agents or tree.origin.agent_is_gone or context.table.visibility.complete
    )
    return None if is_seen else Clue(pid_of(tree.subject))


def job_shows_no_id(tree: Tree, context: Context) -> Clue | None:
    """A job is running under its agent that may be its own, since we cannot read that job's id just now."""
    jobs = [job for job in _jobs_of_its_agent(tree, context) if not job.ids]
    return concerning(tree, [job for job in jobs if job.may_have_begun_by(tree.started)])


def later_stage(tree: Tree, context: Context) -> Clue | None:
    """It shows no id, and a neighbour's job may have begun before it, in an earlier stage."""
    return None if tree.ids else concerning(tree, [j for j in _jobs_of_its_agent(tree, context) if j.may_be_older])


def began_during_scan(tree: Tree, context: Context) -> Clue | None:
    """Its job may have begun too late for the scan to list it."""
    assert tree.origin
    is_new = tree.started >= context.table.taken and not (tree.origin.is_ours or _is_successor(tree, context))
    return Clue(pid_of(tree.subject)) if is_new else None


def between_stages(tree: Tree, context: Context) -> Clue | None:
    """Between two stages a job has no process, so it has ended only if a later scan does not find it either."""
    if not _may_be_from_a_staged_job(tree, context) or _is_successor(tree, context):
        return None
    if not context.may_end_foreign and (not tree.proof or any(sign(tree, context) for sign in SOMEONE_WANTS_IT)):
        return None  # it stays either way, so no second scan is worth the wait
    missing_for = context.table.taken - context.earlier.jobless_since.get(tree.key, context.table.taken)
    return Clue(pid_of(tree.subject)) if missing_for < SECOND_SCAN_AFTER else None


# A running job may be using it


def serves_newer_job(tree: Tree, context: Context) -> Clue | None:
    """An old server, such as Bazel's, has started something since a newer job began, perhaps for that job."""
    newer = [job for job in context.jobs.running if job.started > tree.started]
    for job in newer:
        excused = container_use.engines_own(tree.container, context.table, job.started) if tree.container else ()
        late = (each for each in tree.members if each.started >= job.started and each.pid not in excused)
        if member := next((each for each in late if _may_be_for(job, each, tree, context)), None):
            return Clue(member.pid, job.title)
    return None


def guest_of_hidden_job(tree: Tree, context: Context) -> Clue | None:
    """A member carries another job's id than the rest, and that job's agent may be one that we cannot see."""
    ids = context.jobs.marks_of(tree.subject)
    if context.table.visibility.complete or not ids:
        return None
    return first_of(member for member in tree.members if context.jobs.marks_of(member) - ids)


def entered_during_job(tree: Tree, context: Context) -> Clue | None:
    """Something entered the container by `exec` during a running job, and not during an ended job of its own runner."""
    for visitor in _unexplained_visitors(tree, context):
        if job := next((job for job in context.jobs.running if job.started <= visitor.started), None):
            return Clue(visitor.pid, job.title)
    return None


def restarted_during_job(tree: Tree, context: Context) -> Clue | None:
    """An ended job's container was started again during a running job."""
    if not tree.container:
        return None
    created, is_again = tree.container.created, _was_started_again(tree, context)
    jobs = [job for job in context.jobs.running if job.started <= tree.started]
    return concerning(tree, [job for job in jobs if is_again or created < job.started])


def living_parent(tree: Tree, context: Context) -> Clue | None:
    """Its parent is no job's shell, but a process manager or a login that was handed a job's variables."""
    if not tree.top:
        return None
    parent = context.table.parent(tree.top)
    if any(tree.top.pid in job.pids or (parent and job in context.jobs.of(parent)) for job in context.jobs.over):
        return None
    if manager := first_of(each for each in tree.ancestors if each.name not in SHELLS):
        return manager
    topmost = (tree.top, *tree.ancestors)[-1]
    return None if context.is_orphan(topmost) else Clue(topmost.ppid)


# We cannot see whether it is wanted


def engine_silent(tree: Tree, context: Context) -> Clue | None:
    """The container may have the keep label, or a restart policy."""
    return Clue() if tree.container and tree.container.engine_is_silent else None


def hidden_visitor(tree: Tree, context: Context) -> Clue | None:
    """The engine says that someone may be in the container, and we could not see them or their client."""
    if not (container := tree.container):
        return None
    client_is_hidden = container.interactive and not context.table.visibility.complete
    return Clue() if client_is_hidden or (container.exec_sessions and not tree.members) else None


def unreadable_environment(tree: Tree, context: Context) -> Clue | None:
    """A keep mark would not show. Another user's process is unreadable too, but no signal of ours would reach it."""
    uid = context.table.me.uid
    upper = (tree.top, *tree.ancestors) if tree.top else ()
    return first_of(each for each in upper if each.blocked or (each.denied and uid in (0, each.uid)))


def holds_protected(tree: Tree, context: Context) -> Clue | None:
    """Stopping a container ends all that is in it."""
    return first_of(member for member in tree.members if tree.container and protection(member, context))


# Someone wants it


def kept(tree: Tree, context: Context) -> Clue | None:
    """It has a CI system's mark for outliving a job. In a container no job's id is expected, so none is missed."""
    expects_an_id = tree.top and (tree.agents or not context.table.visibility.contained)
    for part in tree.parts:
        for system in SYSTEMS if part.env else ():
            if system.keeps(part.env) or (expects_an_id and system.id_was_unset(part.env)):
                return Clue(pid_of(part))
    return None


def restart_policy(tree: Tree, context: Context) -> Clue | None:
    """A container that is to survive a reboot was deployed, unless the CI system itself made it for one job."""
    container = tree.container
    if not container or container.restart not in ("always", "unless-stopped"):
        return None
    return None if _is_ci_made(tree) else Clue()


def terminal(tree: Tree, context: Context) -> Clue | None:
    """A member has another controlling terminal than its agent's. A container's comes from `docker run -t`."""
    ours = {0, *(agent.terminal for agent in tree.agents)}
    return first_of(member for member in tree.members if tree.top and member.terminal not in ours)


def ssh_session(tree: Tree, context: Context) -> Clue | None:
    """A member came through another ssh connection than its agent did."""
    if tree.origin and tree.origin.system.jobs_have_submitters_variables:
        return None
    ours = {None, *(agent.env.get("SSH_CONNECTION") for agent in tree.agents)}
    return first_of(member for member in tree.members if tree.top and member.env.get("SSH_CONNECTION") not in ours)


def attached_client(tree: Tree, context: Context) -> Clue | None:
    """A command that no job left is attached to the container, or has entered it outside its runner's jobs."""
    for client in context.clients_of(tree.container):
        its_tree = tree_of(client, context)._replace(origin=tree.origin)
        is_wanted = any(sign(its_tree, context) for sign in (kept, terminal, ssh_session))
        if is_wanted or not any(prove(each, context) for each in context.ancestry(client)):
            return Clue(client.pid)
    # Without logs, only a client that a job has left explains a visitor.
    has_a_jobs_client = any("exec" in client.argv for client in context.clients_of(tree.container))
    return first_of(each for each in _unexplained_visitors(tree, context) if each.terminal or not has_a_jobs_client)


def started_by_hand(tree: Tree, context: Context) -> Clue | None:
    """Someone has started an ended job's container again, and no log shows that a job did."""
    return Clue() if _was_started_again(tree, context) else None


def overwritten_environment(tree: Tree, context: Context) -> Clue | None:
    """A keep mark would not show. A worker is taken to have none, as is what --leftover names."""
    top = tree.top
    return Clue(top.pid) if top and top.overwritten and not (is_worker(top) or context.matches_leftover(top)) else None


# What the signs share


def first_of(processes: Iterable[Process]) -> Clue | None:
    return next((Clue(process.pid) for process in processes), None)


def concerning(tree: Tree, jobs: Sequence[Job]) -> Clue | None:
    return Clue(pid_of(tree.subject), jobs[0].title) if jobs else None


def _jobs_of_its_agent(tree: Tree, context: Context) -> list[Job]:
    """A tree that is proved to be our finished job's is no other job's."""
    assert tree.origin
    return [] if tree.origin.is_ours else context.jobs.under(tree.origin.system, tree.origin.agents)


def _jobs_at_its_start(tree: Tree, context: Context) -> list[Job]:
    """Start times are coarse, so a tie goes to the job."""
    return [job for job in _jobs_of_its_agent(tree, context) if job.started <= tree.started]


def _may_be_from_a_staged_job(tree: Tree, context: Context) -> bool:
    """With no id, a process may be the job's of any agent in its place, and an unmarked container any agent's."""
    if tree.origin and (tree.ids or tree.container or tree.origin.is_ours):
        return tree.origin.system.has_stages and not tree.origin.is_ours
    agents = [agent for system, found in context.jobs.agents.items() if system.has_stages for agent in found]
    return bool(context.agents_whose_jobs_run_here(agents, tree.top) if tree.top else agents)


def _began_after_our_signals(tree: Tree, context: Context) -> bool:
    return bool(context.earlier.condemned) and tree.started >= context.earlier.first_scan


def _is_successor(tree: Tree, context: Context) -> bool:
    """Whether it has the id of a job whose leftovers we are ending."""
    return any(each.value in context.condemned_ids for each in tree.ids)


def _may_be_for(job: Job, member: Process, tree: Tree, context: Context) -> bool:
    """Whether a member that began during a job may be working for it."""
    if tree.container and _in_an_ended_job(member.started, tree, context):
        return False
    older = (tree.subject, *(each for each in context.ancestry(member) if each.started < job.started))
    ids, old_ids = context.jobs.marks_of(member), {each for part in older for each in context.jobs.marks_of(part)}
    # Whatever enters a container is given the container's variables, but a session of its own.
    has_entered = tree.container and member.session != tree.members[0].session
    if ids and not (has_entered and ids <= old_ids):
        return not ids <= old_ids and not job.ids
    parent = context.table.parent(member)
    return not (member.dying or is_worker(member) or (parent and parent.argv == member.argv))


def _in_an_ended_job(moment: int, tree: Tree, context: Context) -> bool:
    """Whether one of the tree's agents was running a job at that moment, and that job has ended."""
    for agent in tree.agents:
        current = [job for job in context.jobs.on(agent) if job.started <= moment]
        if all(job in context.jobs.over for job in current) and (current or logged_job(agent, moment)):
            return True
    return False


def _unexplained_visitors(tree: Tree, context: Context) -> list[Process]:
    visitors = container_use.visitors(tree.container, context.table) if tree.container else []
    if _is_ci_made(tree):  # its job's steps enter it too, each to run a script in the work folder
        visitors = [each for each in visitors if not any(word.startswith(CONTAINER_WORK_FOLDER) for word in each.argv)]
    return [visitor for visitor in visitors if not _in_an_ended_job(visitor.started, tree, context)]


def _is_ci_made(tree: Tree) -> bool:
    return tree.proof is not None and tree.proof.rule in map(rule_name, (ci_label, ci_network))


def _was_started_again(tree: Tree, context: Context) -> bool:
    container = tree.container
    is_late = container and container.engine and container.started - container.created > STARTS_WITHIN
    return bool(is_late) and not _in_an_ended_job(tree.started, tree, context)


ITS_JOB_IS_RUNNING: Signs = (running_job, attached_job, began_during_job)
IT_MAY_BE_WANTED: Signs = (
    *(engine_silent, hidden_visitor, unreadable_environment, holds_protected),
    *(began_during_cleanup, old_id_in_new_job, began_during_scan),
    *(no_sign_of_end, agent_hidden, job_shows_no_id, later_stage),
    *(serves_newer_job, guest_of_hidden_job, entered_during_job, restarted_during_job, living_parent),
    between_stages,
)
SOMEONE_WANTS_IT: Signs = (
    *(kept, restart_policy, terminal, ssh_session, attached_client, started_by_hand, overwritten_environment),
)
# The first sign that holds decides the class. `--scope all` ends what is foreign.
SIGNS_OF_USE = ((Kind.LIVE, ITS_JOB_IS_RUNNING), (Kind.IN_DOUBT, IT_MAY_BE_WANTED), (Kind.FOREIGN, SOMEONE_WANTS_IT))
