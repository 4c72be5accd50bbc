"""GitHub Actions."""

from __future__ import annotations

from ci_gpu.model.process import Container, JobLink, Process
from ci_gpu.ownership.ci.listener import UUID, ListenerSystem, registration
from ci_gpu.ownership.ci.system import Environment, checked_link

LISTENER, WORKER = "Runner.Listener", "Runner.Worker"
_JOB_NAMES = ("RUNNER_NAME", "GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB")


class GitHub(ListenerSystem):
    """It knows the runner of GitHub Actions, and the variables that it gives a job."""

    listener, worker = LISTENER, WORKER
    programs = r"Runner\.(Listener|Worker)"
    scripts = ("runsvc.sh", "run-helper.sh", "RunnerService.js")
    id_variable, id_pattern = "RUNNER_TRACKING_ID", f"github_{UUID}"
    name_variable, temp_variable = "RUNNER_NAME", "RUNNER_TEMP"
    other_variables = (
        *(*_JOB_NAMES, temp_variable, "GITEA_ACTIONS"),
        *("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_WORKFLOW"),
    )
    unit_prefix = ("actions.runner.",)
    network_prefix = ("github_network_",)
    registration_file = ".runner"

    def job_names(self, env: Environment) -> tuple[str, ...]:
        """A runner's name alone names no job: runner images set it for the whole container. Gitea imitates the rest."""
        in_a_job = env.get("RUNNER_NAME") and env.get("GITHUB_RUN_ID") and "GITEA_ACTIONS" not in env
        return tuple(env.get(name, "") for name in _JOB_NAMES) if in_a_job else ()

    def made(self, agent: Process, container: Container) -> bool:
        import hashlib  # 3 ms that a host without containers need not spend

        text = registration(agent).text.lower()
        return bool(text) and hashlib.sha256(text.encode()).hexdigest()[:6] in container.labels

    def link(self, env: Environment) -> JobLink | None:
        run, project, server = (env.get(f"GITHUB_{name}", "") for name in ("RUN_ID", "REPOSITORY", "SERVER_URL"))
        title = " / ".join(filter(None, (env.get("GITHUB_WORKFLOW"), env.get("GITHUB_JOB"))))
        url = f"{server}/{project}/actions/runs/{run}"
        return checked_link("run", run, project, url, title, server) if run.isdecimal() else None
