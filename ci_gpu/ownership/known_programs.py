"""The programs and sessions that the rules know by name. The kernel cuts a process's name to 15 characters."""

from __future__ import annotations

import os
import re
from functools import lru_cache

from ci_gpu.model.process import Process

PROBE = "hygiene-probe"  # the name that our probe gives itself
MPS_DAEMON = "nvidia-cuda-mps"
GPU_DAEMONS = (
    *("nvidia-persiste", "nv-fabricmanage", "nv-hostengine", "dcgm-exporter", "nvidia-imex", "nvidia-powerd"),
    *("nvidia-gridd", "nvidia-vgpu", "nvidia-topology", MPS_DAEMON, "nvidia-device-p", "nvsm", "nvlsm"),
    *("gpu-feature-dis", "k8s-device-plug", "gpuagent", "rdcd", "amd-metrics-exp"),
)  # how their names begin
MONITORS = (*GPU_DAEMONS, "nvidia-smi", "rocm-smi", "amd-smi", "nvtop", "nvitop", "gpustat", "btop")
DISPLAY_SERVERS = (
    *("X", "Xorg", "Xorg.bin", "Xwayland", "Xvnc", "Xtigervnc", "Xdcv", "gnome-shell", "mutter", "kwin_x11"),
    *("kwin_wayland", "plasmashell", "sway", "weston", "Hyprland", "cosmic-comp", "sddm-greeter"),
)
# An orphan goes to one of these, if not to a PID 1 or a shim.
REAPERS = ("systemd", "tini", "dumb-init", "docker-init", "catatonit")
# A shim is the parent of a container's processes. Each is given with the engine that is likely to know its container.
SHIMS = {"containerd-shim": "docker", "conmon": "podman"}
ENGINE_CLIENTS = frozenset(SHIMS.values())
SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh", "su", "sudo", "runuser")

_WORKER_TITLE = re.compile(r"[A-Za-z][\w-]*::[A-Za-z_]|\[pytest-xdist ")
_LAUNCHER = re.compile(
    r"torchrun|deepspeed|raylet|vllm|sglang|tokenspeed"
    r"|torch\.distributed\.(run|launch)|(deepspeed\.launcher|vllm\.entrypoints)\.[\w.]+|(sglang|tokenspeed)\.launch_\w+"
)


def is_worker(process: Process) -> bool:
    """Whether it has the title that vLLM, SGLang, Ray, tokenspeed or pytest-xdist gives a worker."""
    return bool(_WORKER_TITLE.match(process.argv[0] if process.argv else process.name))


def is_launcher(process: Process) -> bool:
    """Whether its program, or the script or module that Python runs, is one that starts such workers."""
    program, *arguments = process.argv or [process.name]
    name = os.path.basename(program)
    if name.startswith("python"):
        name = next((os.path.basename(word) for word in arguments if not word.startswith("-")), "")
    return bool(_LAUNCHER.fullmatch(name))


def is_framework_process(process: Process) -> bool:
    """Whether it is judged even when it holds no GPU: it may hold a port, or be about to take a GPU."""
    if not process.argv:  # a quick scan has only the names of bystanders, and many share one
        return _is_framework_name(process.name)
    return is_worker(process) or is_launcher(process)


@lru_cache(1024)
def _is_framework_name(name: str) -> bool:
    return is_framework_process(Process(0, 0, 0, name, argv=(name,)))


def in_su_session(process: Process) -> bool:
    """logind numbers a session c1, c2 and so on if a service opened it, and not a login."""
    return bool(re.search(r"(?m)/session-c\d+\.scope$", process.cgroup))
