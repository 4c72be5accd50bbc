"""AMD GPUs, from sysfs. It never opens /dev/kfd, which would make us a GPU process."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection

from ci_gpu.model.findings import Fault, Reason
from ci_gpu.model.gpu import AMD, DriverProcess, Gpu, Inventory
from ci_gpu.util.files import list_or_empty, read_or_empty, read_text
from ci_gpu.vendors import LINKS_READING, bus
from ci_gpu.vendors.amd import KFD_FILE
from ci_gpu.vendors.amd.card import Card
from ci_gpu.vendors.amd.checks import CHECKS
from ci_gpu.vendors.checks import Links, take_readings

KFD = "/sys/class/kfd/kfd"
# The graphics of Ryzen processors, by `gfx_target_version`.
APU_TARGETS = (90002, 90012, 100303, 100305, 100306, 100307, 110003, 110500, 110501, 110502, 110503)
NO_DRIVER = Fault(
    "the amdgpu driver is not loaded, or has started no GPU",
    "Look in the kernel log for the cause, then run `modprobe amdgpu` or reboot the host.",
    Reason.DRIVER,
)
NO_KFD = Fault(
    f"the job has no {KFD_FILE}", f"In a container, add `--device {KFD_FILE} --device /dev/dri`.", Reason.DRIVER, True
)


def read(on_bus: list[str], root: str = "", skip: Collection[str] = (), with_health: bool = True) -> Inventory:
    """Describes each GPU in KFD's topology. `on_bus` has the PCI addresses of AMD's cards."""
    nodes = _nodes(root)
    if not nodes:
        return Inventory(fault=NO_DRIVER if on_bus else None)
    driver = read_or_empty(f"{root}/sys/module/amdgpu/version") or f"in Linux {os.uname().release}"
    cards = Counter(_card(facts) for _, facts in nodes if isinstance(facts, dict))
    gpus, watchers = [], set(_numbered(f"{root}{KFD}/proc"))
    health: dict[str, tuple[Fault | None, dict[str, object]]] = {}
    for number, (folder, facts) in enumerate(nodes):
        gpu = Gpu(AMD, number, driver=driver)
        if isinstance(facts, PermissionError):  # the device cgroup keeps it for another job
            gpu = gpu._replace(present=False, fault=_unreadable(facts))
        elif isinstance(facts, Exception):
            gpu = gpu._replace(fault=_unreadable(facts))
        else:
            gpu = _describe(gpu, folder, facts, cards[_card(facts)] > 1, on_bus, root)
        if with_health and gpu.present and not gpu.fault:  # partitions share their card's health
            if gpu.address not in health:
                health[gpu.address] = _health(Card(gpu.address, root), skip)
            fault, readings = health[gpu.address]
            hive = facts.get("hive_id") if isinstance(facts, dict) else None
            links = {LINKS_READING: Links(frozenset([f"hive {hive}"]))} if hive and LINKS_READING not in skip else {}
            gpu = gpu._replace(fault=fault, readings={**readings, **links})
        gpus.append(gpu)
        watchers -= {driver_process.pid for driver_process in gpu.driver_processes}
    return Inventory(tuple(gpus), None if os.path.exists(root + KFD_FILE) else NO_KFD, frozenset(watchers))


def _health(card: Card, skip: Collection[str]) -> tuple[Fault | None, dict[str, object]]:
    fault = card.fault()
    return fault, {} if fault else take_readings(CHECKS, card.take, skip)


def _numbered(folder: str) -> list[int]:
    """Lists the entries that are named by an integer, as topology nodes and driver PIDs are."""
    return sorted(int(name) for name in list_or_empty(folder) if name.isdecimal())


def _properties(path: str) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, read_text(path).splitlines())}


def _nodes(root: str) -> list[tuple[str, dict[str, int] | Exception]]:
    """Gives the topology's GPU nodes in order, each with its properties or what kept us from them."""
    found: list[tuple[str, dict[str, int] | Exception]] = []
    for number in _numbered(f"{root}{KFD}/topology/nodes"):
        folder = f"{root}{KFD}/topology/nodes/{number}"
        try:
            facts = _properties(f"{folder}/properties")
            if facts["simd_count"]:
                found.append((folder, facts))
        except (OSError, ValueError, KeyError) as error:
            found.append((folder, error))
    return found


def _card(facts: dict[str, int]) -> tuple[int, int, int]:
    """Gives what the partitions of one card share. They count up the PCI function, the low three bits."""
    return facts.get("unique_id", 0), facts.get("domain", 0), facts.get("location_id", 0) >> 3


