"""NVIDIA machines other than an HGX H100, as their drivers describe them. Each function gives the node's GPUs."""

from __future__ import annotations

import struct

from .nvidia import MEMORY_CALLS, NOT_SUPPORTED

OPERATING_SYSTEM = 17


def healthy(node, count, name, **answers):
    gpus = node.nvidia(count, name=name)
    for gpu in gpus:
        gpu.be_healthy()
        for call, value in answers.items():
            gpu.answer(f"DeviceGet{call}", value)
    return gpus


def set_links(gpu, up):
    for link in range(18):
        gpu.answer(f"DeviceGetNvLinkState.{link}", int(link < up))


def hgx_h100(node):
    return healthy(node, 4, "NVIDIA H100 80GB HBM3")


def hgx_a100(node):
    """It has switches, but no fabric state. Its fabric manager is not started."""
    for switch in range(6):
        node.files.write(f"/proc/driver/nvidia-nvswitch/devices/0000:c{switch}:00.0/information", "")
    return healthy(node, 4, "NVIDIA A100-SXM4-80GB", GpuFabricInfo=bytes(25))


def cloud_t4(node):
    gpus = healthy(node, 4, "Tesla T4", CurrPcieLinkWidth=8, PersistenceMode=0, GpuFabricInfo=bytes(25))
    for gpu in gpus:
        gpu.fail(NOT_SUPPORTED, "DeviceGetNvLinkState.0")
    return gpus


def h100_nvl(node):
    """Two cards share a bridge, which uses 12 of their 18 links. The third has none."""
    gpus = healthy(node, 3, "NVIDIA H100 NVL", GpuFabricInfo=bytes(25))
    for gpu, up in zip(gpus, (12, 12, 0)):
        set_links(gpu, up)
    return gpus


def capped_and_locked(node):
    """The operator has set every card alike."""
    return healthy(
        node, 2, "NVIDIA H200", PowerManagementLimit=500_000, CurrentClocksThrottleReasons=struct.pack("Q", 2)
    )


def gh200(node):
    (gpu,) = healthy(node, 1, "NVIDIA GH200 480GB")
    node.files.write(f"/proc/driver/nvidia/gpus/{gpu.address}/numa_status", "Node: 1\nStatus: online\n")
    gpu.leak(6_000)  # the page cache
    return [gpu]


def gb10(node):
    (gpu,) = healthy(node, 1, "NVIDIA GB10")
    gpu.fail(NOT_SUPPORTED, *MEMORY_CALLS)
    return [gpu]


def behind_one_file(node, name, path):
    (gpu,) = node.nvidia(1, name=name)
    node.files.device(path)
    gpu.device_files = gpu.monitor_files = [path]
    return gpu


def wsl2(node):
    gpu = behind_one_file(node, "NVIDIA GeForce RTX 4090", "/dev/dxg")
    gpu.leak(2_800)  # Windows's
    return [gpu]


def jetson(node):
    gpu = behind_one_file(node, "Orin (nvgpu)", "/dev/nvmap")
    lists = [f"DeviceGet{kind}RunningProcesses_v{n}" for kind in ("Compute", "Graphics", "MPSCompute") for n in (2, 3)]
    gpu.fail(NOT_SUPPORTED, *MEMORY_CALLS, *lists)
    return [gpu]


def gvisor(node):
    gpus = healthy(node, 1, "NVIDIA L4")
    gpus[0].fail(
        OPERATING_SYSTEM, "DeviceGetRemappedRows", "DeviceGetRetiredPagesPendingStatus", "DeviceGetGpuFabricInfo"
    )
    return gpus
