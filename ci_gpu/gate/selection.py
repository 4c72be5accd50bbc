"""Which GPUs are the job's: its device files and masks, or what the options name."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ci_gpu.model.gpu import AMD, NVIDIA, Gpu, Inventory
from ci_gpu.util.errors import UsageError

CUDA, ROCR, HIP, CONTAINER = (f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "ROCR", "HIP", "NVIDIA"))


class Mask(NamedTuple):
    vendor: str
    variable: str
    items: Mapping[str, str]  # GPU id: how the variable names it, in the job's order


class GpuSelection(NamedTuple):
    ids: tuple[str, ...] = ()
    source: str = ""
    masks: tuple[Mask, ...] = ()  # ways to name a vendor's GPUs, the one that the job came with first
    notes: tuple[str, ...] = ()
    ambiguous: bool = False  # wider than the job's GPUs, since we cannot tell which those are
    masked: bool = False


def resolve(
    inventory: Inventory, environ: Mapping[str, str], devices: Sequence[str], exclude: Sequence[str]
) -> GpuSelection:
    parts = [
        read([gpu for gpu in inventory.gpus if gpu.vendor == vendor and gpu.present], environ)
        for vendor, read in ((NVIDIA, _nvidia), (AMD, _amd))
        if any(gpu.vendor == vendor for gpu in inventory.gpus)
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
    """For a burn, which must stay off other jobs' GPUs, and whose --exclude may name GPUs of other hosts."""
    exclude = [name for name in exclude if by_name(inventory.gpus, name)]
    asked, allowed = resolve(inventory, environ, devices, exclude), resolve(inventory, environ, (), exclude)
    if allowed.ambiguous:
        raise UsageError(allowed.notes[-1])
    outside = [each for each in asked.ids if each not in allowed.ids] if allowed.masked else []
    if not outside:
        return asked
    note = f"GPU {', '.join(outside)} is left out, since {allowed.source} does not give it to this job."
    return asked._replace(ids=tuple(each for each in asked.ids if each not in outside), notes=(note,))


