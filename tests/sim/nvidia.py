"""NVIDIA GPUs: the answers that nvml.c hands out, and the kernel module's files."""

from __future__ import annotations

import struct
import uuid

from . import pci
from .build import LIBRARY, built
from .memory import MIB, Gpu

HANG, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND, DRIVER_NOT_LOADED = -1, 3, 4, 6, 9
GPU_IS_LOST, VERSION_MISMATCH, UNKNOWN = 15, 18, 999
VERSION = "575.57.08"
NOT_MIG = 0xFFFFFFFF
MEMORY_CALLS = ("DeviceGetMemoryInfo", "DeviceGetMemoryInfo_v2")


class Handle:
    """Something that NVML can be asked about. Calls go by their C names, less `nvml`."""

    def __init__(self, files, handle: int) -> None:
        self.files, self.handle = files, handle

    def _store(self, name: str, status: int, data: bytes = b"") -> None:
        self.files.write(f"/sim/nvml/{self.handle}/{name}", struct.pack("i", status) + data)

    def answer(self, call: str, value: bytes | str | int = b"") -> None:
        """`call.N` answers for the argument N. Anything but text and an unsigned int comes packed."""
        if isinstance(value, int):
            value = struct.pack("I", value)
        self._store(call, 0, value.encode() + b"\0" if isinstance(value, str) else value)

    def fail(self, error: int, *calls: str) -> None:
        """Have these calls, or else every call, return `error` or HANG."""
        for call in calls or [""]:
            self._store(f"{call}!", error)


class Device(Gpu, Handle):
    """A whole GPU or a MIG instance."""

    def __init__(self, driver: Nvidia, handle: int, name: str, prefix: str, total_mib: int) -> None:
        Gpu.__init__(self, driver.node)
        Handle.__init__(self, self.files, handle)
        self.driver, self.name, self.total = driver, name, total_mib * MIB
        self.uuid = f"{prefix}-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{handle}.example')}"
        self.reserved, self.instance_ids = 0, (NOT_MIG, NOT_MIG)
        self.namespaces = {self.node.init.namespace}
        self.answer("DeviceGetName", name)
        self.answer("DeviceGetUUID", self.uuid)

    def publish(self) -> None:
        used = self.used + MIB
        free = max(0, self.total - self.reserved - used)
        self.answer("DeviceGetMemoryInfo", struct.pack("3Q", self.total, free, used + self.reserved))
        self.answer("DeviceGetMemoryInfo_v2", struct.pack("I4Q", 0x02000028, self.total, self.reserved, free, used))
        listed = [each for each in self.allocations if each.ids]
        if self.driver.host_pids:
            self._list("", [(each.ids[0], each) for each in listed])
            return
        self._list("", [])
        self.namespaces |= {each.namespace for each in listed if each.namespace}
        for namespace in self.namespaces:
            if namespace == self.node.init.namespace:
                seen = [(each.ids[0], each) for each in listed]
            else:
                seen = [(each.ids[-1], each) for each in listed if each.namespace == namespace]
            self._list(f"@{namespace}", seen)

    def _list(self, audience: str, seen: list) -> None:
        for kind in ("Compute", "Graphics", "MPSCompute"):
            rows = [(pid, each.size, *each.gpu.instance_ids) for pid, each in seen if each.kind == kind]
            call = f"DeviceGet{kind}RunningProcesses"
            self.answer(call + audience, b"".join(struct.pack("IQ", *row[:2]) for row in rows))
            for version in ("_v2", "_v3"):
                self.answer(call + version + audience, b"".join(struct.pack("IQII", *row) for row in rows))


