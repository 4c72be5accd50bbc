"""What the rest of the tool asks of a GPU vendor."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from ci_gpu.model.gpu import Gpu, Inventory
from ci_gpu.util.tuples import NamedTuple

if TYPE_CHECKING:
    from ci_gpu.model.incident import Incident, LogLine
    from ci_gpu.model.process import Process
    from ci_gpu.vendors.checks import Check
    from ci_gpu.vendors.masks import GpuSelection, Mask
    from ci_gpu.vendors.runtime import Runtime


class Masks(Protocol):
    """A vendor's `masks` module reads and writes the variables that confine a job to some of its GPUs."""

    def select(self, gpus: Sequence[Gpu], environ: Mapping[str, str]) -> GpuSelection:
        """Gives those of the vendor's GPUs that its runtime would show the job. The last mask names all of `gpus`."""

    def listed(self, environ: Mapping[str, str]) -> list[str] | None:
        """Gives a mask's item for each GPU that a program would see, without asking the driver. None means no mask."""

    def companions(self, variable: str, items: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
        """Gives the other variables that must change when `variable` is set to `items`."""

    def pin(self, gpus: Sequence[Gpu], inventory: Inventory, every: Mask) -> dict[str, str]:
        """Gives the variables that confine a process with no other mask to `gpus`. `every` is `select`'s last mask."""


class ResetPlan(NamedTuple):
    """How one GPU is reset. The GPUs' names, with commas between them, follow the arguments."""

    program: str
    arguments: tuple[str, ...]
    gpus: tuple[Gpu, ...]  # to be named in the command
    affected: tuple[Gpu, ...]  # that the reset may reach


class Vendor(ABC):
    """A vendor states its facts here, and imports the rest of its folder only when that is asked for.

    Every run imports every vendor's class, but pays only for the vendor whose GPUs it has.
    """

    name: str  # as in `Gpu.vendor` and in reports
    pci_id: str  # as in a PCI device's `vendor` file

    # The inventory. These methods run only in the driver's worker process, so they may hang or crash.

    control_files: tuple[str, ...]  # device files that lead to the driver rather than to one GPU
    is_slow = False  # A slow driver is asked last, so that the other vendors' GPUs are known if it hangs.

    def has_control_file(self, root: str = "") -> bool:
        return any(os.path.exists(root + file) for file in self.control_files)

    def sketch(self, on_bus: list[str]) -> Inventory | None:
        """Gives what is known without asking the driver. A report names these GPUs if `read` then hangs."""
        return None

    def outline(self, on_bus: list[str]) -> Inventory:
        """Tells the GPUs apart without anything that may hang, for a caller that has no worker process to abandon."""
        return self.sketch(on_bus) or Inventory()

    @abstractmethod
    def read(self, on_bus: list[str], sketch: Inventory | None, skip: Collection[str]) -> Inventory:
        """Gives the vendor's GPUs, numbered from 0, with a reading for each check that is not in `skip`.

        It is called on every host, with the PCI addresses of the vendor's GPUs. The answer is pickled.
        """

    @abstractmethod
    def is_bystander(self, inventory: Inventory) -> bool:
        """Says whether these GPUs are of no use to jobs on a host that also has another vendor's."""

    # Health.

    @property
    @abstractmethod
    def checks(self) -> Sequence[Check[Any]]:
        """The health checks come in the order of a report. Importing them must not load the driver's library."""

    @abstractmethod
    def counters(self, gpu: Gpu) -> Mapping[str, int]:
        """Gives the figures whose growth during a job matters, by the names that `gate.aftermath` knows."""

    @abstractmethod
    def logged(self, gpu: Gpu, lines: Sequence[LogLine]) -> Iterable[Incident]:
        """Gives what these lines of the kernel's log say of the GPU."""

    def reset_plan(self, gpu: Gpu, inventory: Inventory) -> ResetPlan | str:
        """Says how this GPU is reset, or why it is not."""
        return f"--reset knows no safe way for {self.name} GPUs; use --on-unhealthy"

    def utilisation(self, gpu: Gpu) -> int | None:
        """Gives how busy the GPU is, in percent, if the driver says. It may hang, so only a worker process asks."""
        return None

    # The probe.

    is_probed_unasked = False  # by `--probe auto`

    @abstractmethod
    def runtime(self) -> Runtime:
        """Loads the vendor's runtime. Only the probe's worker process may call this."""

    @abstractmethod
    def name_in_runtime(self, gpu: Gpu) -> str:
        """Gives the name by which `Runtime.start` shows this GPU."""

    # Masks.

    mask_variable: str  # the one to advise
    mask_variables: tuple[str, ...]  # all that the runtime reads
    masks_by_uuid = False  # whether the masks that we write name GPUs by UUID alone

    @property
    @abstractmethod
    def masks(self) -> Masks:
        """The module that reads and writes the vendor's masks is imported here."""

    # Signs that a process uses a GPU.

    lists_graphics = False  # whether the driver's process list has programs that only draw
    always_gives_host_pids = False  # even to a caller in another PID namespace
    compute_files: tuple[str, ...] = ()  # A process that computes has one open, but so have some monitors.
    opaque_files: tuple[str, ...] = ()  # With one of these open, a process may hold memory and show no other sign.

    def runtime_sees_too_much(self, environ: Mapping[str, str]) -> bool:
        """Whether the job has a mask that the runtime does not read, and that its device files do not enforce."""
        return False

    def has_context(self, process: Process) -> bool:
        """Says whether the process is seen to have a compute context."""
        return False

    def maps_memory(self, process: Process) -> bool:
        """Says whether the process is seen to have a GPU's memory mapped."""
        return self.has_context(process)
