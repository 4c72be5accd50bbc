"""Real Docker and Podman on the node, with the node's own sockets, cgroups and files, and no network but loopback."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import signal
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from .cgroups import hierarchies
from .node import PATH
from .process import Process, until

IMAGE, SOCKET = "trainer:1", "/run/docker.sock"
IDLE = "trap exit TERM; sleep 9999 & wait"
DAEMON = (
    "dockerd --iptables=false --ip-forward=false --bridge=none --storage-driver vfs"
    " --exec-opt native.cgroupdriver=cgroupfs --log-level error --group ci"
)
PODMAN_SETTINGS = {
    "containers.conf": """
        [containers]
        default_ulimits = []
        pids_limit = 0
        [engine]
        runtime = "runc"
        cgroup_manager = "cgroupfs"
        events_logger = "file"
    """,
    "storage.conf": '[storage]\ndriver = "vfs"\nrunroot = "/run/containers"\ngraphroot = "/var/lib/containers"',
    "policy.json": '{"default": [{"type": "insecureAcceptAnything"}]}',
}


class Engine:
    """Calling it runs its command, by default as root and outside any job."""

    command: str
    programs: tuple[str, ...]
    settings: tuple[str, ...]  # the machine's folders, which the node hides

    @classmethod
    def why_unavailable(cls) -> str | None:
        if missing := [each for each in (*cls.programs, "busybox") if not shutil.which(each, path=PATH)]:
            return f"needs {', '.join(missing)}"
        if not any((place / "cgroup.controllers").exists() for place in hierarchies()):
            return "containers on the simulated node need a cgroup2 tree"
        return None

    def __init__(self, node) -> None:
        self.node = node
        node.files.folder("/sys/fs/cgroup")
        node.init.mount("cgroup2", "/sys/fs/cgroup", "cgroup2")  # the node's branch is its root
        for folder in filter(os.path.isdir, self.settings):
            node.files.folder(f"/sim{folder}")
            node.init.bind(f"/sim{folder}", folder)
        node.files.link("/var/run", "/run")
        self.start()
        node.files.write("/sim/image/bin/busybox", Path(shutil.which("busybox", path=PATH)).read_bytes(), 0o755)
        for applet in ("sh", "sleep", "touch", "httpd"):
            node.files.link(f"/sim/image/bin/{applet}", "/sim/image/bin/busybox")
        self(f"import - {IMAGE}", before="tar -cC /sim/image . |")

    def __call__(self, arguments: str, by: Process | None = None, before: str = "") -> str:
        step = (by or self.node.init).step(f"{before} {self.command} {arguments} >$OUT/answer")
        assert step.code == 0, step.log
        return (step.out / "answer").read_text().strip()

    def start(self) -> None:
        raise NotImplementedError

    def run(self, by: Process, name: str, options: str = "", *, gpu=None, mib: int = 0, script: str = IDLE) -> Box:
        """A detached container that is given `gpu`, and with `mib` has a context on it."""
        files = gpu.device_files if gpu else ()
        devices = " ".join(f"--device {path}" for path in files)
        opens = "".join(f"exec {fd}<{path}; " for fd, path in enumerate(files if mib else (), 3))
        network = "" if "--network" in options else "--network none"
        command = f"{IMAGE} sh -c {shlex.quote(opens + script)}"
        box = Box(self, self(f"run -d --name {name} {network} {devices} {options} {command}", by))
        if mib:
            first = Inmate(self.node, box.facts["State"]["Pid"])
            until(lambda: len(os.listdir(first.folder / "fd")) >= 3 + len(files), "the GPU to be opened")
            self.node.memory.allocate(gpu, mib, first)
        return box

    def running(self) -> set[str]:
        """With those that wait for a restart."""
        return set(self("ps --format {{.Names}}").split())


class Podman(Engine):
    """Root's."""

    command, programs, settings = "podman", ("podman", "runc"), ("/etc/containers",)

    def start(self) -> None:
        for name, text in PODMAN_SETTINGS.items():
            self.node.files.write(f"/sim/etc/containers/{name}", text)


class Docker(Engine):
    """The runner's user is in its group."""

    command, programs, settings = "docker", ("docker", "dockerd"), ("/etc/docker", "/etc/containerd")

    def start(self) -> None:
        self.daemon = self.node.init.begin(f"exec {DAEMON}", session=True, cgroup="system.slice/docker.service")
        until(lambda: self.node.files(SOCKET).exists() or not self.daemon.process.alive, "the engine's socket")
        self("version")

    def restart(self) -> None:
        self.daemon.process.signal(signal.SIGTERM)
        self.daemon.wait()
        self.start()

    @contextlib.contextmanager
    def void_driver(self):
        """Serve the network driver `void`, which makes no interfaces: a bridge would write to the kernel log."""
        folder = os.open(self.node.files.folder("/run/docker/plugins"), os.O_PATH)  # a socket's path must be short
        with socketserver.UnixStreamServer(f"/proc/self/fd/{folder}/void.sock", VoidDriver) as server:
            os.close(folder)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()

    @contextlib.contextmanager
    def network(self, name: str):
        with self.void_driver():
            self(f"network create --driver void {name}")
            yield f"--network {name}"


class VoidDriver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"Implements": ["NetworkDriver"], "Scope": "local", "DisableGatewayService": true}')

    def log_message(self, *_) -> None:
        pass


class Box:
    def __init__(self, engine: Engine, identity: str) -> None:
        self.engine, self.id = engine, identity

    @property
    def facts(self) -> dict:
        return json.loads(self.engine(f"container inspect {self.id}"))[0]


class Inmate:
    """A process that the engine started, as far as the memory accounts need to know one."""

    def __init__(self, node, pid: int) -> None:
        self.folder = node.proc / str(pid)
        self.pids, self.namespace = [pid], os.stat(self.folder / "ns/pid").st_ino

    @property
    def alive(self) -> bool:
        return os.path.exists(self.folder / "ns/mnt")  # a zombie has none
