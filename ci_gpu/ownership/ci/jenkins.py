"""Jenkins."""

from __future__ import annotations

from ci_gpu.model.process import Container, JobLink, Process
from ci_gpu.ownership.ci.system import CiSystem, Environment, checked_link

KEEP = "dontKillMe"
_EXECUTOR = ("JENKINS_URL", "NODE_NAME", "EXECUTOR_NUMBER")


class Jenkins(CiSystem):
    """Jenkins gives no sign that a build has ended, so an earlier build is mostly in doubt."""

    job_noun = "Jenkins build"
    programs = r"(agent|remoting|slave|swarm-client)[-\d.]*\.jar|jenkins\.war"
    id_variable, id_pattern = "JENKINS_NODE_COOKIE", f"(?!{KEEP}$).+"
    other_variables = (*_EXECUTOR, "BUILD_ID", "BUILD_NUMBER", "JOB_NAME", "BUILD_URL")
    shows_jobs_end = False

    def link(self, env: Environment) -> JobLink | None:
        number, project, url = (env.get(name, "") for name in ("BUILD_NUMBER", "JOB_NAME", "BUILD_URL"))
        return checked_link(self.job_noun, number, project, url) if env.get("JENKINS_URL") else None

    def keeps(self, env: Environment) -> bool:
        return KEEP in (env.get("BUILD_ID"), env.get(self.id_variable))

    def absence_means_ended(self, subject: Process | Container, me: Process) -> bool:
        """Jenkins gives no sign that a build has ended, unless the current build uses the same executor."""
        # Executor -1 is lent to any number of builds at once.
        same_executor = all(
            me.env.get(name, "-1") != "-1" and subject.env.get(name) == me.env[name] for name in _EXECUTOR
        )
        return bool(self.job_id(me.env)) and same_executor and subject.env.get("BUILD_URL") != me.env.get("BUILD_URL")
