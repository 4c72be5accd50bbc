"""The names by which CI systems and a host's own programs are known. The kernel cuts a name to 15 characters."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from ci_gpu.model import Process


class AgentSystem(NamedTuple):
    """A CI system whose agent runs several jobs at once. The fields name variables, unless they say otherwise."""

    title: str  # of a job, in reports
    agent: str  # a pattern for the agent's name or, for Java, its archive
    job_id: str = ""
    number: str = ""
    project: str = ""
    url: str = ""
    unit: str = ""  # how the agent's systemd service begins
    staged: bool = False  # a job is several shells in a row, and may run in containers that the agent makes
    slot: tuple[str, ...] = ()  # if its steps detach from the agent: what names a place that runs one job at a time


AGENT_SYSTEMS = (
    AgentSystem(
        *("GitLab job", "gitlab-runner", "CI_JOB_ID", "CI_JOB_ID", "CI_PROJECT_URL", "CI_JOB_URL", "gitlab-runner"),
        staged=True,
    ),
    AgentSystem(
        *("Buildkite build", "buildkite-agent", "BUILDKITE_JOB_ID", "BUILDKITE_BUILD_NUMBER"),
        *("BUILDKITE_PIPELINE_SLUG", "BUILDKITE_BUILD_URL", "buildkite-agent"),
    ),
    AgentSystem(
        *("Jenkins build", r"(agent|remoting|slave|swarm-client)[-\d.]*\.jar|jenkins\.war", "JENKINS_NODE_COOKIE"),
        *("BUILD_NUMBER", "JOB_NAME", "BUILD_URL"),
        slot=("JENKINS_URL", "NODE_NAME", "EXECUTOR_NUMBER"),
    ),
    AgentSystem("job", "act|act_runner|forgejo-runner"),  # known only so that their steps are spared
)
LISTENER, WORKER = RUNNER_NAMES = ("Runner.Listener", "Runner.Worker")
RUNNER_SCRIPTS = ("runsvc.sh", "run-helper.sh", "RunnerService.js")
SLURM_STEP = "slurmstepd"
_AGENTS = re.compile("|".join((*(system.agent for system in AGENT_SYSTEMS), *RUNNER_NAMES, "slurmd", SLURM_STEP)))

MPS_DAEMON = "nvidia-cuda-mps"
GPU_DAEMONS = (
    *("nvidia-persiste", "nv-fabricmanage", "nv-hostengine", "dcgm-exporter", "nvidia-imex", "nvidia-powerd"),
    *("nvidia-gridd", "nvidia-vgpu", "nvidia-topology", MPS_DAEMON, "nvidia-device-p", "nvsm", "nvlsm"),
    *("gpu-feature-dis", "k8s-device-plug", "gpuagent", "rdcd", "amd-metrics-exp"),
)  # how their names begin
DISPLAY_SERVERS = (
    *("X", "Xorg", "Xorg.bin", "Xwayland", "Xvnc", "Xtigervnc", "Xdcv", "gnome-shell", "mutter", "kwin_x11"),
    *("kwin_wayland", "plasmashell", "sway", "weston", "Hyprland", "cosmic-comp", "sddm-greeter"),
)
# Orphans go to one of these, if not to a PID 1.
REAPERS = ("systemd", "tini", "dumb-init", "docker-init", "catatonit")
# The parent of a container's processes, and the engine that is likely to know the container.
SHIMS = {"containerd-shim": "docker", "conmon": "podman"}

JOB_VARIABLES = frozenset(
    (
        *("RUNNER_TRACKING_ID", "RUNNER_NAME", "RUNNER_TEMP", "RUNNER_WORKSPACE", "GITHUB_SERVER_URL"),
        *("GITHUB_REPOSITORY", "GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB", "GITHUB_ACTIONS", "GITEA_ACTIONS"),
        *("BUILD_ID", "SLURM_JOB_ID"),
        *(name for s in AGENT_SYSTEMS for name in (s.job_id, s.number, s.project, s.url, *s.slot) if name),
    )
)
# All that is kept of a process's environment.
VARIABLES = JOB_VARIABLES | {"SSH_CONNECTION", "SSH_TTY", "HOSTNAME", "CUDA_MPS_PIPE_DIRECTORY"}


def program_names(process: Process) -> list[str]:
    return [os.path.basename(word) for word in process.argv] if process.name == "java" else [process.name]


def is_agent(process: Process) -> bool:
    if _AGENTS.fullmatch(process.name) or (
        process.name == "java" and any(map(_AGENTS.fullmatch, program_names(process)))
    ):
        return True
    return len(process.argv) > 1 and process.argv[1].rpartition("/")[2] in RUNNER_SCRIPTS
