"""Whose process is it? The rules that every CI system shares."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

from ci_gpu.ci import AGENT_SYSTEMS, DISPLAY_SERVERS, GPU_DAEMONS, SHIMS, is_agent
from ci_gpu.judge import containers
from ci_gpu.judge.agents import Agents
from ci_gpu.judge.github import GitHub
from ci_gpu.judge.slurm import Slurm
from ci_gpu.judge.ties import Job, State, System, Tie
from ci_gpu.model import Process
from ci_gpu.patterns import matcher
from ci_gpu.process_table import ProcessTable
from ci_gpu.settings import Settings

PROTECTED, LIVE, LEFTOVER, MONITOR, FOREIGN = "protected", "live", "leftover", "monitor", "foreign"


class Verdict(NamedTuple):
    kind: str
    evidence: str
    job: Job | None = None
    own: bool = False  # of the job that we run in
    in_doubt: bool = False  # it could be a running job's, so nothing ends it
    root: int = 0  # the top of a leftover's tree
    key: str = ""  # its job's id
    kept: bool = False  # on purpose
    ambient: bool = False

    @property
    def is_wanted(self) -> bool:
        """Whether no scope may end it."""
        return self.kind in (PROTECTED, LIVE) or self.in_doubt


# What we have already resolved to end. A parent's death takes the evidence with it, but not the verdict.
Condemned = Mapping[tuple[int, int], Verdict]


class Ownership:
    def __init__(self, table: ProcessTable, settings: Settings, condemned: Condemned, since: int) -> None:
        """`since` is when we first looked."""
        self._table, self._condemned, self._since = table, condemned, since
        self.ended_keys = {verdict.key for verdict in condemned.values()} - {""}
        self._matches_protect = matcher(settings.protect)
        agents = [process for process in table if is_agent(process)]
        self.github = GitHub(table, settings.after_job)
        others = (Agents(system, table, agents, settings.after_job) for system in AGENT_SYSTEMS)
        self._systems: list[System] = [self.github, *others, Slurm(table, agents)]
        self._ours = {process.pid for process in table.lineage(table.me)}
        self._hosting = {each.pid for agent in agents for each in table.lineage(agent)}
        self._trees: dict[tuple[int, int], Tie] = {}
        self._verdicts: dict[int, Verdict] = {}

    def verdict(self, process: Process, computes: bool = True) -> Verdict:
        if process.pid not in self._verdicts:
            self._verdicts[process.pid] = self._verdict(process)
        verdict = self._verdicts[process.pid]
        if verdict.kind == FOREIGN and not computes:
            return verdict._replace(kind=MONITOR, evidence="it has device files, but no context, queue or memory")
        return verdict

    def running_since(self) -> float:
        """When the oldest thing began that a running job may still be at work in, our own command aside."""
        if not self._table.visibility.complete:
            return -math.inf
        starts = [w.started for r in self.github.runners if r is not self.github.mine for w in r.workers]
        starts += [each.started for each in self._table if self.verdict(each).kind == LIVE]
        return min(starts, default=math.inf)

    def _verdict(self, process: Process) -> Verdict:
        """The first rule that fits decides."""
        lineage = self._table.lineage(process)
        if reason := self._protection(lineage):
            return Verdict(PROTECTED, reason)
        claims = [claim for system in self._systems if (claim := self._claim(system, lineage))]
        # Among the systems that know it, the one that spares it most has its way.
        verdict = min(claims, key=lambda c: (c.ambient, c.kind != LIVE, not c.in_doubt, not c.kept), default=None)
        if verdict and verdict.is_wanted:
            return verdict
        if any(each.undescribed for each in lineage):
            why = "its container may be marked to be kept, and the engine does not say"
            return Verdict(FOREIGN, why, verdict.job if verdict else None, in_doubt=True)
        if verdict and verdict.kind == LEFTOVER:
            return verdict
        return self._condemned.get(process.key) or verdict or self._stranger(lineage)

    def _protection(self, lineage: list[Process]) -> str:
        process = lineage[0]
        if process.pid == 1:
            return "it is PID 1"
        if process.pid in self._ours:
            return "it is this tool, or started it"
        if process.pid in self._hosting:
            return "it is a CI agent, or started one"
        if process.name.startswith(GPU_DAEMONS):
            return "it is one of the GPU's own daemons"
        if process.name in DISPLAY_SERVERS:
            return "it is a display server"
        if any(map(containers.has_keep_label, lineage)):
            return f"its container has the label {containers.KEEP_LABEL}"
        if match := next(filter(self._matches_protect, lineage), None):
            whose = "it" if match is process else "its container" if match.box else f"its ancestor, pid {match.pid},"
            return f"{whose} matches --protect"
        return ""

    def _claim(self, system: System, lineage: list[Process]) -> Verdict | None:
        """What one CI system makes of the process's tree."""
        chain = list(takewhile(lambda each: not (system.is_boundary(each) or each.pid in self._hosting), lineage))
        ties = [(process, tie) for process in chain if (tie := self._tie(system, process))]
        if not ties:
            return None
        root, tie = ties[-1]
        tie = self._trees.get((id(system), root.pid)) or self._judge_tree(system, root, tie)
        self._trees[id(system), root.pid] = tie
        job = next((each.job for _, each in ties if each.job), tie.job)
        subject = "it" if root is lineage[0] else "its container" if root.box else f"its ancestor, pid {root.pid},"
        evidence = subject + tie.evidence.removeprefix("it") if tie.evidence.startswith("it ") else tie.evidence
        if tie.state in (State.RUNNING, State.RECENT):
            own = tie.own or any(each.own and each.state is State.RUNNING for _, each in ties)
            return Verdict(LIVE, evidence, tie.job or job, own, ambient=tie.ambient)
        if tie.state is State.UNKNOWN:
            return Verdict(FOREIGN, evidence, job, in_doubt=True, ambient=tie.ambient)
        if any(map(system.keeps, chain)):
            return Verdict(FOREIGN, "it was kept on purpose, by a variable that it was started with", job, kept=True)
        if any(map(containers.is_deployed, chain)):
            return Verdict(
                FOREIGN, "it is deployed on purpose: a Compose service with a restart policy", job, kept=True
            )
        if blind := next(filter(self._is_unreadable, chain), None):
            why = f"we cannot read the variables of pid {blind.pid}, so it may have been kept on purpose"
            return Verdict(FOREIGN, why, job, in_doubt=True)
        # Our own shell, and what else it runs, are no part of a tree that we end.
        top = [each for each in chain[: chain.index(root) + 1] if each.pid not in self._ours][-1]
        key = tie.key or ties[0][1].key
        return Verdict(LEFTOVER, evidence, job, tie.own, root=top.pid, key=key, ambient=tie.ambient)

    def _is_unreadable(self, process: Process) -> bool:
        """Another user's process is too, but no signal of ours would reach it."""
        hidden = process.denied and not process.box and self._table.me.uid in (0, process.uid)
        return (process.blocked or hidden) and process.key not in self._condemned

    def _tie(self, system: System, process: Process) -> Tie | None:
        earlier = self._condemned.get(process.key)
        if earlier and earlier.kind == LEFTOVER:
            return Tie(State.ENDED, earlier.evidence, earlier.job, earlier.key, earlier.own)
        # A shim that no engine has described has its daemon's variables, which say nothing of the container.
        tie = None if process.name in SHIMS and not process.box else system.tie(process)
        if tie and tie.key in self.ended_keys and tie.state in (State.RECENT, State.UNKNOWN):
            return tie._replace(state=State.ENDED, evidence="it carries the id of a job whose leftovers we ended")
        if tie and tie.state is State.RECENT and self._condemned and process.started >= self._since:
            return Tie(State.UNKNOWN, "it began while we were ending leftovers, and may be theirs or a running job's")
        return tie

    def _judge_tree(self, system: System, root: Process, tie: Tie) -> Tie:
        """An old tree that works for a running job, as a tmux or build server does, is that job's."""
        if tie.state in (State.RUNNING, State.RECENT):
            return tie
        members = self._table.tree([root], stop=system.is_boundary)
        ties = [(member, each) for member in members if (each := self._tie(system, member))]
        over = {each.key for _, each in ties if each.state is State.ENDED}
        for member, each in ties[1:]:
            # A member with no id, or with that of an ended job, is just a child that was started late.
            another = each.key not in over if each.key else each.job not in (None, tie.job)
            if each.state is State.RUNNING or (each.state is not State.ENDED and another and not each.refuted):
                return each._replace(evidence=f"pid {member.pid} is in its tree, and {each.evidence}", own=False)
        if root.box and (reason := self._container_in_use(system, root, members)):
            return Tie(State.UNKNOWN, f"it is an earlier job's, but {reason}", tie.job)
        return tie

    def _container_in_use(self, system: System, shim: Process, members: list[Process]) -> str:
        """Stopping a container ends all that is in it."""
        for member in members[1:]:
            if member.pid not in self._ours and (self._protection([member]) or system.keeps(member)):
                return f"also holds pid {member.pid}, which is protected or kept"
        return self._used_by_a_job(shim)

    def _used_by_a_job(self, shim: Process) -> str:
        visitors = containers.visitors(shim, self._table)
        if any(system.could_own(visitor) for system in self._systems for visitor in visitors):
            return "a running job may have entered it"
        clients = containers.clients(shim, self._table)
        ties = (system.tie(client) for client in clients for system in self._systems)
        return "a running job uses it" if any(tie and tie.state is State.RUNNING for tie in ties) else ""

    def _stranger(self, lineage: list[Process]) -> Verdict:
        if silent := next((each for each in lineage if each.blocked), None):  # it may be one that --protect names
            whose = "its /proc files" if silent is lineage[0] else f"the /proc files of its ancestor, pid {silent.pid},"
            return Verdict(FOREIGN, f"{whose} do not answer", in_doubt=True)
        since = self._table.visited_since
        doubt = since is not None and lineage[0].started >= since
        doubt |= any(system.could_own(each) for system in self._systems for each in lineage if each.pid != 1)
        if doubt or any(self._used_by_a_job(each) for each in lineage if each.box):
            return Verdict(FOREIGN, "nothing ties it to a job, but a running one could have started it", in_doubt=True)
        return Verdict(FOREIGN, "nothing ties it to a CI job")
