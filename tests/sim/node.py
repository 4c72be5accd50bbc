"""Boots a node in namespaces of its own, puts things on it, and takes it all away again."""

from __future__ import annotations

import contextlib
import itertools
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from . import process as linux
from .amd import Amd
from .build import CUDA_LIBRARY, built
from .cgroups import Cgroups, hierarchies
from .container import Container
from .files import Files
from .github import TICK, Runner
from .memory import Memory
from .nvidia import Nvidia
from .process import PATIENCE, Process, new_line, until

ROOT, CI, ALICE = 0, 1500, 1501
USERS = {"root": ROOT, "ci": CI, "alice": ALICE, "nobody": 65534}
HOSTNAME = "gpu-node-1"
CHECKOUT = Path(__file__).resolve().parents[2]
SYSTEM_FOLDERS = ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64")
PATH = "/sim/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
CAP_SYS_ADMIN = 1 << 21


def why_unavailable() -> str | None:
    if os.geteuid() or not int(linux.status_field("self", "CapEff")[0], 16) & CAP_SYS_ADMIN:
        return "the simulated node needs root, to make namespaces and users"
    if not shutil.which("cc"):
        return "the simulated node needs a C compiler"
    if not hierarchies():
        return "the simulated node needs a cgroup tree that it may write"
    return None


def python_folders() -> set[Path]:
    """All that `sys.executable` needs, along its chain of links."""
    folders, program = {Path(sys.prefix), Path(sys.base_prefix)}, Path(sys.executable)
    while program.is_symlink():
        program = Path(os.path.normpath(program.parent / os.readlink(program)))
        folders.add(program.parents[1])
    folders |= {Path(entry) for entry in sys.path if entry.endswith("-packages") and os.path.isdir(entry)}
    return folders - {Path("/")}


