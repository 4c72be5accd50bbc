"""Simulates a node whose process table holds only our children, so that the pipeline can reach nothing else.

Whether each process lives, and what it does with a signal, is real. Its name, its family and its GPU are made up.
"""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable, Collection
from typing import Any, cast

from ci_gpu.claims import ledger
from ci_gpu.host import proc
from ci_gpu.host.clock import now
from ci_gpu.model.claim import Claim, Tenant
from ci_gpu.model.findings import Finding
from ci_gpu.model.gpu import MIB, NVIDIA, DriverProcess, Gpu, Inventory
from ci_gpu.model.incident import LogLine
from ci_gpu.model.process import TICKS, Process, Registration, Visibility
from ci_gpu.model.process_table import ProcessTable
from ci_gpu.ownership.ci.github import LISTENER, WORKER
from ci_gpu.pipeline.node import Probing, T, Waiting
from ci_gpu.probe.attempt import START, Order, Outcome
from ci_gpu.util.tuples import NamedTuple
from ci_gpu.vendors import kernel_log
from ci_gpu.vendors.checks import PASS, CheckResult
from ci_gpu.vendors.nvidia import UVM_FILE, Nvidia

RELEASE_LAG = 0.4  # seconds that the simulated driver takes to free a dead process's memory
# It exits when our end of its stdin closes, so none outlives the demo.
ACTOR = """
import os, signal, sys, time
def save(*_):
    time.sleep(0.5)
    os._exit(0)
signal.signal(signal.SIGTERM, {"exit": signal.SIG_DFL, "ignore": signal.SIG_IGN, "save": save}[sys.argv[1]])
print(flush=True)
sys.stdin.read()
"""


class Part(NamedTuple):
    """This describes what one process of the demo pretends to be."""

    command: str
    parent: int | None = None  # its place in the cast
    runner: str = ""
    run: int = 0
    gpu: int | None = None
    mib: int = 0
    on_term: str = "exit"


CAST = (  # in the order in which they start
    Part(f"{LISTENER} run", runner="gpu-1"),
    Part(f"{LISTENER} run", runner="gpu-2"),
    Part("torchrun --nproc-per-node 1 train.py", None, "gpu-1", 7001234),
    Part("python3 train.py --hf-token hf_keptOutOfEveryReport", 2, "gpu-1", 7001234, 0, 40038, "save"),
    Part("VLLM::EngineCore", None, "gpu-1", 0, 1, 72704, "ignore"),
    Part(f"{WORKER} spawnclient", 1, "gpu-2"),
    Part("python3 -m pytest tests/gpu", 5, "gpu-2", 7001290, 3, 31412),
    Part(f"{WORKER} spawnclient", 0, "gpu-1"),
)
NEIGHBOURS_WORKER = 5
US = Part("gpu-hygiene run", 7, "gpu-1", 7001301)


class _SimulatedAttempt:
    """An attempt of the probe on the simulated GPUs, which always work."""

    def __init__(self, order: Order, names: list[str]) -> None:
        self.order, self._names = order, tuple(names)

    def outcome(self, waiting: Waiting) -> Outcome:
        proved = "starts" if self.order.task == START else "wrote a pattern, and found the error that was planted in it"
        return Outcome(CheckResult(PASS, f"the simulated CUDA {proved}"), shown=self._names)

    def close(self) -> None:
        """Does nothing, because it has no process."""


