"""A container as containerd makes one: nested PID, mount and cgroup namespaces under a shim, with no engine."""

from __future__ import annotations

import secrets

from .process import NEW_CGROUP, NEW_MOUNT, NEW_PID, Process


class Container:
    """`init` is its PID 1. With `gpus` it has only their device files; without, all, as a privileged one has.

    Docker is containerd's `client` "moby".
    """

    def __init__(self, node, command: str, *, gpus=None, mounts=None, uid: int = 0, env=None, client="default") -> None:
        self.id, self.uid = secrets.token_hex(32), uid
        self.cgroup = f"system.slice/docker-{self.id}.scope"
        self.shim = node.init.start(
            f"containerd-shim-runc-v2 -namespace {client} -id {self.id}", cgroup=self.cgroup, session=True, env=env
        )
        self.shim.call("unshare", NEW_PID | NEW_MOUNT | NEW_CGROUP)
        node.cgroups.move(self.shim.machine_pid, "system.slice/containerd.service")
        mounts = dict(mounts or {})
        if gpus is not None:
            dev = mounts["/dev"] = f"/sim/containers/{self.id}/dev"
            node.files.dev(dev)
            for path in {path for gpu in gpus for path in gpu.device_files}:
                node.files.device(dev + path.removeprefix("/dev"))
        for inside, outside in mounts.items():
            node.files.folder(inside)
            self.shim.bind(outside, inside)
        self.init = self.shim.fork(cgroup=self.cgroup, session=True)
        node.mount_proc(self.init)
        self.init.become(uid).exec(node.program(command.split()[0]), command.split())

    def enter(self, command: str = "sh", **how) -> Process:
        """What `docker exec` starts: a process whose parent is outside."""
        return self.shim.start(command, **{"cgroup": self.cgroup, "session": True, "uid": self.uid, **how})