def narrowed(selection: GpuSelection, fit: Sequence[Gpu], environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that confine the job to the `fit` GPUs."""
    variables: dict[str, str] = {}
    for vendor in dict.fromkeys(mask.vendor for mask in selection.masks):
        wanted = {gpu.id for gpu in fit if gpu.vendor == vendor}
        masks = [mask for mask in selection.masks if mask.vendor == vendor]
        mask = next((mask for mask in masks if wanted <= mask.items.keys()), masks[-1])
        items = [item for each, item in mask.items.items() if each in wanted]
        variables.setdefault(mask.variable, ",".join(items))
        if mask.variable == ROCR:  # a mask that indexes what this one leaves must follow it
            inner = [name for name in (HIP, CUDA) if name in environ and name not in variables]
            variables.update(dict.fromkeys(inner, ",".join(map(str, range(len(items))))))
        elif vendor == AMD and CUDA in environ:  # vLLM and Ray refuse to start when the two differ
            variables.setdefault(CUDA, ",".join(items))
    return variables


def named(inventory: Inventory, names: Sequence[str], option: str) -> list[str]:
    found: list[str] = []
    for name in names:
        gpus = by_name(inventory.gpus, name)
        if name.lower() != "all" and len({gpu.address or gpu.number for gpu in gpus}) > 1:
            raise UsageError(f"{option} names {name}, which fits several GPUs: give more of the UUID")
        # A dead driver gives no UUIDs or MIG instances, but the bus still says how many GPUs there are.
        checkable = not inventory.fault or (name.isdigit() and inventory.gpus)
        if not gpus and checkable and name.lower() != "all" and not (gpus := _unnamed(inventory.gpus, name)):
            known = ", ".join(gpu.id for gpu in inventory.gpus) or "none"
            raise UsageError(f"{option} names {name}, but there is no such GPU; this host has: {known}")
        found += [gpu.id for gpu in gpus]
    return found


def by_name(gpus: Sequence[Gpu], name: str) -> list[Gpu]:
    if index := re.fullmatch(r"([0-9]{1,6})(?::([0-9]{1,6}))?", name):
        return [g for g in gpus if g.number == int(index[1]) and (not index[2] or g.instance == int(index[2]))]
    name = name.lower()
    if name == "all":
        return [gpu for gpu in gpus if gpu.present]
    if re.match("(gpu|mig)-.", name):
        return [gpu for gpu in gpus if any(uuid.lower().startswith(name) for uuid in (gpu.uuid, gpu.parent_uuid))]
    return [gpu for gpu in gpus if gpu.file and os.path.basename(gpu.file).lower() == os.path.basename(name)]


def _unnamed(gpus: Sequence[Gpu], name: str) -> list[Gpu]:
    """A name that fits nothing may be that of a GPU too sick to give its own."""
    return [gpu for gpu in gpus if gpu.fault and gpu.present and not gpu.uuid and re.match(r"\D", name)]


def _apply(variable: str, text: str, vendor: str, gpus: Sequence[Gpu], order: Sequence[Gpu]) -> GpuSelection:
    """As the runtimes do: integers index `order`, and the list ends at the first item that names nothing."""
    items: dict[str, str] = {}
    for item in map(str.strip, text.rstrip(", \r\n").split(",") if text.strip() else ()):
        if re.fullmatch("[0-9]{1,6}", item):
            found = list(order[int(item) : int(item) + 1])
        else:
            found = by_name(gpus, item)
            found = found[:1] if len({gpu.address for gpu in found}) == 1 else [] if found else _unnamed(gpus, item)
        if not found:
            note = f"{variable} names {item!r}, which is not one GPU of this job, so its list ends there."
            return GpuSelection(
                tuple(items), variable, (Mask(vendor, variable, items),), () if item == "-1" else (note,)
            )
        for gpu in found:
            items.setdefault(gpu.id, item)
    return GpuSelection(tuple(items), variable, (Mask(vendor, variable, items),))


def _nvidia(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> GpuSelection:
    selection = GpuSelection(tuple(gpu.id for gpu in gpus))
    given = _given_to_container(gpus, environ.get(CONTAINER, ""))
    if CUDA in environ:
        cards = list({gpu.number: gpu for gpu in reversed(gpus)}.values())[::-1]  # under MIG, each first instance
        selection = _apply(CUDA, environ[CUDA], NVIDIA, gpus, cards)
        counted = any(item.isdigit() for item in selection.masks[0].items.values())
        if counted and len({gpu.model for gpu in cards if gpu.model and gpu.instance is None}) > 1:
            selection = (
                selection if environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" else _fastest_first(selection, gpus)
            )
    # CUDA itself never reads the container's variable, so its own mask wins where the two share nothing.
    if given is not None and (CUDA not in environ or given & set(selection.ids)):
        source = " and ".join(filter(None, (CONTAINER, selection.source)))
        selection = selection._replace(ids=tuple(each for each in selection.ids if each in given), source=source)
    return selection._replace(masks=(*selection.masks, Mask(NVIDIA, CUDA, {gpu.id: gpu.uuid for gpu in gpus})))


def _fastest_first(selection: GpuSelection, gpus: Sequence[Gpu]) -> GpuSelection:
    if len(selection.ids) == len(gpus):
        return selection._replace(masks=())  # all of them, whichever is which
    note = (
        f"On a host with mixed GPU models, the integers in {CUDA} could mean any GPU. "
        "Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or name the GPUs by UUID."
    )
    return GpuSelection(tuple(gpu.id for gpu in gpus), CUDA, (), (*selection.notes, note), ambiguous=True)


def _given_to_container(gpus: Sequence[Gpu], text: str) -> set[str] | None:
    """What the variable names, if the container is privileged and sees more than that."""
    if text.strip().lower() == "none":
        return set()
    names = [name.strip().rpartition("=")[2] for name in text.split(",") if name.strip()]  # or nvidia.com/gpu=0
    found = [by_name(gpus, name) for name in names]
    ids = {gpu.id for gpus in found for gpu in gpus}
    return ids if found and all(found) and len(ids) < len(gpus) else None


def _amd(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> GpuSelection:
    order = [gpu for gpu in gpus if not gpu.denied_file] or gpus  # the runtime counts those that it can open
    plain = Mask(AMD, ROCR, {gpu.id: str(n) for n, gpu in enumerate(order)})
    selection = GpuSelection(tuple(gpu.id for gpu in gpus))
    for variable in (ROCR, HIP if HIP in environ else CUDA):
        if variable in environ:
            inner = _apply(variable, environ[variable], AMD, order, order)
            source = " and ".join(filter(None, (selection.source, variable)))
            selection = GpuSelection(inner.ids, source, inner.masks, selection.notes + inner.notes)
            order = [gpu for each in inner.ids for gpu in order if gpu.id == each]
    return selection._replace(masks=(*selection.masks, plain))
