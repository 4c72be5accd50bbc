"""The GPU vendors. Each is a folder that fulfils `protocol.Vendor`, and one entry in `VENDORS`."""

from __future__ import annotations

from collections.abc import Iterable

from ci_gpu.model.gpu import Gpu
from ci_gpu.vendors.amd import Amd
from ci_gpu.vendors.nvidia import Nvidia
from ci_gpu.vendors.protocol import Vendor

# On a host with several vendors, GPUs are numbered in this order.
VENDORS: tuple[Vendor, ...] = (Nvidia(), Amd())

BUS_CHECK = "bus"  # It has no reading: the survey makes it, for every vendor.
LINKS_READING = "links"  # Only a claim needs it.
PROBE_CHECKS = ("probe", "copies")  # The probe's results go by these names.


def vendor_of(gpu: Gpu) -> Vendor:
    return vendor_named(gpu.vendor)


def vendor_named(name: str) -> Vendor:
    return next(vendor for vendor in VENDORS if vendor.name == name)


def check_names(vendors: Iterable[Vendor] = VENDORS) -> tuple[str, ...]:
    """Gives the names that `--skip-check` takes, in the order of a report."""
    names = [check.name for vendor in vendors for check in vendor.checks if check.judge]
    return (*dict.fromkeys(names), BUS_CHECK)
