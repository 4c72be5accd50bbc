"""Buildkite."""

from __future__ import annotations

from ci_gpu.model.process import JobLink
from ci_gpu.ownership.ci.system import CiSystem, Environment, checked_link


class Buildkite(CiSystem):
    """Its agent starts one child process for each job."""

    job_noun = "Buildkite build"
    programs = "buildkite-agent"
    id_variable = "BUILDKITE_JOB_ID"
    other_variables = ("BUILDKITE_BUILD_NUMBER", "BUILDKITE_PIPELINE_SLUG", "BUILDKITE_BUILD_URL")
    unit_prefix = ("buildkite-agent",)
    id_label = "com.buildkite.job-id"

    def link(self, env: Environment) -> JobLink | None:
        number, project, url = (env.get(name, "") for name in self.other_variables)
        return checked_link(self.job_noun, number, project, url) if number else None
