"""As much of `tests.sim.Node` as a story needs, with made-up processes and an engine that describes containers."""

from __future__ import annotations

import itertools
import os
from types import SimpleNamespace

from ci_gpu.model.gpu import MIB, NVIDIA, Gpu
from ci_gpu.model.process import TICKS, Container
from ci_gpu.ownership.ci import is_needed_variable
from ci_gpu.vendors.nvidia import UVM_FILE
from tests.sim import ROOT, Node

GPUS = [Gpu(NVIDIA, n, uuid=f"GPU-{n}", file=f"/dev/nvidia{n}", total=80 << 30) for n in range(2)]


class PaperProcess:
    """`env` is what its children inherit, and `shown` is what the tool would read of its own environment."""

    terms = 0

    def __init__(
        self, node, parent, command: str, *, env=None, uid=None, cwd=None, cgroup=None, session=False, terminal=False
    ) -> None:
        node.now += 1
        self.node, self.parent, self.argv = node, parent, tuple(command.split())
        self.name = os.path.basename(self.argv[0])[:15]
        self.pid, self.started, self.ended = node.pids.pop(), node.now, None
        self.env = {name: value for name, value in {**parent.env, **(env or {})}.items() if value is not None}
        self.shown = {name: value for name, value in self.env.items() if is_needed_variable(name)}
        self.uid = parent.uid if uid is None else uid
        self.cwd = cwd or parent.children_cwd or parent.cwd
        self.cgroup = f"/{cgroup}" if cgroup else parent.cgroup
        self.leader = self if session or terminal else parent.leader  # of its session
        self.has_terminal = terminal
        self.namespace = parent.namespace  # its PID 1
        self.children_cwd = self.memory = None
        self.overwritten, self.devices = False, frozenset()
        node.processes.append(self)

    def __repr__(self) -> str:
        return f"<{' '.join(self.argv)!r} pid={self.pid}>"

    @property
    def alive(self) -> bool:
        return self.ended is None

    @property
    def terminal(self) -> int:
        """A session loses its terminal when its leader ends."""
        return self.leader.pid if self.leader.has_terminal and self.leader.alive else 0

    def start(self, command: str, **how) -> PaperProcess:
        return PaperProcess(self.node, self, command, **how)

    def fork(self) -> PaperProcess:
        child = self.start(" ".join(self.argv))
        child.shown, child.overwritten, child.devices = self.shown, self.overwritten, self.devices
        return child

    def watch(self, gpu) -> PaperProcess:
        self.devices |= {"/dev/nvidiactl", gpu.file}
        return self

    def use(self, gpu, mib: int) -> PaperProcess:
        self.memory = gpu, mib * MIB
        self.devices |= {UVM_FILE}
        return self.watch(gpu)

    def wipe_environment(self) -> PaperProcess:
        self.overwritten, self.shown = True, {}
        return self

    def exit(self) -> None:
        self.node.now += 1
        self.ended = self.node.now
        for each in self.node.processes:
            if each.parent is self:
                each.parent = self.namespace


class PaperContainer:
    """`facts` is what its engine says of it."""

    def __init__(self, node, command: str, *, mounts=None, uid: int = ROOT, env=None, client: str) -> None:
        self.node, self.id = node, f"{next(node.numbers):064x}"
        self._command, self._client = command, client
        self._inside = {"cgroup": f"system.slice/docker-{self.id}.scope", "uid": uid, "session": True}
        self._env = env or {}
        self.start()
        began, name = self.shim.started, f"container-{self.init.pid}"
        self.facts = Container(self.id, engine=("docker",), name=name, image="trainer", env=self.init.shown)
        self.describe(created=began, started=began, mounts=mounts or {})
        node.containers.append(self)

    def describe(self, terminal: bool = False, **facts) -> None:
        self.init.has_terminal = terminal
        self.facts = self.facts._replace(**facts)

    def start(self) -> PaperProcess:
        shim = f"containerd-shim-runc-v2 -namespace {self._client} -id {self.id}"
        self.shim = self.node.init.start(shim, cgroup="system.slice/containerd.service", session=True)
        self.init = self.shim.start(self._command, env=self._env, **self._inside)
        self.init.namespace = self.init
        return self.init

    def stop(self) -> None:
        self.init.exit()
        self.shim.exit()

    def enter(self, command: str, env=None, **how) -> PaperProcess:
        process = self.shim.start(command, env={**self._env, **(env or {})}, **self._inside, **how)
        process.namespace = self.init
        self.facts = self.facts._replace(exec_sessions=self.facts.exec_sessions + 1)
        return process


class PaperNode:
    """`processes` includes those that have ended, and `texts` has the files that were written."""

    runner, service, login = Node.runner, Node.service, Node.login
    runners_keep_logs = False  # the snapshot makes them up, from the Workers that there have been

    def __init__(self, dice) -> None:
        self.pids = [*dice.sample(range(2, 1 << 15), 400), 1]  # as after a wrap, they say nothing of age
        self.processes, self.containers, self.texts = [], [], {}
        self.numbers, self.now = itertools.count(1), 100
        self.files = SimpleNamespace(folder=lambda *_, **__: None, write=self.texts.__setitem__)
        kernel = SimpleNamespace(env={"PATH": "/bin"}, namespace=None)
        self.init = PaperProcess(self, kernel, "systemd", uid=ROOT, cwd="/", cgroup="init.scope", session=True)
        self.init.parent, self.init.namespace = None, self.init

    def tick(self) -> None:
        self.now += 20 * TICKS

    def wall_time(self) -> float:
        return self.now / TICKS

    def container(self, command: str, **how) -> PaperContainer:
        return PaperContainer(self, command, **how)
