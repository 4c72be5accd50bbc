"""As much of `tests.sim.Node` as a story needs, with made-up processes, and the snapshot that the tool would take."""

from __future__ import annotations

import itertools
import os
from types import SimpleNamespace

from ci_gpu import model
from ci_gpu.ci import RUNNER_NAMES, VARIABLES
from ci_gpu.process_table import ProcessTable
from tests.sim import ROOT, Node
from tests.stress.story import CONTAINED, HIDEPID, WHOLE

GPUS = [model.Gpu(model.NVIDIA, n, uuid=f"GPU-{n}", file=f"/dev/nvidia{n}", total=80 << 30) for n in range(2)]


class PaperProcess:
    def __init__(self, node, parent, command: str, *, env=None, uid=None, cwd=None, cgroup=None, **_) -> None:
        self.node, self.parent, self.argv = node, parent, tuple(command.split())
        self.pid, self.started = node.pids.pop(), node.now
        self.env = {name: value for name, value in {**parent.env, **(env or {})}.items() if value is not None}
        self.shown = {name: value for name, value in self.env.items() if name in VARIABLES}
        self.uid = parent.uid if uid is None else uid
        self.cwd = cwd or parent.children_cwd or parent.cwd
        self.cgroup = f"/{cgroup}" if cgroup else parent.cgroup
        self.namespace = parent.namespace  # its PID 1
        self.children_cwd = self.box = self.account = None
        self.wiped, self.devices = False, frozenset()
        node.processes.append(self)

    def __repr__(self) -> str:
        return f"<{' '.join(self.argv)!r} pid={self.pid}>"

    def start(self, command: str, **how) -> PaperProcess:
        return PaperProcess(self.node, self, command, **how)

    def watch(self, gpu) -> PaperProcess:
        self.devices |= {"/dev/nvidiactl", gpu.file}
        return self

    def use(self, gpu, mib: int) -> PaperProcess:
        self.account = gpu, mib * model.MIB
        self.devices |= {model.UVM_FILE}
        return self.watch(gpu)

    def wipe_environment(self) -> PaperProcess:
        self.wiped, self.shown = True, {}
        return self

    def exit(self) -> None:
        self.node.processes.remove(self)
        for each in self.node.processes:
            if each.parent is self:
                each.parent = self.namespace


class PaperNode:
    runner, service, login = Node.runner, Node.service, Node.login

    def __init__(self, dice) -> None:
        self.pids = [*dice.sample(range(2, 1 << 15), 500), 1]  # as after a wrap, they say nothing of age
        self.processes, self.numbers, self.now = [], itertools.count(1), 100
        self.files = SimpleNamespace(folder=lambda *_, **__: None, write=lambda *_: None)
        kernel = SimpleNamespace(env={"PATH": "/bin"}, namespace=None)
        self.init = PaperProcess(self, kernel, "systemd", uid=ROOT, cwd="/", cgroup="init.scope")
        self.init.parent, self.init.namespace = None, self.init

    def tick(self) -> None:
        self.now += 1

    def container(self, command: str, *, mounts=None, uid: int = ROOT):
        name = f"{next(self.numbers):064x}"
        shim = self.init.start("containerd-shim-runc-v2", cgroup="system.slice/containerd.service")
        shim.box = model.Container(name, began=shim.started, mounts=tuple((mounts or {}).values()))
        inside = {"cgroup": f"system.slice/docker-{name}.scope", "uid": uid}
        init = shim.start(command, **inside)

        def enter(command: str, **how) -> PaperProcess:
            process = shim.start(command, **inside, **how)
            process.namespace = init
            return process

        init.namespace = init
        return SimpleNamespace(shim=shim, init=init, enter=enter)

    def snapshot(self, me: PaperProcess, visibility: str) -> tuple[model.Inventory, ProcessTable]:
        if visibility == CONTAINED:
            me.namespace.pid = 1
        shows = {
            WHOLE: lambda _: True,
            HIDEPID: lambda p: p.uid == me.uid,
            CONTAINED: lambda p: p.namespace is me.namespace,
        }
        seen = list(filter(shows[visibility], self.processes))
        gpus = []
        for gpu in GPUS:
            users = [each for each in self.processes if each.account and each.account[0] is gpu]
            listed = [model.Account(p.pid, p.account[1]) for p in users if visibility != CONTAINED or p in seen]
            gpus.append(gpu._replace(used=sum(each.account[1] for each in users), accounts=tuple(listed)))
        facts = [_facts(each, me.uid in (ROOT, each.uid), visibility == CONTAINED) for each in seen]
        table = ProcessTable(
            facts, me.pid, self.now + 1, model.Visibility(visibility == WHOLE, visibility == CONTAINED)
        )
        return model.Inventory(tuple(gpus)), table


def _facts(process: PaperProcess, readable: bool, contained: bool) -> model.Process:
    name, is_init = os.path.basename(process.argv[0])[:15], process.namespace is process
    folder = process.argv[0].rpartition("/bin/")[0]
    public = model.Process(
        *(process.pid, 0 if process.pid == 1 else process.parent.pid, process.started, name),
        argv=process.argv,
        uid=process.uid,
        cgroup="" if contained else process.cgroup,
        is_init=is_init,
        box=process.box,
        registration=model.Registration(folder, os.path.basename(folder), (f"{folder}/_work",))
        if name in RUNNER_NAMES
        else None,
    )
    if not readable:
        return public._replace(denied=True)
    return public._replace(
        env=process.shown,
        wiped=process.wiped,
        paths=frozenset({process.cwd} if process.wiped else ()),
        devices=process.devices,
        mapped=process.devices if process.account else frozenset(),
    )