def _describe(gpu: Gpu, folder: str, facts: dict[str, int], shared: bool, on_bus: list[str], root: str) -> Gpu:
    """Adds the GPU's names, memory and driver processes. `shared` says that its card has other GPUs."""
    unique, domain, slot = _card(facts)
    stem = f"{domain:04x}:{slot >> 5:02x}:{slot & 31:02x}"
    address = f"{stem}.{facts.get('location_id', 0) & 7}"
    if address not in on_bus:
        address = f"{stem}.0"
    render = f"renderD{facts.get('drm_render_minor')}"
    device = f"{root}/sys/class/drm/{render}/device"
    target = facts.get("gfx_target_version", 0)
    gpu = gpu._replace(
        address=address,
        uuid=f"GPU-{unique:016x}" if unique else "",
        file=f"/dev/dri/{render}",
        model=read_or_empty(f"{root}/sys/bus/pci/devices/{address}/product_name")
        or f"AMD gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}",
    )
    gpu = bus.with_access(gpu, root)
    partitioned = shared or read_or_empty(f"{device}/current_compute_partition") not in ("", "SPX")
    try:
        # The card's counters cover all its partitions, and an MI300A has none.
        if not partitioned and (total := _card_total(device)):
            gpu = gpu._replace(total=total, used=int(read_text(f"{device}/mem_info_vram_used")))
            # KFD offers more than the card's own memory only where it allocates from the host's.
            if target in APU_TARGETS or (_bank_size(folder) or 0) > total:
                gpu = _with_host_memory(gpu, device)
            has_id = os.path.exists(f"{folder}/gpu_id")
            return gpu._replace(driver_processes=_driver_processes(folder, root) if has_id else ())
        gpu = gpu._replace(total=_bank_size(folder))
        os.listdir(f"{root}{KFD}/proc")  # The sum is our only figure, so an unreadable process list must not give 0.
        driver_processes = _driver_processes(folder, root)
        whole = 0 if partitioned else int(read_or_empty(f"{device}/mem_info_vram_used") or 0)
        return gpu._replace(
            driver_processes=driver_processes,
            used=max(whole, sum(driver_process.size or 0 for driver_process in driver_processes)),
        )
    except (OSError, ValueError) as error:
        return gpu._replace(used=None, fault=_unreadable(error))


def _with_host_memory(gpu: Gpu, device: str) -> Gpu:
    """Adds the part of the host's memory that an APU works in, which the driver calls GTT."""
    if not os.path.exists(f"{device}/mem_info_gtt_total"):
        return gpu
    total, used = (int(read_text(f"{device}/mem_info_gtt_{figure}")) for figure in ("total", "used"))
    return gpu._replace(total=(gpu.total or 0) + total, used=(gpu.used or 0) + used, borrowed=total)


def _card_total(device: str) -> int:
    """Gives the size of the card's memory, or 0 if the driver has no such figure."""
    try:
        return int(read_text(f"{device}/mem_info_vram_total"))
    except FileNotFoundError:
        os.stat(device)  # with the whole folder gone, it is the GPU that is missing, not the figure
        return 0


def _bank_size(folder: str) -> int | None:
    path = f"{folder}/mem_banks/0/properties"
    return _properties(path).get("size_in_bytes") if os.path.exists(path) else None


def _driver_processes(folder: str, root: str) -> tuple[DriverProcess, ...]:
    """Every process has a file for every GPU; it uses those where it has memory or a queue."""
    gpu_id = read_text(f"{folder}/gpu_id")
    found = []
    for pid in _numbered(f"{root}{KFD}/proc"):
        entry = f"{root}{KFD}/proc/{pid}"
        try:
            size = int(read_text(f"{entry}/vram_{gpu_id}"))
        except FileNotFoundError:  # it may not use this GPU, or has just gone
            continue
        except OSError:
            if os.path.exists(entry):
                raise
            continue
        queues = (read_or_empty(f"{entry}/queues/{queue}/gpuid") for queue in list_or_empty(f"{entry}/queues"))
        if size or gpu_id in queues:
            found.append(DriverProcess(pid, size))
    return tuple(found)


def _unreadable(error: Exception) -> Fault:
    return Fault(
        f"its state cannot be read from sysfs ({error})",
        "The GPU may be in a reset: look in the kernel log, and reboot the host if this lasts.",
        Reason.DRIVER,
    )


def utilisation(gpu: Gpu) -> int | None:
    """Gives how busy the card is, in percent. A partition has its whole card's figure, or none."""
    percent = read_or_empty(f"/sys/bus/pci/devices/{gpu.address}/gpu_busy_percent")
    return int(percent) if percent.isdecimal() else None
