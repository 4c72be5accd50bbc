"""Slurm. A job runs on a node while it has a step daemon there."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ci_gpu.config.commands import SLURM_CONTEXT
from ci_gpu.model.process import Container, JobLink, Process
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.ownership.ci.system import CiSystem, Environment, checked_link
from ci_gpu.ownership.known_programs import is_worker

NODE_DAEMON, STEP_DAEMON = "slurmd", "slurmstepd"
# slurm/uid_U/job_N in cgroup v1; slurmstepd.scope/job_N, or an opaque name there, in v2.
_CGROUP = r"/slurm[^/\n]*/uid_\d+/job_(\d+)|slurmstepd\.scope/(?!system\b)(?:job_)?([^/\n]+)"


class Slurm(CiSystem):
    """Each step of a Slurm job runs under a slurmstepd, whose title names the job."""

    job_noun = "Slurm job"
    programs = f"{NODE_DAEMON}|{STEP_DAEMON}"
    id_variable = "SLURM_JOB_ID"
    other_variables = (SLURM_CONTEXT,)
    unit_prefix = ("slurmd.",)
    jobs_have_submitters_variables = True
    has_one_top = False

    def agents(self, programs: Sequence[Process], table: ProcessTable) -> list[Process]:
        return [each for each in programs if each.name == NODE_DAEMON]

    def jobs(self, programs: Sequence[Process], table: ProcessTable) -> Iterator[tuple[Process, Process | None]]:
        """Step daemons detach from the node's. Under cgroup v2 there is also one that belongs to no job."""
        for daemon in programs:
            if daemon.name == STEP_DAEMON and "infinity" not in daemon.argv:
                yield daemon, None

    def cgroup_job_id(self, process: Process) -> str:
        match = re.search(_CGROUP, process.cgroup) if "slurm" in process.cgroup else None
        return (match[1] or match[2]) if match else ""

    def title_job_id(self, top: Process) -> str:
        match = re.search(r"\[(\d+)\.", " ".join(top.argv))
        return match[1] if match else ""

    def link(self, env: Environment) -> JobLink | None:
        return checked_link(self.job_noun, number, "", "") if (number := self.job_id(env)) else None

    def absence_means_ended(self, subject: Process | Container, me: Process) -> bool:
        """Outside its cgroup, as after `salloc`, a job may be running with no step here. It has no use for a worker."""
        return isinstance(subject, Process) and bool(self.cgroup_job_id(subject) or is_worker(subject))

    def our_job_is_over(self, me: Process, after_job: bool) -> bool:
        """Only Slurm can say: while a batch script runs, so may other steps of its job."""
        return me.env.get(SLURM_CONTEXT) == "epilog_slurmd"
