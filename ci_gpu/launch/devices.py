"""Finds the GPUs that the ranks share out."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing

from ci_gpu.util.tuples import NamedTuple
from ci_gpu.vendors import VENDORS, check_names

DRIVER_TIMEOUT = 5.0  # After that the kernel module's list is used, which needs no answer from NVML.


class Devices(NamedTuple):
    """These are the GPUs that a rank's program sees, in its own order."""

    names: tuple[str, ...] = ()  # an index or a UUID for each
    masks: Mapping[str, str] = {}  # variables that the ranks need in order to see just these


NO_DEVICES = Devices()


def find(environ: Mapping[str, str]) -> Devices:
    """Takes the job's mask at its word. Only a job that has none waits for the driver."""
    vendors = [vendor for vendor in VENDORS if vendor.has_control_file()]
    for vendor in vendors or VENDORS:
        if (names := vendor.masks.listed(environ)) is not None:
            return Devices(tuple(names))
    return _from_the_driver(environ) if vendors else NO_DEVICES


def _from_the_driver(environ: Mapping[str, str]) -> Devices:
    from ci_gpu.gate import selection
    from ci_gpu.vendors.driver_query import DriverQuery

    with closing(DriverQuery(DRIVER_TIMEOUT, check_names())) as query:
        inventory = query.answer(lambda _: None)
    selected = selection.resolve(inventory, environ, (), ())
    gpus = [gpu for gpu in selection.gated(inventory, selected, ()) if not (gpu.on_bus_only or gpu.denied_file)]
    gpus = [gpu for gpu in gpus if gpu.vendor == gpus[0].vendor]  # A program is built for one vendor.
    count = 1 if any(gpu.instance is not None for gpu in gpus) else len(gpus)  # CUDA shows it one MIG instance.
    # CUDA does not read the variable that gives a privileged container its GPUs.
    has_spare_chip = any(gpu.is_display_chip and gpu.id in selected.ids and gpu not in gpus for gpu in inventory.gpus)
    masks = selection.narrowed(selected, gpus, environ) if selected.masked or has_spare_chip else {}
    return Devices(tuple(map(str, range(count))), masks)
