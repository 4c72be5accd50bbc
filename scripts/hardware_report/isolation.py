"""Keeps a run of the tool that ends leftovers away from everything that is not ours.

As a program, it hides what is shared and then becomes COMMAND. Usage: isolation.py HOSTS_MOUNT_NAMESPACE COMMAND...
"""

from __future__ import annotations

import os
import sys

from ci_gpu.util import programs

CANNOT_RUN = 77  # an exit status
OWN_MOUNTS = ["unshare", "--mount", *(["--user", "--map-root-user"] if os.geteuid() else [])]
OWN_PROCESSES = [*OWN_MOUNTS, "--pid", "--fork", "--kill-child", "--mount-proc", "--net", "--ipc"]


def isolated(namespaces: list[str]) -> list[str]:
    """Gives the words to put before a command."""
    return [*namespaces, sys.executable, "-m", "scripts.hardware_report.isolation", _mount_namespace()]


def _mount_namespace() -> str:
    return os.readlink("/proc/self/ns/mnt")


def _mount(*words: str) -> None:
    if (result := programs.run([programs.find("mount") or "mount", "-n", *words], 10)).code != 0:
        print(f"{words[-1]} cannot be hidden from the tool: {result.complaint}", file=sys.stderr)
        sys.exit(CANNOT_RUN)


def main(hosts_namespace: str, *command: str) -> None:
    """A PID namespace alone would still let the tool reach the host's containers and shared memory."""
    if not hosts_namespace.startswith("mnt:") or hosts_namespace == _mount_namespace():
        sys.exit("this must run in a mount namespace of its own")
    for engine in ("docker", "podman"):
        while program := programs.find(engine):
            _mount("--bind", os.devnull, program)
    if os.path.isdir("/dev/shm"):
        _mount("-t", "tmpfs", "tmpfs", "/dev/shm")
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
