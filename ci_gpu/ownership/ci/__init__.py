"""The CI systems that the rules know. To add one, write its file and list it here."""

from __future__ import annotations

import re
from functools import cache, lru_cache

from ci_gpu.model.process import JobLink, Process
from ci_gpu.ownership.ci import unknown
from ci_gpu.ownership.ci.azure import Azure
from ci_gpu.ownership.ci.buildkite import Buildkite
from ci_gpu.ownership.ci.gitea import Gitea
from ci_gpu.ownership.ci.github import GitHub
from ci_gpu.ownership.ci.gitlab import GitLab
from ci_gpu.ownership.ci.jenkins import Jenkins
from ci_gpu.ownership.ci.slurm import Slurm
from ci_gpu.ownership.ci.system import CiSystem, Environment, program_names
from ci_gpu.ownership.known_programs import in_su_session

# A CI job may submit a Slurm job, or the reverse. Where a process has the variables of both, the first names it.
SYSTEMS: tuple[CiSystem, ...] = (GitHub(), Azure(), GitLab(), Buildkite(), Jenkins(), Gitea(), Slurm())

JOB_VARIABLES = frozenset(
    (*unknown.IN_CI, *(name for system in SYSTEMS for name in (system.id_variable, *system.other_variables) if name))
)
_OTHER_VARIABLES = ("SSH_CONNECTION", "HOSTNAME", "CUDA_MPS_PIPE_DIRECTORY")
_names_a_ci_program = lru_cache(1024)(re.compile("|".join(system.programs for system in SYSTEMS)).fullmatch)
_SCRIPTS = {script for system in SYSTEMS for script in system.scripts}


@cache
def is_needed_variable(name: str) -> bool:
    """Nothing else is kept of a process's or a container's environment."""
    return name in JOB_VARIABLES or name in _OTHER_VARIABLES or unknown.numbers_a_job(name)


def is_ci_program(process: Process) -> bool:
    """Whether it is a CI agent, one of its helpers, or the script that starts one."""
    if any(map(_names_a_ci_program, program_names(process))):
        return True
    return len(process.argv) > 1 and process.argv[1].rpartition("/")[2] in _SCRIPTS


def may_hold_jobs(cgroup: str) -> bool:
    """Whether a leftover could be in this cgroup even though no agent is."""
    member = Process(0, 0, 0, "", cgroup=cgroup)
    is_a_systems = any(member.service.startswith(each.unit_prefix) or each.cgroup_job_id(member) for each in SYSTEMS)
    return bool(is_a_systems or member.container_id or member.pod or in_su_session(member))


def names_a_job(env: Environment) -> bool:
    """Whether these are the variables of a job in a CI system that we know."""
    return any(system.job_id(env) or system.job_names(env) for system in SYSTEMS)


def is_from_ci(env: Environment) -> bool:
    """Whether these variables come from some CI job, on any host and in any system."""
    return bool(env) and (unknown.says_ci(env) or names_a_job(env))


def job_link(env: Environment) -> JobLink | None:
    return next((link for system in SYSTEMS if (link := system.link(env))), None) if env else None
