"""Azure Pipelines."""

from __future__ import annotations

from ci_gpu.model.process import JobLink
from ci_gpu.ownership.ci.listener import UUID, ListenerSystem
from ci_gpu.ownership.ci.system import Environment, checked_link

_JOB_NAMES = ("AGENT_NAME", "SYSTEM_JOBID", "BUILD_BUILDID")


class Azure(ListenerSystem):
    """Its agent is built like GitHub's runner, with other names."""

    job_noun = "Azure Pipelines job"
    listener, worker = "Agent.Listener", "Agent.Worker"
    programs = r"Agent\.(Listener|Worker)"
    scripts = ("runsvc.sh", "AgentService.js")
    id_variable, id_pattern = "VSTS_PROCESS_LOOKUP_ID", f"vsts_{UUID}"
    name_variable, temp_variable = "AGENT_NAME", "AGENT_TEMPDIRECTORY"
    other_variables = (
        *(*_JOB_NAMES, temp_variable, "PROCESS_CLEAN"),
        *("SYSTEM_COLLECTIONURI", "SYSTEM_TEAMPROJECTID", "BUILD_DEFINITIONNAME", "SYSTEM_JOBDISPLAYNAME"),
    )
    unit_prefix = ("vsts.agent.",)
    network_prefix = ("vsts_network_",)
    registration_file = ".agent"

    def job_names(self, env: Environment) -> tuple[str, ...]:
        return tuple(env[name] for name in _JOB_NAMES) if all(map(env.get, _JOB_NAMES)) else ()

    def keeps(self, env: Environment) -> bool:
        """The pipeline variable `process.clean: false` turns the agent's own sweep off."""
        return super().keeps(env) or env.get("PROCESS_CLEAN", "").lower() == "false"

    def link(self, env: Environment) -> JobLink | None:
        if not (build := env.get("BUILD_BUILDID")):
            return None
        server, project = env.get("SYSTEM_COLLECTIONURI", "").rstrip("/"), env.get("SYSTEM_TEAMPROJECTID", "")
        title = " / ".join(filter(None, (env.get("BUILD_DEFINITIONNAME"), env.get("SYSTEM_JOBDISPLAYNAME"))))
        url = f"{server}/{project}/_build/results?buildId={build}"
        return checked_link("pipeline run", build, project, url, title, server)
