"""AMD GPUs: KFD's topology and process accounts, and each card's DRM files."""

from __future__ import annotations

import os
import shutil
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from . import fuse, pci
from .memory import MIB, Gpu

KFD = "/sys/devices/virtual/kfd/kfd"


class Model(NamedTuple):
    """A kind of card. Sizes are in MiB."""

    name: str
    device: int
    target: int
    pci_class: int
    vram: int
    idle: int
    gtt: int = 64_000
    works_in_gtt: bool = False  # as an APU does from Linux 6.10 on


MI300X = Model("AMD Instinct MI300X", 0x74A1, 90402, 0x120000, 196_592, 284)
RADEON = Model("Radeon RX 7900 XTX", 0x744C, 110000, 0x030000, 24_560, 27)
DISPLAY_CHIP = Model("", 0x164E, 100306, 0x030000, 512, 16)
STRIX_HALO = Model("", 0x1586, 110501, 0x038000, 512, 148, 120_000, works_in_gtt=True)
IDLE_GTT = 18 * MIB


class AmdGpu(Gpu):
    """One KFD node: a card, or a partition of one."""

    def __init__(self, driver: Amd, card: int, partition: int) -> None:
        super().__init__(driver.node)
        self.driver, self.card, self.index = driver, card, len(driver.gpus)
        model = self.model = driver.models[card]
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
            self.sysfs = pci.plug(self.files, self.address, 0x1002, model.device, model.pci_class, "amdgpu")
            self.set(product_name="AMD Instinct MI300A" if driver.apu else model.name, unique_id=f"{unique_id:016x}")
        if self.has_card_figures:
            self.set(mem_info_vram_total=model.vram * MIB, mem_info_vram_used=model.idle * MIB)
            self.set(mem_info_gtt_total=model.gtt * MIB, mem_info_gtt_used=IDLE_GTT)
        self.files.link(f"{self.sysfs}/drm/{self.render}/device", self.sysfs)
        self.files.link(f"/sys/class/drm/{self.render}", f"{self.sysfs}/drm/{self.render}")
        self.topology = driver.add_node(
            self.gpu_id,
            (model.gtt if model.works_in_gtt else model.vram) * MIB // driver.partitions,
            simd_count=1216 // driver.partitions,
            gfx_target_version=model.target,
            vendor_id=0x1002,
            device_id=model.device,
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
        self.set(**{"ras/gpu_vram_bad_pages": "", "power/runtime_status": "active"}, gpu_busy_percent=0)

    def refuse_sensors(self, error: int, power_state: str) -> list[str]:
        """Answer as a card does that sleeps or is in a reset. Returns the files that now fail."""
        self.be_healthy()
        self.set(**{"power/runtime_status": power_state})
        names = ("gpu_busy_percent", "hwmon/hwmon0/temp2_input", "hwmon/hwmon0/power1_input")
        return [fuse.failing(self.node, f"{self.sysfs}/{name}", error) for name in names]

    def lose(self) -> None:
        """Stay on the bus, but leave KFD's topology."""
        shutil.rmtree(self.files(self.topology))

    def draw(self, process, mib: int, *sharers, file: str = "", key: str = "memory"):
        """Make `process` a GL or Vulkan program, which only its fdinfo shows. `sharers` get its descriptor too."""
        self.files.device(file := file or self.file)
        pool = "gtt" if self.model.works_in_gtt else "vram"
        account = {"driver": "amdgpu", "client-id": process.pid, "pdev": self.address}
        text = "".join(f"drm-{name}:\t{value}\n" for name, value in account.items())
        for each in (process, *sharers):
            folder = f"/sim/fdinfo{each.pid}"
            for _ in range(2):  # Mesa duplicates its descriptor.
                descriptor = each.call("open", file, os.O_RDONLY)
                self.files.write(f"{folder}/{descriptor}", f"pos:\t0\n{text}drm-{key}-{pool}:\t{mib << 10} KiB\n")
            self.node.init.bind(folder, f"/proc/{each.pid}/fdinfo")
        self.node.memory.allocate(self, mib, process.map(file), ids=[])
        return process

    def publish(self) -> None:
        self.driver.publish_processes()
        siblings = [gpu for gpu in self.driver.gpus if gpu.card == self.card]
        used = sum(gpu.used for gpu in siblings)
        if self.model.works_in_gtt:
            self.set(mem_info_gtt_used=IDLE_GTT + used)
        elif siblings[0].has_card_figures:
            siblings[0].set(mem_info_vram_used=self.model.idle * MIB + used)


class Amd:
    """The driver. `cards` are models, or a number of MI300X. An `apu` (MI300A) has no memory figures for the card."""

    def __init__(self, node, cards: int | Sequence[Model], *, partitions: int = 1, apu: bool = False) -> None:
        self.models = [MI300X] * cards if isinstance(cards, int) else cards
        self.node, self.files, self.partitions, self.apu = node, node.files, partitions, apu
        self.cards = len(self.models)
        self.files.attributes("/sys/module/amdgpu", {"version": "6.14.14", "initstate": "live"})
        self.files.folder(f"{KFD}/proc")
        self.files.link("/sys/class/kfd/kfd", KFD)
        self.nodes, self.gpus, self._books = 0, [], {}
        self.add_node(0, 1 << 40, cpu_cores_count=64)
        for card in range(self.cards):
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
