"""Reads and writes the masks of CUDA and of NVIDIA's container toolkit, as `protocol.Masks` describes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ci_gpu.model.gpu import NVIDIA, Gpu, Inventory
from ci_gpu.vendors.masks import GpuSelection, Grammar, Mask, Repeat, by_name, read_mask, well_formed
from ci_gpu.vendors.nvidia import CUDA

CONTAINER = "NVIDIA_VISIBLE_DEVICES"
# CUDA reads an item's leading digits and ignores the rest, so `2-3` is GPU 2.
GRAMMAR = Grammar(r"(?s)\+?0*([0-9]{1,6})(?![0-9]).*", "(GPU|MIG)-.+", Repeat.HIDES_ALL, mixes=False)


def select(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> GpuSelection:
    selection = GpuSelection(tuple(gpu.id for gpu in gpus))
    given = _given_to_container(gpus, environ.get(CONTAINER, ""))
    if CUDA in environ:
        cards = list({gpu.number: gpu for gpu in reversed(gpus)}.values())[::-1]  # under MIG, each first instance
        selection = read_mask(CUDA, environ[CUDA], GRAMMAR, NVIDIA, gpus, cards)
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


def listed(environ: Mapping[str, str]) -> list[str] | None:
    return well_formed(environ[CUDA], GRAMMAR) if CUDA in environ else None


def companions(variable: str, items: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    return {}


def pin(gpus: Sequence[Gpu], inventory: Inventory, every: Mask) -> dict[str, str]:
    return {CUDA: ",".join(gpu.uuid for gpu in gpus)}


def _fastest_first(selection: GpuSelection, gpus: Sequence[Gpu]) -> GpuSelection:
    """By default CUDA counts the fastest model first, and we cannot tell which that is."""
    if len(selection.ids) == len(gpus):
        return selection._replace(masks=())  # all of them, whichever is which
    note = (
        f"On a host with mixed GPU models, the integers in {CUDA} could mean any GPU. "
        "Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or name the GPUs by UUID."
    )
    return GpuSelection(tuple(gpu.id for gpu in gpus), CUDA, (), (*selection.notes, note), ambiguous=True)


def _given_to_container(gpus: Sequence[Gpu], text: str) -> set[str] | None:
    """Gives the GPUs that the variable names, if the container is privileged and sees more than that."""
    if text.strip().lower() == "none":
        return set()
    names = [name.strip().rpartition("=")[2] for name in text.split(",") if name.strip()]  # or nvidia.com/gpu=0
    found = [by_name(gpus, name) for name in names]
    ids = {gpu.id for gpus in found for gpu in gpus}
    return ids if found and all(found) and len(ids) < len(gpus) else None
