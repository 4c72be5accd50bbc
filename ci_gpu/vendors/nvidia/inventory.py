"""NVIDIA GPUs, from NVML. Any call here may hang for good, so only the driver query's worker process runs it."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import pynvml

from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import IDLE_BYTES, MIB, NVIDIA, DriverProcess, Gpu, Inventory
from ci_gpu.vendors import bus
from ci_gpu.vendors.checks import take_readings
from ci_gpu.vendors.nvidia import JETSON_FILE, WSL_FILE, listing
from ci_gpu.vendors.nvidia.card import Card, begin_poll
from ci_gpu.vendors.nvidia.checks import CHECKS
from ci_gpu.vendors.nvidia.nvml import UNAVAILABLE, UNSUPPORTED, attempt, fault_of

WINDOWS_SHARE = 3072 * MIB  # Windows is seen to hold 0.7 to 2.8 GiB for good
NO_INSTANCES = Fault(
    "MIG is on, and the job sees no instance",
    "Create instances with `nvidia-smi mig -cgi PROFILE -C`, or turn MIG off.",
    Reason.DRIVER,
)
NO_FIGURE = Fault(
    "the driver reports neither its memory nor that of each process on it",
    "Update the driver, or leave this GPU out with --exclude.",
    Reason.DRIVER,
)
NO_GPUS = Fault(
    "the NVIDIA driver shows this job no GPU",
    "In a container or under Slurm, ask for a GPU. Otherwise look in the kernel log, and reboot the host.",
    Reason.DRIVER,
    may_be_set_up=True,
)


@cache
def _start() -> str:
    """Starts NVML once, which can take half a minute, and gives the driver's version."""
    pynvml.nvmlInit()
    return attempt(pynvml.nvmlSystemGetDriverVersion) or ""


def read(listed: Sequence[Gpu], skip: Collection[str]) -> Inventory:
    """Asks NVML about every GPU. `listed` is the kernel module's list, which names the GPUs that NVML cannot."""
    try:
        driver, count = _start(), pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        return Inventory(tuple(listed), fault_of(error))
    if not count:
        return Inventory(fault=NO_GPUS)
    begin_poll()
    # NVML leaves out the GPUs that a container was not given.
    same = next((gpus for gpus in (listed, [g for g in listed if g.present]) if len(gpus) == count), None)
    known = same or [Gpu(NVIDIA, number) for number in range(count)]
    gpus = [part for n, gpu in enumerate(known) for part in _card(gpu._replace(number=n, driver=driver), skip)]
    placed = {gpu.address for gpu in gpus}
    lost = [gpu for gpu in listed if gpu.address not in placed] if "" not in placed else []
    gpus += [bus.lost(gpu._replace(number=n), gpu.present and not gpu.denied_file) for n, gpu in enumerate(lost, count)]
    return Inventory(tuple(gpus))


def utilisation(gpu: Gpu) -> int | None:
    """Gives the share of the last moment in which a kernel ran. NVML has none for a MIG instance."""
    with suppress(pynvml.NVMLError):
        _start()
        for number in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # one lost GPU must not hide the others
                handle = pynvml.nvmlDeviceGetHandleByIndex(number)
                if pynvml.nvmlDeviceGetUUID(handle) == gpu.uuid:
                    return int(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu)
    return None


def _card(gpu: Gpu, skip: Collection[str]) -> list[Gpu]:
    """Describes the GPU, or each of its MIG instances."""
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(gpu.number)
        gpu = _identify(gpu, handle)
        if gpu.present:
            gpu = gpu._replace(readings=take_readings(CHECKS, Card(handle, gpu.address).take, skip))
        instances = _instances(handle)
        if instances is None:
            return [_measure(gpu, handle)]
        parts = [_instance(gpu, *each) for each in instances]
        return [_less_siblings(each, parts) for each in parts] or [gpu._replace(fault=NO_INSTANCES)]
    except pynvml.NVMLError as error:
        return [gpu._replace(fault=fault_of(error))]


def _identify(gpu: Gpu, handle: Any) -> Gpu:
    """Adds the names that NVML has for the GPU, and whether the job may open it."""
    minor = attempt(pynvml.nvmlDeviceGetMinorNumber, handle)
    pci = attempt(pynvml.nvmlDeviceGetPciInfo, handle)
    file = gpu.file if minor is None else f"/dev/nvidia{minor}"
    gpu = gpu._replace(
        model=attempt(pynvml.nvmlDeviceGetName, handle) or gpu.model,
        uuid=attempt(pynvml.nvmlDeviceGetUUID, handle) or gpu.uuid,
        address=f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}{pci.busId[-2:]}" if pci else gpu.address,
        file=next(filter(os.path.exists, (WSL_FILE, JETSON_FILE)), file),
        present=True,
        denied_file="",
    )
    return bus.with_access(gpu)


