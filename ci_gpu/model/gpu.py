"""GPUs as their drivers describe them. Sizes are in bytes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ci_gpu.model.findings import Fault

MIB = 1 << 20
MOST_GPUS = 4096
NVIDIA, AMD = "NVIDIA", "AMD"
WSL_FILE = "/dev/dxg"
UVM_FILE = "/dev/nvidia-uvm"
KFD_FILE = "/dev/kfd"
# Device files that lead to a vendor's driver rather than to one GPU.
CONTROL_FILES = {NVIDIA: ("/dev/nvidiactl", UVM_FILE, WSL_FILE), AMD: (KFD_FILE,)}
HARDWARE_SLOWDOWNS = {0x8: "hardware slowdown", 0x40: "thermal slowdown", 0x80: "power brake"}  # NVML's clock events
CHECK_NAMES = (
    *("recovery-action", "row-remapping", "retired-pages", "ecc", "fabric", "slowdown", "temperature", "xid"),
    *("pcie-link", "nvlink", "persistence", "ras", "bad-pages", "kernel-log", "bus"),
)


class Unread(NamedTuple):
    """In place of a health reading. Without a fault, the check is skipped."""

    why: str
    fault: Fault | None = None


class DriverProcess(NamedTuple):
    """A line of a driver's books. Its number may be a host PID, a thread id or long dead."""

    number: int
    size: int | None


class Gpu(NamedTuple):
    vendor: str
    number: int
    address: str = ""
    model: str = ""
    uuid: str = ""
    file: str = ""  # empty when not known
    driver: str = ""
    instance: int | None = None  # under MIG
    parent_uuid: str = ""
    present: bool = True  # the job has its device file
    on_bus_only: bool = False  # and then `present` says whether the job should have had it
    denied_file: str = ""  # a device file that it needs and the job may not open
    total: int | None = None
    used: int | None = None  # None only with a fault
    driver_processes: tuple[DriverProcess, ...] = ()
    fault: Fault | None = None
    readings: Mapping[str, Any] = {}  # by health check

    @property
    def id(self) -> str:
        return str(self.number) if self.instance is None else f"{self.number}:{self.instance}"


class Inventory(NamedTuple):
    gpus: tuple[Gpu, ...] = ()
    fault: Fault | None = None  # of a whole driver
    watchers: frozenset[int] = frozenset()  # known to the driver, with no memory and no queue

    @property
    def numbers(self) -> set[int]:
        return {driver_process.number for gpu in self.gpus for driver_process in gpu.driver_processes}

    def spoiled_by(self, fault: Fault) -> Inventory:
        """The same GPUs, of which nothing is known any more."""
        return Inventory(tuple(gpu._replace(fault=fault, used=None, driver_processes=()) for gpu in self.gpus), fault)
