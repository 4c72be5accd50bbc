"""One inventory from both vendors' readers."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ci_gpu.model.gpu import AMD, NVIDIA, Inventory
from ci_gpu.vendors import bus
from ci_gpu.vendors.amd import inventory as amd
from ci_gpu.vendors.nvidia import listing as nvidia_listing

# Beside NVIDIA cards, an AMD GPU with less memory than this is the processor's display chip.
DISPLAY_CHIP_BYTES = 4 << 30


def survey(skip: Collection[str]) -> Iterator[Inventory]:
    """Ever better inventories, so that the last one before a hang still tells the GPUs apart."""
    on_bus = bus.addresses()
    found = dict.fromkeys((NVIDIA, AMD), Inventory())
    yield combine(found, on_bus)
    found[AMD] = amd.read(on_bus[AMD], skip=skip)
    listed = nvidia_listing.read()
    if listed or on_bus[NVIDIA] or bus.has_control_file(NVIDIA):
        found[NVIDIA] = Inventory(tuple(listed))
        yield combine(found, on_bus)
        from ci_gpu.vendors.nvidia import inventory as nvidia

        found[NVIDIA] = nvidia.read(listed, skip)
    whole = combine(found, on_bus)
    if "bus" in skip:
        whole = whole._replace(gpus=tuple(bus.lost(gpu, False) if gpu.on_bus_only else gpu for gpu in whole.gpus))
    yield whole


def combine(found: dict[str, Inventory], on_bus: dict[str, list[str]]) -> Inventory:
    """NVIDIA's GPUs, then AMD's. A vendor's fault is a fault of each of its GPUs."""
    vendors = [vendor for vendor, inventory in found.items() if inventory.gpus or inventory.fault or on_bus[vendor]]
    if len(vendors) > 1:
        computes = any(gpu.total is None or gpu.total >= DISPLAY_CHIP_BYTES for gpu in found[AMD].gpus)
        if not computes or found[AMD].fault:
            vendors.remove(AMD)
        elif found[NVIDIA].fault and not bus.has_control_file(NVIDIA):
            vendors.remove(NVIDIA)
    whole = Inventory()
    for vendor in vendors:
        gpus, fault, watchers = found[vendor]
        first = whole.gpus[-1].number + 1 if whole.gpus else 0
        known = [gpu._replace(number=first + gpu.number) for gpu in gpus]
        absent = bus.missing(vendor, on_bus[vendor], known, known[-1].number + 1 if known else first)
        if not known:  # with no word from the driver, the bus is all that we have
            known, absent = [gpu._replace(on_bus_only=False, present=True) for gpu in absent], []
        known = [gpu._replace(fault=fault, used=None) if fault else gpu for gpu in known]
        whole = Inventory((*whole.gpus, *known, *absent), whole.fault or fault, whole.watchers | watchers)
    return whole