class DemoNode:
    """This node starts a real process for each part in `CAST`, and simulates four GPUs."""

    is_real = False

    def __init__(self) -> None:
        self.problems: list[Finding] = []
        self._children: list[subprocess.Popen[bytes]] = []
        self._died: dict[int, float] = {}
        self._kernel_log: list[LogLine] = []
        for part in CAST:
            command = [sys.executable, "-ISc", ACTOR, part.on_term]
            child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
            self._children.append(child)
            assert child.stdout
            child.stdout.readline()
            time.sleep(0.02)  # start times are counted in hundredths of a second
        if worker := proc.basics(self._children[NEIGHBOURS_WORKER].pid):
            neighbour, gpus = Tenant("run 7001290 on runner gpu-2", *worker.key), self.sample(None).gpus[2:]
            ledger.write(Claim(neighbour, len(gpus), now() / TICKS, tuple(gpu.uuid for gpu in gpus)))

    def fault_in_the_job(self) -> None:
        line = f"NVRM: Xid (PCI:{self._gpu(1).address[:-2]}): 31, pid=4242, name=pytest, MMU Fault"
        self._kernel_log.append(LogLine(time.monotonic(), line))

    def observe(self, wanted: Collection[int], waiting: Waiting) -> tuple[Inventory, ProcessTable]:
        alive = [(part, child.pid) for part, child in zip(CAST, self._children) if child.poll() is None]
        processes = [each for part, pid in (*alive, (US, os.getpid())) if (each := self._dress(part, pid))]
        return self.sample(waiting), ProcessTable(processes, os.getpid(), now(), Visibility())

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        answer: Any = (self._kernel_log, True) if function is kernel_log.lines_since else function(*arguments)
        return cast(T, answer)

    def sample(self, waiting: Waiting | None) -> Inventory:
        return Inventory(tuple(self._gpu(number) for number in range(4)))

    def become_thorough(self) -> bool:
        return False

    def probe(self, order: Order) -> Probing:
        return _SimulatedAttempt(order, [Nvidia().name_in_runtime(gpu) for gpu in self.sample(None).gpus])

    def release(self) -> None:
        """Does nothing, because the simulated driver holds nothing open."""

    def running(self) -> list[str]:
        """Names the jobs' processes that are still alive."""
        found = [part for part, child in zip(CAST, self._children) if child.poll() is None]
        return [f"{part.command} (run {part.run})" for part in found if part.run or part.gpu is not None]

    def close(self) -> None:
        for child in self._children:
            child.communicate()

    def _dress(self, part: Part, pid: int) -> Process | None:
        """Gives the real process `pid` with the made-up facts of its part, or None if it is gone."""
        if not (real := proc.basics(pid)):
            return None
        words, root = part.command.split(), f"/home/ci/{part.runner}"
        files = frozenset(() if part.gpu is None else (UVM_FILE, f"/dev/nvidia{part.gpu}"))
        variables = {
            "RUNNER_TRACKING_ID": f"github_{part.run:08}-0000-0000-0000-000000000000",
            "RUNNER_NAME": part.runner,
            "GITHUB_SERVER_URL": "https://github.com",
            "GITHUB_REPOSITORY": "acme/models",
            "GITHUB_RUN_ID": str(part.run),
        }
        return real._replace(
            started=now() if part is US else real.started,
            ppid=1 if part.parent is None else self._children[part.parent].pid,
            name=words[0],
            argv=tuple(words),
            devices=files,
            mapped=files,
            terminal=0,
            uid=os.getuid(),
            user="ci",
            cgroup=f"/system.slice/actions.runner.acme.{part.runner}.service",
            env=variables if part.run else {},
            registration=Registration(root, part.runner, (f"{root}/_work",)),
        )

    def _gpu(self, number: int) -> Gpu:
        """Simulates one GPU, which frees a process's memory a little after that process has died."""
        driver_processes, used = [], MIB
        for part, child in zip(CAST, self._children):
            if part.gpu != number:
                continue
            if child.poll() is None:
                driver_processes.append(DriverProcess(child.pid, part.mib * MIB))
            elif time.monotonic() > self._died.setdefault(child.pid, time.monotonic()) + RELEASE_LAG:
                continue
            used += part.mib * MIB
        return Gpu(
            *(NVIDIA, number, f"0000:{0x18 + 0x10 * number:02x}:00.0", "Simulated 80GB", f"GPU-de{number:06}"),
            *(f"/dev/nvidia{number}", "simulated"),
            total=81920 * MIB,
            used=used,
            driver_processes=tuple(driver_processes),
        )
