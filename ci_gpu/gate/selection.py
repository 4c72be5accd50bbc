"""Which GPUs are the job's: its device files and masks, or what the options name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ci_gpu.model.gpu import Gpu, Inventory
from ci_gpu.util.errors import UsageError
from ci_gpu.vendors import VENDORS, vendor_of
from ci_gpu.vendors.masks import GpuSelection, by_name, unnamed

__all__ = ["GpuSelection", "by_name", "named", "narrowed", "pinned", "resolve", "resolve_within_mask"]


def resolve(
    inventory: Inventory, environ: Mapping[str, str], devices: Sequence[str], exclude: Sequence[str]
) -> GpuSelection:
    """Selects the GPUs that `devices` names, or else those that the job's masks leave it, less `exclude`."""
    parts = [
        vendor.masks.select([gpu for gpu in inventory.gpus if gpu.vendor == vendor.name and gpu.present], environ)
        for vendor in VENDORS
        if any(gpu.vendor == vendor.name for gpu in inventory.gpus)
    ]
    masks = tuple(mask for part in parts for mask in part.masks)
    if devices:
        selection = GpuSelection(tuple(named(inventory, devices, "--devices")), "--devices", masks, masked=True)
    else:
        sources = " and ".join(filter(None, dict.fromkeys(part.source for part in parts)))
        selection = GpuSelection(
            tuple(each for part in parts for each in part.ids),
            sources or "the job's device files",
            masks,
            tuple(note for part in parts for note in part.notes),
            any(part.ambiguous for part in parts),
            bool(sources),
        )
    kept = set(selection.ids) - set(named(inventory, exclude, "--exclude"))
    return selection._replace(
        ids=tuple(gpu.id for gpu in inventory.gpus if gpu.id in kept),
        source=selection.source + (", less --exclude" if exclude else ""),
    )


def resolve_within_mask(
    inventory: Inventory, environ: Mapping[str, str], devices: Sequence[str], exclude: Sequence[str]
) -> GpuSelection:
    """Selects GPUs for a burn, which must stay off other jobs' GPUs, and whose --exclude may name other hosts' GPUs."""
    exclude = [name for name in exclude if by_name(inventory.gpus, name)]
    asked, allowed = resolve(inventory, environ, devices, exclude), resolve(inventory, environ, (), exclude)
    if allowed.ambiguous:
        raise UsageError(allowed.notes[-1])
    outside = [each for each in asked.ids if each not in allowed.ids] if allowed.masked else []
    if not outside:
        return asked
    note = f"GPU {', '.join(outside)} is left out, since {allowed.source} does not give it to this job."
    return asked._replace(ids=tuple(each for each in asked.ids if each not in outside), notes=(note,))


def gated(inventory: Inventory, selection: GpuSelection, devices: Sequence[str]) -> list[Gpu]:
    """Gives the selected GPUs that are there for jobs. Beside a card, a display chip is one only if it is named."""
    selected = [gpu for gpu in inventory.gpus if gpu.id in selection.ids]
    by_hand = {gpu.id for name in devices if name.lower() != "all" for gpu in by_name(selected, name)}
    return [gpu for gpu in selected if gpu.id in by_hand or not gpu.is_display_chip] or selected


def narrowed(selection: GpuSelection, fit: Sequence[Gpu], environ: Mapping[str, str]) -> dict[str, str]:
    """Gives the variables that confine the job to the `fit` GPUs."""
    variables: dict[str, str] = {}
    for vendor in VENDORS:
        if masks := [mask for mask in selection.masks if mask.vendor == vendor.name]:
            wanted = {gpu.id for gpu in fit if gpu.vendor == vendor.name}
            free = [mask for mask in masks if mask.variable not in variables]  # Both vendors read CUDA's.
            mask = next((mask for mask in free if wanted <= mask.items.keys()), masks[-1])
            items = [item for each, item in mask.items.items() if each in wanted]
            variables.setdefault(mask.variable, ",".join(items))
            for name, value in vendor.masks.companions(mask.variable, items, environ).items():
                variables.setdefault(name, value)
    return variables


def pinned(
    gpus: Sequence[Gpu], inventory: Inventory, selection: GpuSelection, environ: Mapping[str, str]
) -> dict[str, str]:
    """Gives the environment of a process that is to see these GPUs of one vendor, and no other."""
    masks = {name for vendor in VENDORS for name in vendor.mask_variables}
    every = [mask for mask in selection.masks if mask.vendor == gpus[0].vendor][-1]
    unmasked = {name: value for name, value in environ.items() if name not in masks}
    return {**unmasked, **vendor_of(gpus[0]).masks.pin(gpus, inventory, every)}


def named(inventory: Inventory, names: Sequence[str], option: str) -> list[str]:
    """Gives the ids of the GPUs that an option names. A name that fits no GPU, or several, is wrong usage."""
    found: list[str] = []
    for name in names:
        gpus = by_name(inventory.gpus, name)
        if name.lower() != "all" and len({gpu.address or gpu.number for gpu in gpus}) > 1:
            raise UsageError(f"{option} names {name}, which fits several GPUs: give more of the UUID")
        # A dead driver gives no UUIDs or MIG instances, but the bus still says how many GPUs there are.
        checkable = not inventory.fault or (name.isdigit() and inventory.gpus)
        if not gpus and checkable and name.lower() != "all" and not (gpus := unnamed(inventory.gpus, name)):
            known = ", ".join(gpu.id for gpu in inventory.gpus) or "none"
            raise UsageError(f"{option} names {name}, but there is no such GPU; this host has: {known}")
        found += [gpu.id for gpu in gpus]
    return found