def _instances(handle: Any) -> list[tuple[int, Any]] | None:
    """Gives each MIG instance's index and handle, or None when the GPU is not split, or they cannot be listed."""
    mode = attempt(pynvml.nvmlDeviceGetMigMode, handle)
    most = attempt(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) if mode and mode[0] else None
    if most is None:
        return None
    not_ours = (*UNAVAILABLE, pynvml.NVML_ERROR_NOT_FOUND)
    handles = [attempt(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, n, unless=not_ours) for n in range(most)]
    return [(n, each) for n, each in enumerate(handles) if each is not None]


def _less_siblings(gpu: Gpu, instances: Sequence[Gpu]) -> Gpu:
    """Compute instances of one GPU instance each report all of its memory, so the siblings' use is taken off."""
    if not gpu.mig_ids or gpu.used is None:
        return gpu
    siblings = [each for each in instances if each.mig_ids and each.mig_ids[0] == gpu.mig_ids[0]]
    theirs = {process for each in siblings for process in each.driver_processes}.difference(gpu.driver_processes)
    return gpu._replace(used=max(gpu.used - sum(process.size or 0 for process in theirs), 0))


def _instance(parent: Gpu, number: int, handle: Any) -> Gpu:
    gpu = parent._replace(instance=number, parent_uuid=parent.uuid, uuid="")
    try:
        gpu = gpu._replace(uuid=pynvml.nvmlDeviceGetUUID(handle))
        ids = attempt(pynvml.nvmlDeviceGetGpuInstanceId, handle), attempt(pynvml.nvmlDeviceGetComputeInstanceId, handle)
        gpu = gpu._replace(mig_ids=None if None in ids else ids)
        return _measure(gpu._replace(model=attempt(pynvml.nvmlDeviceGetName, handle) or parent.model), handle)
    except pynvml.NVMLError as error:
        return gpu._replace(fault=fault_of(error))


def _measure(gpu: Gpu, handle: Any) -> Gpu:
    """Adds the GPU's memory figures and its driver processes."""
    driver_processes = _driver_processes(handle)
    gpu = gpu._replace(driver_processes=driver_processes or ())
    # Version 1 counts the driver's own reserve as used, so it is only for drivers that lack version 2.
    older = (*UNSUPPORTED, pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
    try:
        memory = attempt(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2, unless=older)
        memory = memory or attempt(pynvml.nvmlDeviceGetMemoryInfo, handle, unless=(pynvml.NVML_ERROR_NOT_SUPPORTED,))
    except pynvml.NVMLError as error:
        fault = fault_of(error)
        return gpu._replace(fault=fault._replace(cause=f"its memory cannot be read: {fault.cause}"))
    sizes = [driver_process.size or 0 for driver_process in gpu.driver_processes]
    can_sum = driver_processes is not None and all(sizes)
    if memory:
        # Pages that the kernel has taken, for its cache or for a process that has ended, are given up on demand.
        if can_sum and memory.used - sum(sizes) > IDLE_BYTES and listing.is_numa_node(gpu):
            return gpu._replace(
                total=memory.total, used=memory.used, system_share=memory.used - sum(sizes), is_summed=True
            )
        return gpu._replace(total=memory.total, used=memory.used, system_share=WINDOWS_SHARE * (gpu.file == WSL_FILE))
    if not can_sum:
        return gpu._replace(fault=NO_FIGURE)
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")  # its memory is the host's
    return gpu._replace(total=total, used=sum(sizes), is_summed=True)


def _driver_processes(handle: Any) -> tuple[DriverProcess, ...] | None:
    """Merges the driver's process lists. It gives None when the driver has no list of compute processes."""
    lists = [_processes(handle, kind) for kind in ("Compute", "Graphics", "MPSCompute")]
    sizes: dict[int, int] = {}
    for entry in (entry for entries in lists for entry in entries or ()):
        sizes[entry.pid] = max(sizes.get(entry.pid, 0), entry.usedGpuMemory or 0)
    if lists[0] is None and not sizes:
        return None
    # A context is never free of charge: some drivers say 0 when they do not know.
    computing = {entry.pid for entries in (lists[0], lists[2]) for entry in entries or ()}
    return tuple(DriverProcess(pid, size or None, pid not in computing) for pid, size in sizes.items())


def _processes(handle: Any, kind: str) -> Any:
    # The list can outgrow pynvml's buffer between its two calls; the second version then asks again.
    for version in ("v3", "v2"):
        function = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_{version}")
        entries = attempt(function, handle, unless=(*UNAVAILABLE, pynvml.NVML_ERROR_INSUFFICIENT_SIZE))
        if entries is not None:
            return entries
    return None
