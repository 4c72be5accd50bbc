"""What a dump is made from."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum

from ci_gpu.model.gpu import Gpu
from ci_gpu.model.process import Process
from ci_gpu.util.tuples import NamedTuple


class Detail(Enum):
    """How much of a process a dump may show."""

    PUBLIC = "public"  # It may be another repository's, so only the frames of well-known libraries are named.
    OWN = "own"
    FULL = "full"  # with --full-details


class Frame(NamedTuple):
    """One call in a Python stack."""

    function: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.function} ({self.file}:{self.line})"


class PythonThread(NamedTuple):
    """A thread as py-spy shows it."""

    id: int | None  # as its own PID namespace has it; py-spy knows it from Python 3.11
    holds_gil: bool
    frames: tuple[Frame, ...]  # innermost first


class Thread(NamedTuple):
    """A thread as the kernel shows it."""

    id: int
    name: str
    state: str
    wait_channel: str
    kernel_stack: tuple[str, ...] = ()


class Rank(NamedTuple):
    """A process's place in a distributed program."""

    number: int
    world: tuple[str, ...]  # the same for ranks that work together; it comes from their variables, so it is never shown


class Missing(Enum):
    """Why a process has no Python stack."""

    NOT_PYTHON = "it is not a Python process"
    NO_PY_SPY = "py-spy is not installed"
    DENIED = "this user may not read its memory"
    FAILED = "py-spy could not read it"
    LATE = "it could not be read in time"
    GONE = "it had exited"


class Record(NamedTuple):
    """One process. The caller gives the first fields, and the dump fills in the rest as far as its time goes."""

    process: Process
    detail: Detail = Detail.OWN
    job: str = ""  # "run 7001234"
    container: str = ""  # its id
    memory: Mapping[str, int | None] = {}  # by GPU id
    rank: Rank | None = None
    threads: tuple[Thread, ...] = ()  # the main one first
    python: tuple[PythonThread, ...] = ()  # the main one first
    missing: Missing | None = Missing.LATE

    @property
    def holds_memory(self) -> bool:
        return any(size != 0 for size in self.memory.values())


class GpuLoad(NamedTuple):
    """A GPU, and how busy it is with the work of all its processes."""

    gpu: Gpu
    percent: int | None = None