class NvidiaGpu(Device):
    def __init__(self, driver: Nvidia, index: int, minor: int, name: str) -> None:
        super().__init__(driver, index + 1, name, "GPU", 81_920)
        self.index, self.address, self.instances = index, pci.address(index), []
        self.reserved = 869 * MIB  # above the default limit, for whoever reads only the first memory call
        self.file = f"/dev/nvidia{minor}"
        self.monitor_files = ["/dev/nvidiactl", self.file]
        self.device_files = [*self.monitor_files, "/dev/nvidia-uvm"]
        for path in self.device_files:
            self.files.device(path)
        self.sysfs = pci.plug(self.files, self.address, 0x10DE, 0x20B2, 0x030200, "nvidia")
        facts = {"Model": name, "GPU UUID": self.uuid, "Bus Location": self.address, "Device Minor": minor}
        self.files.write(
            f"/proc/driver/nvidia/gpus/{self.address}/information",
            "".join(f"{key}: \t {value}\n" for key, value in facts.items()),
        )
        bus_id, bus = self.address.upper().encode(), int(self.address[5:7], 16)
        self.answer(
            "DeviceGetPciInfo_v3", struct.pack("16s5I32s", bus_id, index // 8, bus, 0, 0x20B210DE, 0, b"0000" + bus_id)
        )
        self.answer("DeviceGetHandleByIndex_v2", struct.pack("Q", self.handle))
        self.answer("DeviceGetIndex", index)
        self.answer("DeviceGetMinorNumber", minor)
        self.answer("DeviceGetMigMode", struct.pack("2I", 0, 0))
        self.answer("DeviceGetCudaComputeCapability", struct.pack("2I", 8, 0))
        self.publish()

    @property
    def allocations(self) -> list:
        return [each for device in (self, *self.instances) for each in self.node.memory.on(device)]

    def be_healthy(self) -> None:
        """Answer every health call, as a card of today does."""
        answers = {
            **dict.fromkeys(("FieldValues.230", "RetiredPagesPendingStatus"), 0),
            **dict.fromkeys(("TotalEccErrors.10", "CurrentClocksThrottleReasons"), bytes(8)),
            **dict.fromkeys(("CurrPcieLinkWidth", "MaxPcieLinkWidth"), 16),
            **{f"NvLinkState.{link}": 1 for link in range(18)},
            "RemappedRows": bytes(16),
            "GpuFabricInfo": struct.pack("24xB", 3),
            **dict.fromkeys(("PowerManagementLimit", "PowerManagementDefaultLimit"), 700_000),
            "ComputeMode": 0,
            "PersistenceMode": 1,
            "Temperature.0": 35,
            "TemperatureThreshold.1": 89,
            "PowerUsage": 70_000,
        }
        for call, value in answers.items():
            self.answer(f"DeviceGet{call}", value)

    def split(self, count: int) -> list[MigInstance]:
        """Turn MIG on. The parent then refuses its memory figures, as it does to most users."""
        self.answer("DeviceGetMigMode", struct.pack("2I", 1, 1))
        self.answer("DeviceGetMaxMigDeviceCount", 7)
        self.fail(NO_PERMISSION, *MEMORY_CALLS)
        for slot in range(count, 7):
            self.fail(NOT_FOUND, f"DeviceGetMigDeviceHandleByIndex.{slot}")
        self.instances = [MigInstance(self, slot) for slot in range(count)]
        return self.instances


class MigInstance(Device):
    def __init__(self, parent: NvidiaGpu, slot: int) -> None:
        super().__init__(parent.driver, 100 * parent.handle + slot, f"{parent.name} MIG 1g.10gb", "MIG", 9_728)
        self.parent, self.instance_ids = parent, (7 + slot, 0)
        self.device_files, self.monitor_files = parent.device_files, parent.monitor_files
        parent.answer(f"DeviceGetMigDeviceHandleByIndex.{slot}", struct.pack("Q", self.handle))
        self.answer("DeviceGetGpuInstanceId", self.instance_ids[0])
        self.answer("DeviceGetComputeInstanceId", self.instance_ids[1])
        self.publish()

    def publish(self) -> None:
        super().publish()
        self.parent.publish()


class Nvidia(Handle):
    """The driver. With `host_pids` it lists everybody's host PIDs, else only those in the caller's namespace."""

    def __init__(self, node, count: int, *, host_pids: bool = False, name: str = "NVIDIA A100-SXM4-80GB") -> None:
        super().__init__(node.files, 0)
        self.node, self.host_pids = node, host_pids
        self.files.write(LIBRARY, (built() / "nvml.so").read_bytes(), 0o755)
        self.files.write("/proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {VERSION}\n")
        self.files.attributes("/sys/module/nvidia", {"version": VERSION})
        for call in ("Init_v2", "InitWithFlags", "Shutdown"):
            self.answer(call)
        self.answer("SystemGetDriverVersion", VERSION)
        self.answer("DeviceGetCount_v2", count)
        # Minor numbers run backwards, so that mistaking one for an index shows.
        self.gpus = [NvidiaGpu(self, index, count - 1 - index, name) for index in range(count)]

    def wedge(self, *calls: str) -> None:
        """Hang the caller in state D."""
        self.files.link("/sim/nvml/lock", self.node.jam())
        self.fail(HANG, *calls)

    def forget(self, *calls: str) -> None:
        """Take symbols out of the library, as an older driver lacks them."""
        code = self.files(LIBRARY).read_bytes()
        for call in calls:
            assert f"nvml{call}\0".encode() in code
            code = code.replace(f"nvml{call}\0".encode(), f"gone{call}\0".encode())
        self.files.write(LIBRARY, code, 0o755)

    def remove_library(self) -> None:
        self.files(LIBRARY).unlink()
