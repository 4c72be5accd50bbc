"""What every rule may consult: the process table, the jobs, the options, and where on the host a process runs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile

from ci_gpu.config.patterns import matcher
from ci_gpu.config.settings import Settings
from ci_gpu.model.process import Container, Process
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.ownership import container_use
from ci_gpu.ownership.ci import is_from_ci, names_a_job
from ci_gpu.ownership.evidence import Earlier, Kind
from ci_gpu.ownership.jobs import Jobs
from ci_gpu.ownership.known_programs import REAPERS, SHIMS, in_su_session, is_launcher


class Context:
    """It holds what the rules share about one scan, so that each fact is worked out once."""

    def __init__(self, table: ProcessTable, settings: Settings, earlier: Earlier) -> None:
        self.table, self.earlier = table, earlier
        self.jobs = Jobs(table, settings.after_job)
        self.matches_protect, self.matches_leftover = matcher(settings.protect), matcher(settings.leftover)
        self.our_lineage = {each.pid for each in table.lineage(table.me)}
        self.agent_lineage = {each.pid for program in self.jobs.ci_programs for each in table.lineage(program)}
        self.may_end_foreign = settings.scope == "all"
        leftovers = (judgement for judgement in earlier.condemned.values() if judgement.kind is Kind.LEFTOVER)
        self.condemned_ids = {each for judgement in leftovers for each in judgement.job_ids}
        # The containers that we or an agent live in, and those around them.
        residents = (table.by_pid[pid] for pid in self.our_lineage | self.agent_lineage) if table.containers else ()
        self.homes = {container.id for container in map(table.container_of, residents) if container}
        self.homes.update(each.id for each in table.containers.values() if each.is_ours)

    @cached_property
    def _clients(self) -> dict[str, list[Process]]:
        return container_use.clients(self.table)

    def clients_of(self, container: Container | None) -> list[Process]:
        """Gives the engine's commands that are attached to the container."""
        return self._clients[container.id] if container else []

    @cached_property
    def unknown_steps(self) -> list[Process]:
        """The processes that a living agent of a CI system that we do not know has started with `CI` set."""
        tops = (each for each in self.table if is_from_ci(each.env) and not names_a_job(each.env))
        parents = ((each, self.table.parent(each)) for each in tops if not self.is_orphan(each))
        return [step for step, parent in parents if parent and not is_from_ci(parent.env)]

    def separate_container(self, process: Process) -> Container | None:
        """Gives the container that makes one tree of it. In an agent's own container, processes are judged singly."""
        container = self.table.container_of(process)
        return container if container and container.id not in self.homes else None

    def is_infrastructure(self, process: Process) -> bool:
        """Whether it stands above the trees, so that none includes it or reaches through it."""
        if process.pid in self.our_lineage or process.pid in self.agent_lineage:
            return True
        return (
            process.pid == 1 or process.name == "systemd" or process.name in SHIMS or self._is_container_init(process)
        )

    def ancestry(self, process: Process) -> list[Process]:
        """Gives the process and those of its ancestors that a tree may include, nearest first."""
        above = takewhile(lambda each: not self.is_infrastructure(each), self.table.lineage(process)[1:])
        return [process, *above]

    def is_orphan(self, process: Process) -> bool:
        """Whether its parent only adopted it, and so says nothing of who started it."""
        parent = self.table.parent(process)
        if not parent:
            return process.ppid == 1  # which hidepid hides
        adopts = parent.pid == 1 or parent.is_init or parent.name in REAPERS or parent.name in SHIMS
        # A container's first process may be the very launcher of this one.
        works = is_launcher(parent) or parent.name.startswith("python")
        return adopts and not works and self.is_infrastructure(parent)

    def _is_container_init(self, process: Process) -> bool:
        """A sandbox that a job makes has a PID 1 too, but stays in the job's cgroup."""
        parent = self.table.parent(process) if process.is_init else None
        return bool(parent and parent.cgroup != process.cgroup)

    def agents_whose_jobs_run_here(self, agents: Sequence[Process], process: Process) -> list[Process]:
        """Picks the agents in whose cgroup the process runs, or whose `su` or `sudo` may have opened its session."""
        if beside := [agent for agent in agents if _same_place(agent, process)]:
            return beside
        # A login's `su` opens no session. Where processes are hidden, so may be the agent that opened this one.
        if not (in_su_session(process) and self.table.visibility.complete):
            return []
        return [
            agent for agent in agents if agent.service and not agent.container_id and agent.started <= process.started
        ]


def _same_place(agent: Process, process: Process) -> bool:
    """A process that could not be read is in no place."""
    return min(agent.uid, process.uid) >= 0 and agent.cgroup == process.cgroup
