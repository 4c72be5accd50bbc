"""GitLab Runner."""

from __future__ import annotations

import re

from ci_gpu.model.process import Container, JobLink, Process
from ci_gpu.ownership.ci.system import CiSystem, Environment, checked_link


class GitLab(CiSystem):
    """Its runner starts a new shell for each stage of a job."""

    job_noun = "GitLab job"
    programs = "gitlab-runner"
    id_variable = "CI_JOB_ID"
    other_variables = ("CI_PROJECT_URL", "CI_JOB_URL", "CI_JOB_NAME", "CI_JOB_STARTED_AT", "CI_DISPOSABLE_ENVIRONMENT")
    unit_prefix = ("gitlab-runner",)
    has_stages, has_one_top = True, False

    def link(self, env: Environment) -> JobLink | None:
        number, project, url, name = (env.get(f"CI_{n}", "") for n in ("JOB_ID", "PROJECT_URL", "JOB_URL", "JOB_NAME"))
        return checked_link(self.job_noun, number, project, url, name) if number else None

    def runs_a_job_in(self, container: Container) -> bool:
        return any(label.startswith("com.gitlab.") for label in container.labels)

    def job_users(self, agent: Process) -> set[str]:
        return set(re.findall(r" (?:--user|-u)[ =](\S+)", " ".join(agent.argv)))

    def job_start(self, env: Environment) -> float | None:
        from datetime import datetime  # only a host with a GitLab job pays for the import

        try:
            return datetime.strptime(env.get("CI_JOB_STARTED_AT", ""), "%Y-%m-%dT%H:%M:%S%z").timestamp()
        except ValueError:
            return None

    def absence_means_ended(self, subject: Process | Container, me: Process) -> bool:
        """The Docker executor's jobs descend from no agent. Only an engine can say that a container is not one."""
        if isinstance(subject, Process):
            return True
        return bool(subject.engine) and not self.runs_a_job_in(subject)

    def is_job_container(self, env: Environment) -> bool:
        return env.get("CI_DISPOSABLE_ENVIRONMENT") == "true"
