"""The GPUs that are plugged in, whatever their drivers say."""

from __future__ import annotations

import os

from ci_gpu.host.visibility import visibility
from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import Gpu
from ci_gpu.util.files import list_or_empty, read_or_empty
from ci_gpu.vendors import VENDORS, vendor_of

GPU_CLASSES = ("0x03", "0x12")  # display controllers, processing accelerators
COMPUTE_CLASSES = ("0x0302", "0x12")  # those of them that cannot drive a display
NOT_FOR_JOBS = ("vfio-pci", "pci-stub", "radeon")  # given to a virtual machine, or too old to compute

LOST = Fault(
    "it is on the PCI bus, but the driver has lost it or does not show it to this job",
    "Look in the kernel log for the cause, then reboot the host.",
    Reason.HARDWARE,
)


def addresses(root: str = "") -> dict[str, list[str]]:
    """Gives the PCI addresses of the GPUs in bus order, by their vendor's name."""
    names = {vendor.pci_id: vendor.name for vendor in VENDORS}
    found: dict[str, list[str]] = {name: [] for name in names.values()}
    for address in list_or_empty(f"{root}/sys/bus/pci/devices"):
        folder = f"{root}/sys/bus/pci/devices/{address}"
        vendor = names.get(read_or_empty(f"{folder}/vendor"))
        if vendor and read_or_empty(f"{folder}/class").startswith(GPU_CLASSES):
            driver = os.readlink(f"{folder}/driver") if os.path.islink(f"{folder}/driver") else ""
            if os.path.basename(driver) not in NOT_FOR_JOBS:
                found[vendor].append(address)
    return found


def with_access(gpu: Gpu, root: str = "") -> Gpu:
    """Notes whether the job has the GPU's device files and may open them, without opening any."""
    if gpu.file and not os.path.exists(root + gpu.file):
        return gpu._replace(present=False)
    for file in filter(None, (gpu.file, *vendor_of(gpu).control_files)):
        if os.path.exists(root + file) and not os.access(root + file, os.R_OK | os.W_OK):
            return gpu._replace(denied_file=file)
    return gpu


def lost(gpu: Gpu, expected: bool) -> Gpu:
    """Marks a GPU that only the bus knows. It fails the gate only if the job was `expected` to have it."""
    return gpu._replace(on_bus_only=True, present=expected, denied_file="", fault=LOST)


def missing(vendor: str, on_bus: list[str], known: list[Gpu], first: int) -> list[Gpu]:
    """Gives stand-ins for the GPUs that the bus has and the driver does not, numbered from `first`."""
    absent = [address for address in on_bus if address not in {gpu.address for gpu in known}]
    unplaced = sum(not gpu.address for gpu in known)  # each of these is one of the absent ones
    if not absent[unplaced:]:
        return []
    # NVIDIA's container toolkit mounts a list with only the container's GPUs.
    sees_all = (
        all(gpu.present for gpu in known) and not os.path.ismount("/proc/driver/nvidia") and not visibility().contained
    )
    # Another model may be a display card that the driver refuses, unless the known ones are the display chips.
    models = {_model(gpu.address) for gpu in known}
    any_model = all(gpu.is_display_chip for gpu in known)
    return [
        lost(
            Gpu(vendor, number, address),
            sees_all and (any_model or _model(address) in models or only_computes(address)),
        )
        for number, address in enumerate(absent[unplaced:], first)
    ]


def only_computes(address: str) -> bool:
    """Says whether the card at this address can be there for nothing but jobs."""
    return read_or_empty(f"/sys/bus/pci/devices/{address}/class").startswith(COMPUTE_CLASSES)


def _model(address: str) -> str:
    return read_or_empty(f"/sys/bus/pci/devices/{address}/device")
