"""PCI devices in sysfs."""

from __future__ import annotations


def address(slot: int) -> str:
    return f"{slot // 8:04x}:{0x1B + 0x10 * (slot % 8):02x}:00.0"


def plug(files, where: str, vendor: int, device: int, kind: int, driver: str | None) -> str:
    """Put a device on the bus, and return its folder."""
    folder = f"/sys/devices/pci{where[:7]}/{where}"
    files.attributes(folder, {"vendor": f"0x{vendor:04x}", "device": f"0x{device:04x}", "class": f"0x{kind:06x}"})
    files.link(f"/sys/bus/pci/devices/{where}", folder)
    if driver:
        files.link(f"/sys/bus/pci/drivers/{driver}/{where}", folder)
        files.link(f"{folder}/driver", f"/sys/bus/pci/drivers/{driver}")
    return folder
