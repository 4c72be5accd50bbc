"""Stand-ins for CUDA's and HIP's libraries. A node has neither until a test installs one.

    gpus = node.nvidia(2)                                   # and any MIG instances, first
    cuda = Cuda(node)                                       # skip the test if why_no_cuda() gives a reason
    cuda.fail("cuLaunchKernel", 214, gpus[1], once=True)
    runner.job().tool("run --probe full")
    assert cuda.contexts == set(gpus)

Each GPU has 16 MiB. The kernel's PTX really runs. A context takes 600 MiB, and shows in the driver's list.
"""

from __future__ import annotations

import fcntl
import functools
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from ci_gpu.vendors.nvidia.kernel import PTX

from .build import CUDA_LIBRARY, HIP_LIBRARY, built
from .cuda_ptx import translate

FOLDER = "/sim/runtime"
HANG, CRASH = -1, -2  # in place of an error code
CONTEXT_MIB = 600  # above the default limit
CUDA_HEADERS, HIP_HEADERS = "pip/nvidia/cu13/include", "hip/usr/include"


def toolkits() -> Path | None:
    """The folder that .ci/toolkits has made. Another toolkit may come before it in PATH."""
    folders = (folder for entry in os.get_exec_path() for folder in Path(entry, "ptxas").resolve().parents)
    return next((folder for folder in folders if (folder / CUDA_HEADERS).is_dir() and (folder / "hip").is_dir()), None)


def why_no_cuda() -> str | None:
    return None if toolkits() else "needs CUDA's and HIP's headers: run `.ci/toolkits DIR`, and add DIR/bin to PATH"


@functools.cache
def _compiled(source: str, headers: str, ptx: str = PTX) -> bytes:
    folder = Path(tempfile.mkdtemp(dir=built()))
    (folder / "kernel.h").write_text(translate(ptx, PTX))
    command = ["cc", "-O1", "-shared", "-fPIC", "-I.", "-isystem", toolkits() / headers, "-o", "library"]
    subprocess.run([*command, Path(__file__).with_name(source)], cwd=folder, check=True)
    return (folder / "library").read_bytes()


class Call(NamedTuple):
    pid: int
    gpu: object  # or None
    name: str  # a function's, or `open` or `context`


class _Context:
    """To the driver's accounts it is a process, which lives for as long as its file is locked."""

    def __init__(self, node, file: Path) -> None:
        self.file, self.pids, self.namespace = file, [int(file.stem)], node.init.namespace

    @property
    def alive(self) -> bool:
        with self.file.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False


class StandIn:
    """What the two have in common. A fault without a GPU is every GPU's."""

    def __init__(self, node, path: str, code: bytes) -> None:
        self.node, self.files, self.path = node, node.files, path
        self.linger = 0  # seconds for which a context's memory outlasts it
        cards = node.driver.gpus
        self.gpus = [each for card in cards for each in getattr(card, "instances", ()) or [card]]
        parents = [getattr(gpu, "parent", gpu) for gpu in self.gpus]
        rows = [
            f"{key} {card.index} {gpu.uuid} {card.address} {card.file}\n"
            for key, (gpu, card) in enumerate(zip(self.gpus, parents))
        ]
        for name in ("faults", "contexts", "environ"):
            self.files.folder(f"{FOLDER}/{name}", 0o777)
        self.files.write(f"{FOLDER}/gpus", "".join(rows))
        self.files.write(f"{FOLDER}/log", "", 0o666)
        self.files.write(path, code, 0o755)
        self.plant("copy-ms", value=10)
        node.reflexes.append(self._list_contexts)

    def _list_contexts(self) -> None:
        for file in self.files(f"{FOLDER}/contexts").iterdir():
            if file.stat().st_size == 1:
                gpu = self.gpus[int(file.suffix[1:])]
                self.node.memory.allocate(gpu, CONTEXT_MIB, _Context(self.node, file), linger=self.linger)
                file.write_text("listed")

    def plant(self, name: str, gpu=None, value: int = 1, *, once: bool = False) -> None:
        """The names: hidden, prohibited, exclusive, idle-kernel, corrupt-host, corrupt-pinned, corrupt-peer,
        copy-ms (how long a measured copy takes), and island (only GPUs with the same value are peers)."""
        key = self.gpus.index(gpu) if gpu else -1
        self.files.write(f"{FOLDER}/faults/{name}.{key}{'.once' * once}", value)

    def fail(self, function: str, code: int, gpu=None, *, once: bool = False) -> None:
        """Have a function give an error, HANG or CRASH. A code of 0 mends it, and ends a hang."""
        self.plant(function, gpu, code, once=once)

    def stick_bit(self, gpu, offset: int) -> None:
        """One bit of the word at this offset is always 1."""
        self.plant("stuck-at", gpu, offset)
        self.plant("stuck-bit", gpu, 1 << 13)

    def alias(self, gpu) -> None:
        """The upper half of its memory is the lower half again."""
        self.plant("ignored-bit", gpu, 8 << 20)

    def forget(self, function: str) -> None:
        """Take a symbol out of the library, as an older one lacks it."""
        code = self.files(self.path).read_bytes()
        assert f"{function}\0".encode() in code
        self.files.write(self.path, code.replace(f"{function}\0".encode(), f"X{function[1:]}\0".encode()), 0o755)

    @property
    def calls(self) -> list[Call]:
        """Asking fails the test if the library was misused."""
        lines = self.files(f"{FOLDER}/log").read_text().splitlines()
        assert [line for line in lines if "MISUSE" in line] == []
        rows = (line.split() for line in lines)
        return [Call(int(pid), [*self.gpus, None][int(key)], name) for pid, key, name in rows]

    def callers(self, name: str, gpu=None) -> list[int]:
        """The PIDs that have called this function, in order."""
        calls = (call for call in self.calls if call.name == name and gpu in (None, call.gpu))
        return list(dict.fromkeys(call.pid for call in calls))

    @property
    def touched(self) -> set:
        return {call.gpu for call in self.calls} - {None}

    @property
    def contexts(self) -> set:
        """The GPUs that have ever had one."""
        return {call.gpu for call in self.calls if call.name == "context"}

    @property
    def survivors(self) -> set[int]:
        """The callers that still exist."""
        return {call.pid for call in self.calls if (self.node.proc / str(call.pid)).exists()}

    @property
    def environments(self) -> list[dict[str, str]]:
        """Of each process, as it started the runtime."""
        texts = (file.read_text() for file in self.files(f"{FOLDER}/environ").iterdir())
        return [dict(each.split("=", 1) for each in text.split("\0") if each) for text in texts]


class Cuda(StandIn):
    def __init__(self, node, *, path: str = CUDA_LIBRARY, ptx: str = PTX) -> None:
        """It runs `ptx` in place of the shipped kernel. The loader finds another `path` only by LD_LIBRARY_PATH."""
        super().__init__(node, path, _compiled("cuda.c", CUDA_HEADERS, ptx))


class Hip(StandIn):
    def __init__(self, node, *, path: str = HIP_LIBRARY) -> None:
        super().__init__(node, path, _compiled("hip.c", HIP_HEADERS))
