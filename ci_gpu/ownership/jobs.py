"""The CI agents on this host, the jobs that they are running, and which of those we run in."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from ci_gpu.model.process import TICKS, Container, Process
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.ownership.ci import SYSTEMS, is_ci_program, is_from_ci, unknown
from ci_gpu.ownership.ci.listener import registration
from ci_gpu.ownership.ci.system import CiSystem
from ci_gpu.util.tuples import NamedTuple

THIS_JOB = "this job"


class JobId(NamedTuple):
    """A job's id, which is unique only within its CI system."""

    system: CiSystem
    value: str


class Job:
    """A running job. One that we run in may have neither a visible agent nor a top process."""

    def __init__(self, system: CiSystem, top: Process | None, agent: Process | None, started: float) -> None:
        self.system, self.top, self.agent = system, top, agent
        self.started = started
        self.start_is_known = bool(top) and not system.has_stages
        self.pids: set[int] = set()
        self.ids: set[JobId] = set()
        self.own = False

    @property
    def may_be_older(self) -> bool:
        """Whether what we see may be only a later stage of it. We run in our own job's first, as the manual asks."""
        return not (self.start_is_known or self.own)

    def may_have_begun_by(self, moment: int) -> bool:
        return self.started <= moment or self.may_be_older

    @property
    def title(self) -> str:
        if self.own:
            return THIS_JOB
        name = self.agent and registration(self.agent).name
        return f"the job that is running on runner {name}" if name else f"a running {self.system.job_noun}"


