"""Slurm: a job lives while one of its step daemons does."""

from __future__ import annotations

import re

from ci_gpu.ci import SLURM_STEP
from ci_gpu.judge.ties import Job, State, Tie
from ci_gpu.model import Process
from ci_gpu.process_table import ProcessTable

# slurm/uid_U/job_N in cgroup v1; slurmstepd.scope/job_N, or an opaque name there, in v2.
_CGROUP = r"/slurm[^/\n]*/uid_\d+/job_(\d+)|slurmstepd\.scope/(?!system\b)(?:job_)?([^/\n]+)"


def _allocation(process: Process) -> str:
    match = re.search(_CGROUP, process.cgroup) if "slurm" in process.cgroup else None
    return (match[1] or match[2]) if match else ""


def _ids(process: Process) -> set[str]:
    return {_allocation(process), process.env.get("SLURM_JOB_ID", "")} - {""}


class Slurm:
    def __init__(self, table: ProcessTable, agents: list[Process]) -> None:
        self._table = table
        daemons = [each for each in agents if each.name == SLURM_STEP and each.state != "Z"]
        titles = (re.findall(r"\[(\d+)\.", " ".join(each.argv)) for each in daemons)
        self._running = {*map(_allocation, daemons), *(each for found in titles for each in found)} - {""}
        self._steps = {each.pid for each in table.tree(daemons)}
        self._blind = not table.visibility.complete or any(each.blocked for each in daemons)
        self._mine = _ids(table.me)
        # An allocation that a CI agent runs in is not what that agent's jobs belong to.
        self._ambient = {each for agent in agents if not agent.name.startswith("slurm") for each in _ids(agent)}

    def is_boundary(self, process: Process) -> bool:
        return process.name == SLURM_STEP

    def keeps(self, process: Process) -> bool:
        return False

    def could_own(self, top: Process) -> bool:
        return False  # its jobs' processes cannot leave their cgroup

    def tie(self, process: Process) -> Tie | None:
        ids = _ids(process)
        if not ids and process.pid not in self._steps:
            return None
        number = max((each for each in ids if re.fullmatch("[0-9]{1,20}", each)), default="")
        job, ambient = Job(f"Slurm job {number}" if number else "a Slurm job"), bool(ids & self._ambient)
        own = bool(ids & self._mine)
        if own or ids & self._running or process.pid in self._steps:
            return Tie(State.RUNNING, "it is in a running Slurm job", job, own=own and not ambient, ambient=ambient)
        # Outside its cgroup, as after salloc, a job may be running with no step on this node.
        if self._blind or not _allocation(process):
            return Tie(State.UNKNOWN, "it is from a Slurm job that may still be running", job, ambient=ambient)
        return Tie(State.ENDED, "it is in the cgroup of a Slurm job that has no step daemon left", job, ambient=ambient)