class Node:
    """Of the machine's files it sees the system, Python and the checkout, read-only, and `share`, writable."""

    runners_keep_logs = False  # a log is named by the second, so with them a runner begins at most one job in each

    def __init__(self, share=()) -> None:
        self.processes, self.steps, self.memory = [], [], Memory()
        self.numbers = itertools.count(1)
        self.reflexes = [self.memory.settle]  # called all the time, from another thread
        with contextlib.ExitStack() as undo:
            self.files = Files()
            undo.callback(self.files.remove)
            self.cgroups = Cgroups()
            undo.callback(self.cgroups.remove)
            self._lay_out()
            self._boot(undo)
            self._enter_root([Path(path) for path in share])
            self._start_reflexes(undo)
            self.close = undo.pop_all().close

    def __enter__(self) -> Node:
        return self

    def __exit__(self, *_) -> None:
        self.close()

    def _lay_out(self) -> None:
        files = self.files
        files.dev("/dev")
        files.write("/dev/kmsg", "")
        for folder in (
            "/proc/driver",
            "/sys/bus/pci/devices",
            "/sys/class",
            "/run/systemd/system",
            "/root",
            "/sim/kept",
        ):
            files.folder(folder)
        for folder in ("/tmp", "/var/tmp", "/run/lock"):
            files.folder(folder, 0o1777)
        files.folder("/home")
        for name in ("ci", "alice"):
            files.folder(f"/home/{name}", owner=USERS[name])
        files.write("/sim/passwd", "".join(f"{n}:x:{uid}:{uid}::/home/{n}:/bin/sh\n" for n, uid in USERS.items()))
        files.write("/sim/group", "".join(f"{name}:x:{uid}:\n" for name, uid in USERS.items()))
        files.write("/sim/ld.so.cache", (built() / "root/etc/ld.so.cache").read_bytes())
        files.write(CUDA_LIBRARY, "")  # so that the loader never goes on to the machine's own
        files.write("/sim/puppet", (built() / "puppet").read_bytes(), 0o755)
        tool = f'PYTHONPATH={shlex.quote(str(CHECKOUT))} exec {shlex.quote(sys.executable)} -m ci_gpu "$@"'
        files.write("/sim/bin/gpu-hygiene", f"#!/bin/sh\n{tool}\n", 0o755)

    def _boot(self, undo: contextlib.ExitStack) -> None:
        ours, theirs = new_line()
        with theirs:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            outside = subprocess.Popen([built() / "puppet"], stdin=theirs, start_new_session=True, umask=0o22, **quiet)
        undo.callback(self._hang_up, outside)
        undo.callback(ours.close)
        maker = Process(self, ours, None)
        self.cgroups.move(maker.machine_pid, "")
        namespaces = linux.NEW_PID | linux.NEW_MOUNT | linux.NEW_NET | linux.NEW_IPC | linux.NEW_UTS | linux.NEW_CGROUP
        maker.call("unshare", namespaces)
        maker.mount("", "/", flags=linux.MS_REC | linux.MS_PRIVATE)
        self.init = maker.fork(cgroup="init.scope", session=True, env={"PATH": PATH, "LANG": "C.UTF-8"})
        # The kernel ends everything in a PID namespace before its PID 1.
        undo.callback(self.init.ends_within, PATIENCE)
        undo.callback(self.init.signal, signal.SIGKILL)

    def _hang_up(self, outside: subprocess.Popen) -> None:
        outside.wait(PATIENCE)
        for process in self.processes:
            process.line.close()
            os.close(process.handle)

    def _enter_root(self, writable: list[Path]) -> None:
        init, files = self.init, self.files
        init.bind(files.root, files.root)
        init.mount("", files.root, flags=linux.MS_REMOUNT | linux.MS_BIND)  # drops the nodev and noexec of a /tmp
        shown: list[Path] = []
        system = {Path(path) for path in (*SYSTEM_FOLDERS, "/sys/devices/system") if os.path.exists(path)}
        for path in sorted({*system, *python_folders(), CHECKOUT, *writable}):
            if not any(path.is_relative_to(other) for other in shown):
                self._show(path, read_only=path not in writable)
                shown.append(path)
        for name in ("passwd", "group", "ld.so.cache"):
            init.bind(files(f"/sim/{name}"), files(f"/etc/{name}"))
        init.mount("devpts", files("/dev/pts"), "devpts", options="ptmxmode=666")
        init.bind(files("/proc/driver"), files("/sim/kept"))  # /proc is about to cover it
        self.mount_proc(init, files.root)
        init.call("chdir", files.root)
        init.call("pivot")
        init.call("loopback")
        init.write("/proc/sys/kernel/hostname", HOSTNAME)
        init.write("/proc/sys/kernel/ns_last_pid", 31_000)  # so that a PID in a log is no other number
        init.exec(self.program("systemd"), ["/sbin/init"])

    def _show(self, path: Path, read_only: bool) -> None:
        """Mount one of the machine's paths at the same place. Its parents are ours, so every user gets through."""
        if path.is_dir() and not path.stat().st_mode & 0o001:
            for child in filter(Path.exists, path.iterdir()):
                self._show(child, read_only)
            return
        if path.is_dir():
            self.files.folder(path)
        else:
            self.files.write(path, "")
        self.init.bind(path, self.files(path))
        if read_only:
            self.init.mount("", self.files(path), flags=linux.MS_REMOUNT | linux.MS_BIND | linux.MS_RDONLY)

    def _start_reflexes(self, undo: contextlib.ExitStack) -> None:
        closing = threading.Event()

        def react() -> None:
            while not closing.wait(0.003):
                for reflex in self.reflexes:
                    reflex()

        thread = threading.Thread(target=react, daemon=True)
        thread.start()
        undo.callback(thread.join)
        undo.callback(closing.set)

    @property
    def proc(self) -> Path:
        """The node's /proc, seen from the test."""
        return Path(f"/proc/{self.init.machine_pid}/root/proc")

    def command_lines(self) -> list[str]:
        """Of every process, also those that real programs have started."""
        found = []
        for file in self.proc.glob("[0-9]*"):
            with contextlib.suppress(OSError):
                found.append((file / "cmdline").read_text(errors="replace").replace("\0", " "))
        return found

    def tick(self) -> None:
        """Make the next process younger than the last."""
        time.sleep(TICK)

    def mount_proc(self, process: Process, root="", options: str = "") -> None:
        process.mount("proc", f"{root}/proc", "proc", options=options)
        process.bind(f"{root}/sim/kept", f"{root}/proc/driver")

    def limit_space(self, folder: str, size: str) -> None:
        """Mount a small tmpfs on a folder. Its subfolders stay visible, since the checkout or Python may be in one."""
        covered = f"/sim/covered{next(self.numbers)}"
        self.files.folder(covered)
        self.init.bind(folder, covered)
        self.init.mount("tmpfs", folder, "tmpfs", options=f"size={size}")
        for name in (path.name for path in self.files(folder).iterdir() if path.is_dir()):
            Path(f"/proc/{self.init.machine_pid}/root{folder}/{name}").mkdir()
            self.init.bind(f"{covered}/{name}", f"{folder}/{name}")

    def program(self, name: str) -> str:
        """A path that runs the puppet under this name: the name itself, if that is under /home."""
        path = name if name.startswith("/home/") else f"/sim/programs/{os.path.basename(name)}"
        self.files.folder(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):
            os.link(self.files("/sim/puppet"), self.files(path))
        return path

    def jam(self, opened_by: Process | None = None) -> str:
        """A file that puts whoever opens or closes it in state D, until the node goes."""
        path = f"/sim/jam{next(self.numbers)}"
        os.mkfifo(self.files(path))
        self.files(path).chmod(0o666)
        if opened_by:
            opened_by.call("open", path, os.O_RDWR)
        jammer = self.init.start("jammer")
        jammer.send("jam", path)
        # Of its calls that can sleep, only splice has 1 as its fifth argument.
        call = Path(f"/proc/{jammer.machine_pid}/syscall")
        until(lambda: call.read_text().split()[4:7] == ["0x0", "0x1", "0x0"], "the jam")
        return path

    def nvidia(self, count: int = 2, **how) -> list:
        self.driver = Nvidia(self, count, **how)
        return self.driver.gpus

    def amd(self, cards=2, **how) -> list:
        self.driver = Amd(self, cards, **how)
        return self.driver.gpus

    def runner(self, name: str = "runner-a", *, uid: int = CI, parent: Process | None = None, env=None) -> Runner:
        return Runner(self, name, uid, parent, env)

    def service(self, command: str, **how) -> Process:
        unit = os.path.basename(command.split()[0])
        return self.init.start(command, session=True, cgroup=f"system.slice/{unit}.service", **how)

    def login(self, uid: int = ALICE) -> Process:
        """Somebody's shell, on a terminal."""
        scope = f"user.slice/user-{uid}.slice/session-{next(self.numbers)}.scope"
        return self.init.start("bash --login", uid=uid, cgroup=scope, terminal=True, env={"TERM": "xterm"})

    def container(self, command: str = "sleep infinity", **how) -> Container:
        return Container(self, command, **how)
