"""AMD GPUs, read from sysfs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ci_gpu.model.gpu import AMD, Gpu, Inventory
from ci_gpu.vendors.nvidia import CUDA
from ci_gpu.vendors.protocol import Masks, Vendor

if TYPE_CHECKING:
    from ci_gpu.model.incident import Incident, LogLine
    from ci_gpu.model.process import Process
    from ci_gpu.vendors.checks import Check
    from ci_gpu.vendors.runtime import Runtime

ROCR, HIP = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
KFD_FILE = "/dev/kfd"


class Amd(Vendor):
    """The amdgpu driver shows all that we need in sysfs, so ROCm need not be installed."""

    name, pci_id = AMD, "0x1002"
    control_files = compute_files = (KFD_FILE,)
    mask_variable, mask_variables = ROCR, (ROCR, HIP, CUDA, "GPU_DEVICE_ORDINAL")
    always_gives_host_pids = True

    def read(self, on_bus: list[str], sketch: Inventory | None, skip: Collection[str]) -> Inventory:
        from ci_gpu.vendors.amd.inventory import read

        return read(on_bus, skip=skip)

    def outline(self, on_bus: list[str]) -> Inventory:
        from ci_gpu.vendors.amd.inventory import read

        return read(on_bus, with_health=False)

    def is_bystander(self, inventory: Inventory) -> bool:
        return bool(inventory.fault) or all(gpu.is_display_chip for gpu in inventory.gpus)

    @property
    def checks(self) -> Sequence[Check[Any]]:
        from ci_gpu.vendors.amd.checks import CHECKS

        return CHECKS

    def counters(self, gpu: Gpu) -> Mapping[str, int]:
        from ci_gpu.vendors.amd.checks import RasErrors

        errors = gpu.reading(RasErrors)
        return {name: sum(each.values()) for name, each in zip(("uncorrected", "deferred", "corrected"), errors or ())}

    def logged(self, gpu: Gpu, lines: Sequence[LogLine]) -> Iterable[Incident]:
        from ci_gpu.vendors.amd.incidents import logged

        return logged(gpu, lines)

    def utilisation(self, gpu: Gpu) -> int | None:
        from ci_gpu.vendors.amd.inventory import utilisation

        return utilisation(gpu)

    def runtime(self) -> Runtime:
        from ci_gpu.vendors.amd.probe import Hip

        return Hip()

    def name_in_runtime(self, gpu: Gpu) -> str:
        return gpu.address.partition(".")[0]

    @property
    def masks(self) -> Masks:
        from ci_gpu.vendors.amd import masks

        return masks

    def maps_memory(self, process: Process) -> bool:
        return any("renderD" in file for file in process.mapped)
