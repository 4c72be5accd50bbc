"""NVIDIA GPUs, read through NVML."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ci_gpu.model.gpu import NVIDIA, Gpu, Inventory
from ci_gpu.vendors.protocol import Masks, ResetPlan, Vendor

if TYPE_CHECKING:
    from ci_gpu.model.incident import Incident, LogLine
    from ci_gpu.model.process import Process
    from ci_gpu.vendors.checks import Check
    from ci_gpu.vendors.runtime import Runtime

CUDA = "CUDA_VISIBLE_DEVICES"
UVM_FILE = "/dev/nvidia-uvm"
WSL_FILE = "/dev/dxg"
JETSON_FILE = "/dev/nvmap"


class Nvidia(Vendor):
    """Importing pynvml is slow, so only the worker process does it, and only on a host with this driver."""

    name, pci_id = NVIDIA, "0x10de"
    control_files = ("/dev/nvidiactl", UVM_FILE, WSL_FILE)
    is_slow = lists_graphics = is_probed_unasked = True
    mask_variable, mask_variables, masks_by_uuid = CUDA, (CUDA,), True
    compute_files, opaque_files = (UVM_FILE, WSL_FILE, JETSON_FILE), (WSL_FILE, JETSON_FILE)

    def sketch(self, on_bus: list[str]) -> Inventory | None:
        """Gives None on a host that shows no sign of NVIDIA."""
        from ci_gpu.vendors.nvidia.listing import read

        listed = read()
        return Inventory(tuple(listed)) if listed or on_bus or self.has_control_file() else None

    def read(self, on_bus: list[str], sketch: Inventory | None, skip: Collection[str]) -> Inventory:
        if sketch is None:
            return Inventory()
        from ci_gpu.vendors.nvidia.binding import import_pynvml

        import_pynvml()
        from ci_gpu.vendors.nvidia.inventory import read

        return read(sketch.gpus, skip)

    def is_bystander(self, inventory: Inventory) -> bool:
        """A card whose driver was never set up is not there for jobs."""
        return bool(inventory.fault) and not self.has_control_file()

    @property
    def checks(self) -> Sequence[Check[Any]]:
        from ci_gpu.vendors.nvidia.checks import CHECKS

        return CHECKS

    def reset_plan(self, gpu: Gpu, inventory: Inventory) -> ResetPlan | str:
        from ci_gpu.vendors.nvidia.reset import plan

        return plan(gpu, inventory)

    def counters(self, gpu: Gpu) -> Mapping[str, int]:
        from ci_gpu.vendors.nvidia.checks import Counters

        return (gpu.reading(Counters) or Counters({})).by_name

    def logged(self, gpu: Gpu, lines: Sequence[LogLine]) -> Iterable[Incident]:
        from ci_gpu.vendors.nvidia.incidents import logged

        return logged(gpu, lines)

    def utilisation(self, gpu: Gpu) -> int | None:
        from ci_gpu.vendors.nvidia.inventory import utilisation

        return utilisation(gpu)

    def runtime(self) -> Runtime:
        from ci_gpu.vendors.nvidia.probe import Cuda

        return Cuda()

    def name_in_runtime(self, gpu: Gpu) -> str:
        return gpu.uuid.partition("-")[2].replace("-", "").lower()

    @property
    def masks(self) -> Masks:
        from ci_gpu.vendors.nvidia import masks

        return masks

    def runtime_sees_too_much(self, environ: Mapping[str, str]) -> bool:
        from ci_gpu.vendors.nvidia.masks import CONTAINER

        given = environ.get(CONTAINER, "").strip().lower().rpartition("=")[2]
        if given in ("", "all", "void"):
            return False
        files = [name for name in os.listdir("/dev") if name.startswith("nvidia") and name[6:].isdigit()]
        return given == "none" or len(set(environ[CONTAINER].strip(", ").split(","))) < len(files)

    def has_context(self, process: Process) -> bool:
        return UVM_FILE in process.mapped
