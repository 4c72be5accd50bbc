"""Reads and writes the masks of ROCr and HIP, as `protocol.Masks` describes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ci_gpu.model.gpu import AMD, Gpu, Inventory
from ci_gpu.vendors.amd import HIP, ROCR
from ci_gpu.vendors.masks import GpuSelection, Mask, read_mask
from ci_gpu.vendors.nvidia import CUDA


def select(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> GpuSelection:
    """ROCr applies its mask first. HIP then indexes what is left, by its own mask or else by CUDA's."""
    order = [gpu for gpu in gpus if not gpu.denied_file] or gpus  # the runtime counts those that it can open
    plain = Mask(AMD, ROCR, {gpu.id: str(n) for n, gpu in enumerate(order)})
    selection = GpuSelection(tuple(gpu.id for gpu in gpus))
    for variable in (ROCR, HIP if HIP in environ else CUDA):
        if variable in environ:
            inner = read_mask(variable, environ[variable], AMD, order, order)
            source = " and ".join(filter(None, (selection.source, variable)))
            selection = GpuSelection(inner.ids, source, inner.masks, selection.notes + inner.notes)
            order = [gpu for each in inner.ids for gpu in order if gpu.id == each]
    return selection._replace(masks=(*selection.masks, plain))


def companions(variable: str, items: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    if variable == ROCR:  # A mask that indexes what this one leaves must follow it.
        return {name: ",".join(map(str, range(len(items)))) for name in (HIP, CUDA) if name in environ}
    return {CUDA: ",".join(items)} if CUDA in environ else {}  # vLLM and Ray refuse to start when the two differ.


def pin(gpus: Sequence[Gpu], inventory: Inventory, every: Mask) -> dict[str, str]:
    """The partitions of a card share its UUID, so they go by their indices."""
    uuids = [gpu.uuid for gpu in inventory.gpus]
    names = [gpu.uuid if gpu.uuid and uuids.count(gpu.uuid) == 1 else every.items[gpu.id] for gpu in gpus]
    return {ROCR: ",".join(names)}
