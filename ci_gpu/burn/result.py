"""What is known of one device's burn."""

from __future__ import annotations

from collections import deque

from ci_gpu.model.findings import Fault
from ci_gpu.model.gpu import Gpu
from ci_gpu.util.tuples import NamedTuple


class Phase(NamedTuple):
    """A phase is the work that was done in one precision."""

    operations: float = 0
    seconds: float = 0
    products: int = 0

    @property
    def tflops(self) -> float:
        return self.operations / self.seconds / 1e12 if self.seconds else 0


class BurnResult:
    """A burn result fills up as its worker reports. Without a GPU, it is that of the self-test on the CPU."""

    def __init__(self, gpu: Gpu | None) -> None:
        self.gpu = gpu
        self.samples: list[Gpu] = []  # GPU polls under load, then one afterwards
        self.phases: dict[str, Phase] = {}
        self.memory = 0  # bytes tested
        self.lacks: list[str] = []  # precisions
        self.doing = "starting PyTorch"
        self.ready = self.done = False
        self.has_torch = True  # until the worker says otherwise
        self.log: deque[str] = deque(maxlen=12)
        self.failures: list[Fault] = []

    @property
    def title(self) -> str:
        return f"GPU {self.gpu.id}" if self.gpu else "CPU"
