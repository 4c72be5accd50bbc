"""What the vendors' masks have in common: how GPUs are named, and how a list of names is read."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto

from ci_gpu.model.gpu import Gpu
from ci_gpu.util.tuples import NamedTuple


class Repeat(Enum):
    """This is what a runtime does when a mask names a GPU for the second time."""

    IS_SKIPPED = auto()
    ENDS_THE_LIST = auto()
    HIDES_ALL = auto()


class Grammar(NamedTuple):
    """A grammar says how one runtime reads the items of its mask. Each pattern must match a whole item."""

    ordinal: str  # its first group is the index
    uuid: str
    repeat: Repeat
    mixes: bool = True  # whether indices and UUIDs may stand in one list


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
    if path := re.fullmatch("mig-(gpu-[^/]+)/([0-9]{1,6})/([0-9]{1,6})", name):
        ids = int(path[2]), int(path[3])
        return [gpu for gpu in gpus if gpu.parent_uuid.lower().startswith(path[1]) and gpu.mig_ids == ids]
    if re.match("(gpu|mig)-.", name):
        return [gpu for gpu in gpus if any(uuid.lower().startswith(name) for uuid in (gpu.uuid, gpu.parent_uuid))]
    return [gpu for gpu in gpus if gpu.file and os.path.basename(gpu.file).lower() == os.path.basename(name)]


def unnamed(gpus: Sequence[Gpu], name: str) -> list[Gpu]:
    """A name that fits nothing may be that of a GPU too sick to give its own."""
    return [gpu for gpu in gpus if gpu.fault and gpu.present and not gpu.uuid and re.match(r"\D", name)]


def read_mask(
    variable: str, text: str, grammar: Grammar, vendor: str, gpus: Sequence[Gpu], order: Sequence[Gpu]
) -> GpuSelection:
    """Reads a mask as its runtime does. Indices count in `order`."""

    def find(item: str) -> str:
        if item.isdigit():
            return order[int(item)].id if int(item) < len(order) else ""
        if found := by_name(gpus, item):
            return found[0].id if len({gpu.address for gpu in found}) == 1 else ""
        return item if unnamed(gpus, item) else ""

    found, problem = _walk(text, grammar, find)
    items: dict[str, str] = {}
    for key, item in found.items():
        is_guess = key == item and not item.isdigit()
        for each in [gpu.id for gpu in unnamed(gpus, item)] if is_guess else [key]:
            items.setdefault(each, item)
    notes = (f"{variable} {problem}.",) if problem else ()
    return GpuSelection(tuple(items), variable, (Mask(vendor, variable, items),), notes)


def well_formed(text: str, grammar: Grammar) -> list[str]:
    """Gives the items of a mask that its runtime would accept, if the host has all the GPUs that they name."""
    return list(_walk(text, grammar, lambda item: item)[0])


def _walk(text: str, grammar: Grammar, find: Callable[[str], str]) -> tuple[dict[str, str], str]:
    """Gives the items that count, each under what `find` makes of it, and says what is wrong with the rest."""
    items: dict[str, str] = {}
    for typed in map(str.strip, text.rstrip(", \r\n").split(",") if text.strip() else ()):
        index = re.fullmatch(grammar.ordinal, typed)
        item = index[1] if index else typed
        if not (key := (index or re.fullmatch(grammar.uuid, typed)) and find(item)):
            problem = f"names {typed!r}, which is not one GPU of this job, so its list ends there"
            return items, "" if typed == "-1" else problem
        if not grammar.mixes and any(each.isdigit() != item.isdigit() for each in items.values()):
            return items, f"mixes indices and UUIDs, so its list ends at {typed!r}"
        if key in items and grammar.repeat is Repeat.HIDES_ALL:
            return {}, f"names a GPU for the second time with {typed!r}, so the job sees no GPU at all"
        if key in items and grammar.repeat is Repeat.ENDS_THE_LIST:
            return items, f"names a GPU for the second time with {typed!r}, so its list ends there"
        items.setdefault(key, item)
    return items, ""
