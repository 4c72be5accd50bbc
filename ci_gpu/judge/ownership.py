"""Whose process is it? The rules that every CI system shares."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from ci_gpu.ci import DISPLAY_SERVERS, GPU_DAEMONS, OTHER_AGENTS, is_agent
from ci_gpu.judge.github import GitHub
from ci_gpu.judge.ties import Job, State, System, Tie, is_detached
from ci_gpu.model import Process
from ci_gpu.settings import Settings
from ci_gpu.table import Table

PROTECTED, LIVE, LEFTOVER, MONITOR, FOREIGN = "protected", "live", "leftover", "monitor", "foreign"


class Verdict(NamedTuple):
    kind: str
    evidence: str
    job: Job | None = None
    own: bool = False  # of the job that we run in
    in_doubt: bool = False  # it could be a running job's, so nothing ends it
    root: int = 0  # the top of a leftover's tree
    key: str = ""  # its job's id


# What we have already resolved to end. A parent's death takes the evidence with it, but not the verdict.
Condemned = Mapping[tuple[int, int], Verdict]


def matcher(patterns: Sequence[str]) -> Callable[[Process], bool]:
    compiled = [re.compile(pattern) for pattern in patterns]
    return lambda process: any(each.search(" ".join(process.argv) or process.name) for each in compiled)


class Ownership:
    def __init__(self, table: Table, settings: Settings, condemned: Condemned) -> None:
        self._table, self._condemned = table, condemned
        self.ended_keys = {verdict.key for verdict in condemned.values()} - {""}
        self._is_wanted = matcher(settings.protect)
        self.github = GitHub(table, settings.after_job)
        self._systems: list[System] = [self.github]
        self._ours = {process.pid for process in table.lineage(table.me)}
        self._hosting = {each.pid for process in table if is_agent(process) for each in table.lineage(process)}
        self._trees: dict[tuple[int, int], Tie] = {}

    def verdict(self, process: Process, computes: bool = True) -> Verdict:
        """The first rule that fits decides."""
        lineage = self._table.lineage(process)
        if reason := self._protection(lineage):
            return Verdict(PROTECTED, reason)
        claims = [claim for system in self._systems if (claim := self._claim(system, lineage))]
        if agent := next((each for each in lineage if each.name in OTHER_AGENTS), None):
            claims.append(Verdict(LIVE, f"it descends from {agent.name}"))
        # The claim that spares it most wins.
        verdict = min(claims, key=lambda each: (each.kind != LIVE, not each.in_doubt, each.kind), default=None)
        if verdict and verdict.kind in (LIVE, LEFTOVER):
            return verdict
        verdict = self._condemned.get(process.key) or verdict or self._stranger(lineage)
        if verdict.kind == FOREIGN and not computes:
            return Verdict(MONITOR, "it has device files open, but no compute context, queue or memory")
        return verdict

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
        if match := next(filter(self._is_wanted, lineage), None):
            return "it matches --protect" if match is process else f"its ancestor, pid {match.pid}, matches --protect"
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
        evidence = tie.evidence if root is lineage[0] else f"it descends from pid {root.pid}: {tie.evidence}"
        if tie.state in (State.RUNNING, State.RECENT):
            own = tie.own or any(each.own and each.state is State.RUNNING for _, each in ties)
            return Verdict(LIVE, evidence, job, own)
        if tie.state is State.UNKNOWN:
            return Verdict(FOREIGN, evidence, job, in_doubt=True)
        if any(map(system.keeps, chain)):
            return Verdict(FOREIGN, "it was kept on purpose, by its RUNNER_TRACKING_ID", job)
        if blind := next((each for each in chain if each.blocked and each.key not in self._condemned), None):
            why = f"the /proc files of pid {blind.pid} do not answer, so it may have been kept on purpose"
            return Verdict(FOREIGN, why, job, in_doubt=True)
        # Our own shell, and what else it runs, are no part of a tree that we end.
        top = [each for each in chain[: chain.index(root) + 1] if each.pid not in self._ours][-1]
        return Verdict(LEFTOVER, evidence, job, tie.own, root=top.pid, key=tie.key or ties[0][1].key)

    def _tie(self, system: System, process: Process) -> Tie | None:
        earlier = self._condemned.get(process.key)
        if earlier and earlier.kind == LEFTOVER:
            return Tie(State.ENDED, earlier.evidence, earlier.job, earlier.key, earlier.own)
        tie = system.tie(process)
        if tie and tie.key in self.ended_keys and tie.state in (State.RECENT, State.UNKNOWN):
            return tie._replace(state=State.ENDED, evidence="it carries the id of a job whose leftovers we ended")
        return tie

    def _judge_tree(self, system: System, root: Process, tie: Tie) -> Tie:
        """An old tree that works for a running job, as a tmux or build server does, is that job's."""
        if tie.state in (State.RUNNING, State.RECENT):
            return tie
        members = self._table.tree([root], stop=system.is_boundary)
        ties = [(member, each) for member in members if (each := self._tie(system, member))]
        over = {each.key for _, each in ties if each.state is State.ENDED}
        for member, each in ties:
            # A member with no id, or with that of an ended job, is just a child that was started late.
            another = each.key not in over if each.key else each.job not in (None, tie.job)
            if each.state is State.RUNNING or (each.state is not State.ENDED and another and not each.refuted):
                return each._replace(evidence=f"pid {member.pid} is in its tree: {each.evidence}", own=False)
        return tie

    def _stranger(self, lineage: list[Process]) -> Verdict:
        process = lineage[0]
        if process.blocked:
            return Verdict(FOREIGN, "its /proc files do not answer", in_doubt=True)
        tops = [each for each in lineage if is_detached(each, self._table)]
        if any(system.could_own(top) for system in self._systems for top in tops):
            return Verdict(FOREIGN, "nothing ties it to a job, but a running one could have started it", in_doubt=True)
        return Verdict(FOREIGN, "nothing ties it to a CI job")
