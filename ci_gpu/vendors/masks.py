"""What the vendors' masks have in common: how GPUs are named, and how a list of names is read."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ci_gpu.model.gpu import Gpu


class Mask(NamedTuple):
    """A mask says how one variable names some of a vendor's GPUs."""

    vendor: str
    variable: str
    items: Mapping[str, str]  # GPU id: how the variable names it, in the job's order


class GpuSelection(NamedTuple):
    """A GPU selection holds the GPUs that a run judges, and says what chose them."""

    ids: tuple[str, ...] = ()
    source: str = ""
    masks: tuple[Mask, ...] = ()  # ways to name a vendor's GPUs, the one that the job came with first
    notes: tuple[str, ...] = ()
    ambiguous: bool = False  # wider than the job's GPUs, since we cannot tell which those are
    masked: bool = False  # chosen by a mask or by --devices


def by_name(gpus: Sequence[Gpu], name: str) -> list[Gpu]:
    """Gives the GPUs that an index, the start of a UUID, a device file or `all` names."""
    if index := re.fullmatch(r"([0-9]{1,6})(?::([0-9]{1,6}))?", name):
        return [g for g in gpus if g.number == int(index[1]) and (not index[2] or g.instance == int(index[2]))]
    name = name.lower()
    if name == "all":
        return [gpu for gpu in gpus if gpu.present]
    if re.match("(gpu|mig)-.", name):
        return [gpu for gpu in gpus if any(uuid.lower().startswith(name) for uuid in (gpu.uuid, gpu.parent_uuid))]
    return [gpu for gpu in gpus if gpu.file and os.path.basename(gpu.file).lower() == os.path.basename(name)]


def unnamed(gpus: Sequence[Gpu], name: str) -> list[Gpu]:
    """A name that fits nothing may be that of a GPU too sick to give its own."""
    return [gpu for gpu in gpus if gpu.fault and gpu.present and not gpu.uuid and re.match(r"\D", name)]


def read_mask(variable: str, text: str, vendor: str, gpus: Sequence[Gpu], order: Sequence[Gpu]) -> GpuSelection:
    """Reads a mask as the runtimes do: integers index `order`, and an item that names nothing ends the list."""
    items: dict[str, str] = {}
    for item in map(str.strip, text.rstrip(", \r\n").split(",") if text.strip() else ()):
        if re.fullmatch("[0-9]{1,6}", item):
            found = list(order[int(item) : int(item) + 1])
        else:
            found = by_name(gpus, item)
            found = found[:1] if len({gpu.address for gpu in found}) == 1 else [] if found else unnamed(gpus, item)
        if not found:
            note = f"{variable} names {item!r}, which is not one GPU of this job, so its list ends there."
            return GpuSelection(
                tuple(items), variable, (Mask(vendor, variable, items),), () if item == "-1" else (note,)
            )
        for gpu in found:
            items.setdefault(gpu.id, item)
    return GpuSelection(tuple(items), variable, (Mask(vendor, variable, items),))
