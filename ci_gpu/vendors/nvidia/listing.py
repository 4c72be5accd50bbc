"""What NVIDIA's kernel module says of its GPUs without NVML: enough to know them when NVML is dead."""

from __future__ import annotations

import re

from ci_gpu.model.gpu import NVIDIA, Gpu
from ci_gpu.util.files import list_or_empty, read_or_empty
from ci_gpu.vendors import bus

FOLDER = "/proc/driver/nvidia/gpus"


def read() -> list[Gpu]:
    """Lists the GPUs in bus order, which is NVML's."""
    gpus = []
    for number, address in enumerate(list_or_empty(FOLDER)):
        facts = dict(re.findall(r"(?m)^([\w ]+):[ \t]*(.*)$", read_or_empty(f"{FOLDER}/{address}/information")))
        uuid, minor = facts.get("GPU UUID", ""), facts.get("Device Minor")
        gpu = Gpu(
            NVIDIA,
            number,
            address,
            model=facts.get("Model", ""),
            uuid="" if "?" in uuid else uuid,  # question marks until the GPU has been started once
            file=f"/dev/nvidia{minor}" if minor else "",
        )
        gpus.append(bus.with_access(gpu))
    return gpus


def is_numa_node(gpu: Gpu) -> bool:
    """Says whether the kernel uses the GPU's memory as its own, as on a GH200 or GB200."""
    return bool(re.search(r"(?m)^Status:\s*online\s*$", read_or_empty(f"{FOLDER}/{gpu.address}/numa_status")))
