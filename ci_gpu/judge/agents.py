"""CI systems whose agent runs several jobs at once: a job is live while a descendant of the agent carries its id."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from ci_gpu.ci import AgentSystem, is_agent, program_names
from ci_gpu.judge.ties import Job, State, Tie, is_detached, is_orphan, may_be_sent, might_have_started
from ci_gpu.model import Process
from ci_gpu.process_table import ProcessTable

KEEP = "dontKillMe"  # Jenkins's idiom, in place of an id


class Shell(NamedTuple):
    """An agent's child and its descendants: one job, or one stage of one."""

    agent: Process
    members: list[Process]
    ids: set[str]
    own: bool

    @property
    def started(self) -> int:
        return self.members[0].started


class Agents:
    def __init__(self, system: AgentSystem, table: ProcessTable, agents: list[Process], after_job: bool) -> None:
        """`agents` are those of every system."""
        self._system, self._table, self._after_job = system, table, after_job
        ours = {each.pid: each for each in agents if any(re.fullmatch(system.agent, n) for n in program_names(each))}
        self._agents = [each for each in ours.values() if not any(a.pid in ours for a in table.lineage(each)[1:])]
        self._my_id = self._id(table.me)
        self._shells = [self._shell(agent, child) for agent in self._agents for child in table.children(agent)]
        self._by_pid = {member.pid: shell for shell in self._shells for member in shell.members}
        self._running = {each for shell in self._shells for each in shell.ids}
        # A job that has started another system's agent, or ours, is not what that agent's jobs belong to.
        self._ambient = {self._id(each) for each in agents if each.pid not in ours or each in self._agents} - {""}
        self._nested = {each.pid for each in table.tree(each for each in agents if each.pid not in ours)}

    def _id(self, process: Process) -> str:
        return process.env.get(self._system.job_id, "").replace(KEEP, "")

    def _shell(self, agent: Process, top: Process) -> Shell:
        members = self._table.tree([top])
        ids = set(map(self._id, members)) - {""}
        return Shell(agent, members, ids, self._my_id in ids or any(m.pid == self._table.me.pid for m in members))

    def is_boundary(self, process: Process) -> bool:
        return False  # agents end every chain anyway

    def keeps(self, process: Process) -> bool:
        return KEEP in (process.env.get("BUILD_ID"), process.env.get(self._system.job_id))

    def tie(self, process: Process) -> Tie | None:
        key, shell = self._id(process), self._by_pid.get(process.pid)
        if shell or (key and key in (*self._running, self._my_id)):
            own = shell.own if shell else key == self._my_id
            link = "descends from" if shell else "carries the id of"
            tie = Tie(State.RUNNING, f"it {link} {'this job' if own else f'a running {self._system.title}'}", own=own)
        elif key:
            tie = self._absent(process)
        elif untitled := self._in_service(process):
            tie = untitled
        else:
            return None
        ambient = key in self._ambient or (bool(shell) and not key and self._under_another(process))
        tie = tie._replace(job=self._job(process.env), key=key, ambient=ambient, own=tie.own and not ambient)
        return tie.over() if tie.own and self._after_job else tie

    def could_own(self, top: Process) -> bool:
        if self._my_id and not self._agents and not self._table.visibility.complete:
            return not self._after_job
        if self._system.slot:
            return any(might_have_started(agent, top, self._table) for agent in self._agents)
        return any(
            might_have_started(each, top, self._table)
            for shell in self._shells
            if shell.started <= top.started and not (shell.own and self._after_job)
            for each in (shell.agent, shell.members[-1])  # the agent may run its jobs as another user
        )

    def _under_another(self, process: Process) -> bool:
        nearest = next(each for each in self._table.lineage(process) if is_agent(each))
        return nearest not in self._agents and process.pid in self._nested

    def _absent(self, process: Process) -> Tie:
        """No descendant of an agent carries its id. Does that prove that its job is over?"""
        link, system, me = f"it carries the id of a {self._system.title}", self._system, self._table.me
        if system.slot:
            # Executor -1 is lent to any number of builds at once.
            same_slot = all(
                me.env.get(name, "-1") != "-1" and process.env.get(name) == me.env[name] for name in system.slot
            )
            if self._my_id and same_slot and process.env.get(system.url) != me.env.get(system.url):
                return Tie(State.ENDED, f"{link} whose executor now runs this job")
            return Tie(State.UNKNOWN, f"{link}, and nothing shows whether that has ended")
        doubt = ""
        if any(not shell.ids and self._may_have_made(shell, process) for shell in self._shells):
            doubt = "a running job does not show its own"
        elif process.started >= self._table.taken:
            doubt = "it began while we were looking"
        elif self._runs_apart(process):
            doubt = "it may be the container of a running one"
        elif not self._agents and (not self._table.visibility.complete or "SSH_CONNECTION" in process.env):
            doubt = "its agent cannot be seen from here"
        elif not is_detached(process, self._table) or self._was_sent(process):
            doubt = "its agent may be on another host"
        if doubt:
            return Tie(State.UNKNOWN, f"{link}, and {doubt}")
        return Tie(State.ENDED, f"{link} that no agent is running")

    def _was_sent(self, process: Process) -> bool:
        at_home = process.service and any(process.service == agent.service for agent in self._agents)
        return may_be_sent(process, self._table) and not at_home

    def _may_have_made(self, shell: Shell, process: Process) -> bool:
        """Whether its job may have: a younger shell may be a later stage of an older job."""
        return shell.started <= process.started or (self._system.staged and not shell.own)

    def _runs_apart(self, process: Process) -> bool:
        """Whether it is in a container that an executor may have made, and so descends from no agent."""
        if process.box:
            return any(label.startswith("com.gitlab.") for label in process.box.labels)
        beside_agent = process.container in {agent.container for agent in self._agents}
        return not beside_agent and bool(process.pod or (self._system.staged and process.container))

    def _in_service(self, process: Process) -> Tie | None:
        """For an orphan that has wiped its environment."""
        agents = [agent for agent in self._agents if agent.service == process.service]
        in_unit = self._system.unit and process.service.startswith(self._system.unit) and agents
        if not (in_unit and process.wiped and is_orphan(process, self._table)):
            return None
        link = "it is an orphan with a wiped environment in an agent's service"
        shells = [shell for shell in self._shells if shell.agent in agents]
        if busy := [shell for shell in shells if self._may_have_made(shell, process)]:
            own = all(shell.own for shell in busy)
            return Tie(State.RECENT, f"{link}, and may be a running job's", own=own)
        if process.started >= self._table.taken:
            return Tie(State.UNKNOWN, f"{link}, but began while we were looking")
        return Tie(State.ENDED, f"{link}, and began before each of its running jobs")

    def _job(self, env: Mapping[str, str]) -> Job | None:
        system = self._system
        number, project, url = (env.get(name, "") for name in (system.number, system.project, system.url))
        if not env.get(system.job_id):
            return None
        label = f"{system.title} {number}" if re.fullmatch("[0-9]{1,20}", number) else f"a {system.title}"
        if not re.fullmatch(r"https?://[-\w.]+(:\d+)?/[-\w./%+]*", url, re.ASCII):
            return Job(label)
        return Job(label, project, url, project == self._table.me.env.get(system.project))