class Jobs:
    """It finds the CI agents on this host, and the jobs that they are running."""

    def __init__(self, table: ProcessTable, after_job: bool) -> None:
        self._table = table
        self._ids: dict[int, frozenset[JobId]] = {}
        self.ci_programs = [process for process in table if is_ci_program(process)]
        self.agents: dict[CiSystem, list[Process]] = {}
        jobs: list[Job] = []
        for system in SYSTEMS:
            programs = [each for each in self.ci_programs if system.runs(each)]
            self.agents[system] = system.agents(programs, table)
            jobs += (self._job(system, top, agent) for top, agent in system.jobs(programs, table) if top.state != "Z")
        # An agent that a job has started hands that job's id down to everything, so there the id marks nothing.
        self.inherited_ids = {each for agents in self.agents.values() for a in agents for each in self.ids_of(a)}
        self._by_pid: dict[int, list[Job]] = {}
        self._by_id: dict[JobId, list[Job]] = {}
        self._index(jobs)
        self.own = self._find_own(jobs, after_job)
        self._index(self.own)
        jobs += self._jobs_in_containers()
        self.over = [job for job in self.own if job.system.our_job_is_over(table.me, after_job)]
        self.running = [job for job in dict.fromkeys([*jobs, *self.own]) if job not in self.over]

    @property
    def our_key(self) -> str:
        """Tells the job that we run in from its runner's others, in each of its steps. It is empty outside a job."""
        env = self._table.me.env
        for job in self.own:
            if job.top and job.system.one_job_at_a_time:
                return "{}-{}".format(*job.top.key)
            return job.system.job_id(env) or "/".join(job.system.job_names(env))
        return "/".join(env[name] for name in sorted(env) if unknown.numbers_a_job(name)) if is_from_ci(env) else ""

    def ids_of(self, subject: Process | Container) -> frozenset[JobId]:
        """Gives the jobs' own ids that it carries, in its variables, its cgroup or a label."""
        if isinstance(subject, Container):
            return _ids((s, v) for s in SYSTEMS for v in (s.job_id(subject.env), subject.labels.get(s.id_label, "")))
        if subject.pid not in self._ids:
            found = ((s, value) for s in SYSTEMS for value in (s.job_id(subject.env), s.cgroup_job_id(subject)))
            self._ids[subject.pid] = _ids(found)
        return self._ids[subject.pid]

    def marks_of(self, subject: Process | Container) -> frozenset[JobId]:
        """Gives those of its ids that say which job started it."""
        return self.ids_of(subject) - self.inherited_ids

    def of(self, subject: Process | Container) -> list[Job]:
        """Gives the jobs that it descends from or whose id it carries, ours among them even when that is over."""
        descent = self._by_pid.get(subject.pid, ()) if isinstance(subject, Process) else ()
        return [*descent, *(job for each in self.ids_of(subject) for job in self._by_id.get(each, ()))]

    def on(self, agent: Process) -> list[Job]:
        """Gives the agent's present jobs, ours among them even when that is over."""
        return [job for job in (*self.running, *self.over) if job.agent is agent]

    def under(self, system: CiSystem, agents: Iterable[Process]) -> list[Job]:
        """Gives the running jobs that are, or may be, on any of these agents."""
        pids = {agent.pid for agent in agents}
        return [j for j in self.running if j.system is system and j.top and (not j.agent or j.agent.pid in pids)]

    def _job(self, system: CiSystem, top: Process, agent: Process | None) -> Job:
        job, members = Job(system, top, agent, top.started), self._table.tree([top])
        job.pids = {member.pid for member in members}
        job.ids = {each for member in members for each in self.ids_of(member) if each.system is system}
        job.ids |= _ids([(system, system.title_job_id(top))])
        carrier = next((member for member in members if system.has_stages and system.job_id(member.env)), None)
        if carrier and (wall_time := system.job_start(carrier.env)) is not None:  # a stage is younger than its job
            job.started = min(job.started, (wall_time - self._table.extras.boot_time) * TICKS)
            job.start_is_known = True
        return job

    def _jobs_in_containers(self) -> list[Job]:
        jobs = []
        for container in (each for each in self._table.containers.values() if not each.stopped):
            for each in self.ids_of(container):
                if each.system.runs_a_job_in(container) and each not in self._by_id:
                    jobs.append(job := Job(each.system, None, None, container.started))
                    job.ids, job.start_is_known = {each}, True
                    self._index([job])
        return jobs

    def _index(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            for pid in job.pids:
                self._by_pid.setdefault(pid, []).append(job)
            for each in job.ids:
                self._by_id.setdefault(each, []).append(job)

    def _find_own(self, visible: list[Job], after_job: bool) -> list[Job]:
        """A job that merely hosts our agent, as a Slurm allocation may, is not ours."""
        ours = list(dict.fromkeys(self.of(self._table.me)))
        ours += self._jobs_that_we_do_not_descend_from(visible, {job.system for job in ours}, after_job)
        hosts = {host for job in ours if job.agent for host in self.of(job.agent) if host is not job}
        for job in ours:
            job.own = job not in hosts
        return [job for job in ours if job.own]

    def _jobs_that_we_do_not_descend_from(
        self, visible: list[Job], found: set[CiSystem], after_job: bool
    ) -> Iterator[Job]:
        """A step may enter a container, detach from its agent, or call us on another host."""
        table, me = self._table, self._table.me
        for system in SYSTEMS:
            ids = {each for each in self.marks_of(me) if each.system is system}
            names = system.job_names(me.env)
            if system in found or not (ids or names):
                continue
            job = self._job_of_our_agent(system, visible, bool(ids)) or Job(system, None, None, self._our_start())
            job.ids |= ids
            beside_us = [each for each in table if each.cgroup == me.cgroup and each.uid >= 0]
            if system.is_job_container(me.env) and (table.visibility.contained or table.container_of(me)):
                job.pids.update(each.pid for each in beside_us)
            elif not ids and not after_job:  # names are enough to spare a process, but not to end one
                job.pids.update(each.pid for each in beside_us if system.job_names(each.env) == names)
            yield job

    def _job_of_our_agent(self, system: CiSystem, visible: list[Job], we_have_an_id: bool) -> Job | None:
        me = self._table.me
        named = [agent for agent in system.candidates(self.agents[system], me) if registration(agent).name]
        jobs = [job for job in visible if job.agent in named and job.started <= me.started]
        is_certain = len(jobs) == 1 and system.job_names(me.env) and not (we_have_an_id and jobs[0].ids)
        return jobs[0] if is_certain else None

    def _our_start(self) -> float:
        caller_started = self._table.extras.caller_started
        return -math.inf if caller_started is None else caller_started


def _ids(pairs: Iterable[tuple[CiSystem, str]]) -> frozenset[JobId]:
    return frozenset(JobId(system, value) for system, value in pairs if value)
