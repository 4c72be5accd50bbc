"""AMD GPUs: KFD's topology and process accounts, and each card's DRM files."""

from __future__ import annotations

import shutil
from collections import Counter

from . import pci
from .memory import MIB, Gpu

KFD = "/sys/devices/virtual/kfd/kfd"
CARD_BYTES, IDLE_BYTES = 196_592 * MIB, 284 * MIB


class AmdGpu(Gpu):
    """One KFD node: a card, or a partition of one."""

    def __init__(self, driver: Amd, card: int, partition: int) -> None:
        super().__init__(driver.node)
        self.driver, self.card, self.index = driver, card, len(driver.gpus)
        # Cards run backwards on the bus, so that mistaking PCI order for KFD's shows.
        self.address = pci.address(driver.cards - 1 - card)
        self.gpu_id, unique_id, minor = 90_000 - 977 * self.index, 0xC0FFEE0012340000 + card, 128 + 8 * card + partition
        self.uuid, self.render = f"GPU-{unique_id:016x}", f"renderD{minor}"
        self.file = f"/dev/dri/{self.render}"
        self.device_files = self.monitor_files = ["/dev/kfd", self.file]
        self.has_card_figures = not (partition or driver.apu)
        for path in self.device_files:
            self.files.device(path)
        if partition:
            self.sysfs = f"/sys/devices/platform/amdgpu_xcp_{minor - 129}"
        else:
            self.sysfs = pci.plug(self.files, self.address, 0x1002, 0x74A1, 0x120000, "amdgpu")
            self.set(product_name=f"AMD Instinct MI300{'A' if driver.apu else 'X'}", unique_id=f"{unique_id:016x}")
        if self.has_card_figures:
            self.set(mem_info_vram_total=CARD_BYTES, mem_info_vram_used=IDLE_BYTES)
        self.files.link(f"{self.sysfs}/drm/{self.render}/device", self.sysfs)
        self.files.link(f"/sys/class/drm/{self.render}", f"{self.sysfs}/drm/{self.render}")
        self.topology = driver.add_node(
            self.gpu_id,
            CARD_BYTES // driver.partitions,
            simd_count=1216 // driver.partitions,
            gfx_target_version=90402,
            vendor_id=0x1002,
            device_id=0x74A1,
            location_id=int(self.address[5:7], 16) << 8 | partition,
            domain=int(self.address[:4], 16),
            drm_render_minor=minor,
            unique_id=unique_id,
        )

    def set(self, **values) -> None:
        self.files.attributes(self.sysfs, values)

    def be_healthy(self) -> None:
        """Have every health file, as a card of today does."""
        counts = {f"ras/{block}_err_count": "ue: 0\nce: 0" for block in ("umc", "gfx", "sdma", "mmhub", "xgmi_wafl")}
        sensors = {"temp2_input": 40_000, "temp2_crit": 100_000, "temp2_label": "junction", "power1_input": 10**8}
        self.set(**counts, **{f"hwmon/hwmon0/{name}": value for name, value in sensors.items()})
        self.set(**{"ras/gpu_vram_bad_pages": ""})

    def publish(self) -> None:
        self.driver.publish_processes()
        siblings = [gpu for gpu in self.driver.gpus if gpu.card == self.card]
        if siblings[0].has_card_figures:
            siblings[0].set(mem_info_vram_used=IDLE_BYTES + sum(gpu.used for gpu in siblings))


class Amd:
    """The driver. An `apu` (MI300A) has no memory figures for the card."""

    def __init__(self, node, cards: int, *, partitions: int = 1, apu: bool = False) -> None:
        self.node, self.files, self.cards, self.partitions, self.apu = node, node.files, cards, partitions, apu
        self.files.attributes("/sys/module/amdgpu", {"version": "6.14.14", "initstate": "live"})
        self.files.folder(f"{KFD}/proc")
        self.files.link("/sys/class/kfd/kfd", KFD)
        self.nodes, self.gpus, self._books = 0, [], {}
        self.add_node(0, 1 << 40, cpu_cores_count=64)
        for card in range(cards):
            for partition in range(partitions):
                self.gpus.append(AmdGpu(self, card, partition))

    def add_node(self, gpu_id: int, size: int, **known: int) -> str:
        folder = f"{KFD}/topology/nodes/{self.nodes}"
        self.nodes += 1
        blank = dict.fromkeys(("cpu_cores_count", "simd_count", "location_id", "domain", "drm_render_minor"), 0)
        properties = "\n".join(f"{name} {value}" for name, value in {**blank, **known}.items())
        bank = f"heap_type {int(bool(gpu_id))}\nsize_in_bytes {size}"
        self.files.attributes(folder, {"gpu_id": gpu_id, "properties": properties, "mem_banks/0/properties": bank})
        return folder

    def publish_processes(self) -> None:
        """KFD lists host PIDs only, and for each one every GPU."""
        books: dict[int, Counter] = {}
        for each in self.node.memory.allocations:
            if each.ids and each.gpu in self.gpus:
                books.setdefault(each.ids[0], Counter())[each.gpu] += each.size
        for pid, sizes in books.items():
            if sizes != self._books.get(pid):
                self.files.folder(f"{KFD}/proc/{pid}/queues")
                for gpu in self.gpus:
                    queue = {f"queues/{gpu.index}/gpuid": gpu.gpu_id} if sizes[gpu] else {}
                    self.files.attributes(f"{KFD}/proc/{pid}", {f"vram_{gpu.gpu_id}": sizes[gpu], **queue})
        for pid in self._books.keys() - books.keys():
            shutil.rmtree(self.files(f"{KFD}/proc/{pid}"))
        self._books = books
