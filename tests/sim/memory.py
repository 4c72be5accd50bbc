"""GPU memory accounts, which follow the processes that hold them. Vendors only publish them."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, field

MIB = 1 << 20


@dataclass(eq=False)
class Allocation:
    gpu: object
    size: int
    holders: list  # its maker and that one's forks
    ids: list[int]  # what the driver lists it under, outermost PID namespace first; empty for nobody
    namespace: int = 0  # the innermost one
    linger: float = 0  # seconds for which it stays in use, unlisted, after its last holder
    kind: str = "Compute"  # NVML's list: or Graphics, or MPSCompute
    free_at: float = field(default=float("inf"))


class Memory:
    def __init__(self) -> None:
        self.allocations: list[Allocation] = []
        self.lock = threading.RLock()

    def on(self, gpu) -> list[Allocation]:
        return [each for each in self.allocations if each.gpu is gpu]

    def allocate(self, gpu, mib: int, holder=None, *, ids=None, **how) -> Allocation:
        """Without a holder it stays until `free`. `ids` overrides the listed PIDs: a thread's, or `[]` to hide."""
        if holder:
            how["namespace"] = holder.namespace
            ids = holder.pids if ids is None else ids
        allocation = Allocation(gpu, mib * MIB, [holder] if holder else [], ids or [], **how)
        with self.lock:
            self.allocations.append(allocation)
            gpu.publish()
        return allocation

    def free(self, allocation: Allocation) -> None:
        with self.lock:
            self.allocations.remove(allocation)
            allocation.gpu.publish()

    def share(self, parent, child) -> None:
        with self.lock:
            for allocation in self.allocations:
                if parent in allocation.holders:
                    allocation.holders.append(child)

    def drop(self, process) -> None:
        with self.lock:
            for allocation in self.allocations:
                if process in allocation.holders and len(allocation.holders) > 1:
                    allocation.holders.remove(process)

    def settle(self) -> None:
        """Take back what dead processes held."""
        with self.lock:
            for allocation in list(self.allocations):
                if allocation.holders and not any(holder.alive for holder in allocation.holders):
                    allocation.holders, allocation.ids = [], []
                    allocation.free_at = time.monotonic() + allocation.linger
                    if allocation.linger:
                        allocation.gpu.publish()
                if allocation.free_at <= time.monotonic():
                    self.free(allocation)


class Gpu:
    """What the vendors' GPUs have in common."""

    device_files: list[str]
    monitor_files: list[str]

    def __init__(self, node) -> None:
        self.node, self.files = node, node.files

    def leak(self, mib: int = 30_000, *, pid: int | None = None) -> Allocation:
        """Memory with no process behind it, listed under `pid` or under nobody."""
        return self.node.memory.allocate(self, mib, ids=[pid] if pid else [])

    @property
    def allocations(self) -> list[Allocation]:
        return self.node.memory.on(self)

    @property
    def used(self) -> int:
        return sum(allocation.size for allocation in self.allocations)
