"""What is known of one device's burn."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from ci_gpu.model.findings import Fault
from ci_gpu.model.gpu import Gpu


class Phase(NamedTuple):
    operations: float = 0
    seconds: float = 0
    products: int = 0

    @property
    def tflops(self) -> float:
        return self.operations / self.seconds / 1e12 if self.seconds else 0


class BurnResult:
    def __init__(self, gpu: Gpu | None) -> None:
        """Without a GPU, it is the self-test on the CPU."""
        self.gpu = gpu
        self.samples: list[Gpu] = []  # taken under load, then one afterwards
        self.phases: dict[str, Phase] = {}
        self.memory = 0  # bytes tested
        self.lacks: list[str] = []
        self.doing = "starting PyTorch"
        self.ready = self.done = False
        self.log: deque[str] = deque(maxlen=12)
        self.failures: list[Fault] = []

    @property
    def title(self) -> str:
        return f"GPU {self.gpu.id}" if self.gpu else "CPU"
