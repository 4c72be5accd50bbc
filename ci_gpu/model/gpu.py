"""GPUs as their drivers describe them. Sizes are in bytes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from ci_gpu.model.findings import Fault, Reason
from ci_gpu.util.tuples import NamedTuple

Reading = TypeVar("Reading")

MIB = 1 << 20
IDLE_BYTES = 320 * MIB  # the most that an empty GPU uses: 284 MiB on an MI300X
MOST_GPUS = 4096
DISPLAY_CHIP_BYTES = 4 << 30
NVIDIA, AMD = "NVIDIA", "AMD"
HOST = "host"  # in place of a GPU's id, at one end of a copy


class Unread(NamedTuple):
    """This stands in for a reading that could not be taken. Without a fault, the check is skipped."""

    why: str
    fault: Fault | None = None


class DriverProcess(NamedTuple):
    """This is an entry in the driver's process list. Its driver PID may be a host PID, a thread id or long dead."""

    pid: int
    size: int | None
    only_draws: bool = False  # it has a graphics context, and no compute context


class Gpu(NamedTuple):
    """A GPU is a whole card, a MIG instance or a partition, as one GPU poll found it."""

    vendor: str
    number: int  # its index on the host
    address: str = ""
    model: str = ""
    uuid: str = ""
    file: str = ""  # empty when not known
    driver: str = ""
    instance: int | None = None  # under MIG
    parent_uuid: str = ""
    mig_ids: tuple[int, int] | None = None  # of its GPU instance and its compute instance
    present: bool = True  # the job has its device file
    on_bus_only: bool = False  # and then `present` says whether the job should have had it
    denied_file: str = ""  # a device file that it needs and the job may not open
    total: int | None = None
    borrowed: int = 0  # the part of `total` that an APU takes from the host's memory
    used: int | None = None  # None only with a fault
    is_summed: bool = False  # its memory is also the host's, so only its driver processes' can be judged
    system_share: int = 0  # how much of `used` may be the operating system's, as on a GH200 or under WSL2
    driver_processes: tuple[DriverProcess, ...] = ()
    fault: Fault | None = None
    readings: Mapping[str, object] = {}  # by check name; each has its check's own type, or is `Unread`

    @property
    def id(self) -> str:
        return str(self.number) if self.instance is None else f"{self.number}:{self.instance}"

    @property
    def is_display_chip(self) -> bool:
        """Says whether it has so little memory of its own that, beside a larger card, it is not there for jobs."""
        return self.instance is None and self.total is not None and self.total - self.borrowed < DISPLAY_CHIP_BYTES

    def reading(self, kind: type[Reading]) -> Reading | None:
        """Gives the reading of this type, or None if it was skipped or could not be taken."""
        return next((each for each in self.readings.values() if isinstance(each, kind)), None)


class Copy(NamedTuple):
    """One measured copy, between two GPUs or between a GPU and the host."""

    source: str
    target: str
    gb_per_s: float
    route: str  # Only copies by like routes are compared.
    is_right: bool


class Inventory(NamedTuple):
    """An inventory holds what the drivers said in one GPU poll."""

    gpus: tuple[Gpu, ...] = ()
    fault: Fault | None = None  # of a whole driver
    watchers: frozenset[int] = frozenset()  # driver PIDs with no memory and no queue

    @property
    def driver_pids(self) -> set[int]:
        return {driver_process.pid for gpu in self.gpus for driver_process in gpu.driver_processes}

    @property
    def is_unasked(self) -> bool:
        """Says whether we could not ask the drivers for now, which is no fault of theirs or of a GPU."""
        return self.fault is not None and self.fault.reason is Reason.BUSY

    def spoiled_by(self, fault: Fault) -> Inventory:
        """Gives the same GPUs, of which nothing is known any more."""
        return Inventory(tuple(gpu._replace(fault=fault, used=None, driver_processes=()) for gpu in self.gpus), fault)
