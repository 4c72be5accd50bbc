"""Makes one inventory from those of all vendors. It runs in the driver's worker process."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ci_gpu.model.gpu import Inventory
from ci_gpu.vendors import BUS_CHECK, VENDORS, bus


def survey(skip: Collection[str]) -> Iterator[Inventory]:
    """Yields ever better inventories, so that the last one before a hang still tells the GPUs apart."""
    on_bus = bus.addresses()
    found = {vendor.name: Inventory() for vendor in VENDORS}
    yield combine(found, on_bus)
    for vendor in sorted(VENDORS, key=lambda vendor: vendor.is_slow):
        if (sketch := vendor.sketch(on_bus[vendor.name])) is not None:
            found[vendor.name] = sketch
            yield combine(found, on_bus)
        found[vendor.name] = vendor.read(on_bus[vendor.name], sketch, skip)
    whole = combine(found, on_bus)
    if BUS_CHECK in skip:
        whole = whole._replace(gpus=tuple(bus.lost(gpu, False) if gpu.on_bus_only else gpu for gpu in whole.gpus))
    yield _without_stand_ins(whole)


def outline() -> Inventory:
    """Gives what the kernel's files say of the GPUs, without a call to any driver's library."""
    on_bus = bus.addresses()
    return combine({each.name: each.outline(on_bus[each.name]) for each in VENDORS}, on_bus)


def _without_stand_ins(whole: Inventory) -> Inventory:
    """A display chip takes over the index of a lost card, so a mask that meant the card would now select the chip."""
    cards = [gpu for gpu in whole.gpus if gpu.present and not gpu.is_display_chip]
    lost = {gpu.vendor: gpu.address for gpu in cards if gpu.on_bus_only}
    gpus = [
        gpu._replace(fault=bus.LOST._replace(cause=f"it is a display chip, and the card at {address} is lost"))
        if gpu.is_display_chip and (address := lost.get(gpu.vendor))
        else gpu
        for gpu in whole.gpus
    ]
    return whole._replace(gpus=tuple(gpus))


def _in_use(found: dict[str, Inventory], on_bus: dict[str, list[str]]) -> list[str]:
    """Names the vendors whose GPUs are there for jobs. If all are bystanders, the first one stays."""
    vendors = [each for each in VENDORS if found[each.name].gpus or found[each.name].fault or on_bus[each.name]]
    in_use = [vendor for vendor in vendors if not vendor.is_bystander(found[vendor.name])]
    if all(found[each.name].gpus and all(gpu.is_display_chip for gpu in found[each.name].gpus) for each in in_use):
        # A display card must not hide another vendor's accelerator whose driver is down.
        in_use = [each for each in vendors if each in in_use or any(map(bus.only_computes, on_bus[each.name]))]
    return [vendor.name for vendor in in_use or vendors[:1]]


def combine(found: dict[str, Inventory], on_bus: dict[str, list[str]]) -> Inventory:
    """Numbers the GPUs of one vendor after another's. A vendor's fault is a fault of each of its GPUs."""
    whole = Inventory()
    for vendor in _in_use(found, on_bus):
        gpus, fault, watchers = found[vendor]
        first = whole.gpus[-1].number + 1 if whole.gpus else 0
        known = [gpu._replace(number=first + gpu.number) for gpu in gpus]
        absent = bus.missing(vendor, on_bus[vendor], known, known[-1].number + 1 if known else first)
        if not known:  # with no word from the driver, the bus is all that we have
            known, absent = [gpu._replace(on_bus_only=False, present=True) for gpu in absent], []
        known = [gpu._replace(fault=fault, used=None) if fault else gpu for gpu in known]
        whole = Inventory((*whole.gpus, *known, *absent), whole.fault or fault, whole.watchers | watchers)
    return whole
