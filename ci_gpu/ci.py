"""The names by which CI systems and a host's own programs are known. The kernel cuts a name to 15 characters."""

from __future__ import annotations

import os

from ci_gpu.model import Process

LISTENER, WORKER = RUNNER_NAMES = ("Runner.Listener", "Runner.Worker")
OTHER_AGENTS = ("act", "act_runner", "forgejo-runner", "gitlab-runner", "buildkite-agent", "slurmd", "slurmstepd")
RUNNER_SCRIPTS = ("runsvc.sh", "run-helper.sh", "RunnerService.js")

GPU_DAEMONS = (
    *("nvidia-persiste", "nv-fabricmanage", "nv-hostengine", "dcgm-exporter", "nvidia-imex", "nvidia-powerd"),
    *("nvidia-gridd", "nvidia-vgpu", "nvidia-topology", "nvidia-cuda-mps", "nvidia-device-p", "nvsm", "nvlsm"),
    *("gpu-feature-dis", "k8s-device-plug", "gpuagent", "rdcd", "amd-metrics-exp"),
)  # how their names begin
DISPLAY_SERVERS = (
    *("X", "Xorg", "Xorg.bin", "Xwayland", "Xvnc", "Xtigervnc", "Xdcv", "gnome-shell", "mutter", "kwin_x11"),
    *("kwin_wayland", "plasmashell", "sway", "weston", "Hyprland", "cosmic-comp", "sddm-greeter"),
)
# Orphans go to one of these, if not to a PID 1.
REAPERS = ("systemd", "tini", "dumb-init", "docker-init", "catatonit")

JOB_VARIABLES = frozenset(
    (
        *("RUNNER_TRACKING_ID", "RUNNER_NAME", "RUNNER_TEMP", "RUNNER_WORKSPACE", "GITHUB_SERVER_URL"),
        *("GITHUB_REPOSITORY", "GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB", "GITEA_ACTIONS"),
    )
)


def is_agent(process: Process) -> bool:
    if process.name in RUNNER_NAMES or process.name in OTHER_AGENTS:
        return True
    return len(process.argv) > 1 and os.path.basename(process.argv[1]) in RUNNER_SCRIPTS
