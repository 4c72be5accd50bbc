"""Reads and writes the masks of ROCr and HIP, as `protocol.Masks` describes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ci_gpu.model.gpu import AMD, Gpu, Inventory
from ci_gpu.vendors.amd import HIP, ROCR, Amd
from ci_gpu.vendors.masks import GpuSelection, Grammar, Mask, Repeat, read_mask, well_formed
from ci_gpu.vendors.nvidia import CUDA

_HIP = Grammar("(0|[1-9][0-9]{0,5})", "GPU-.+", Repeat.IS_SKIPPED)
GRAMMARS = {ROCR: Grammar(r"\+?0*([0-9]{1,6})", "(?i)GPU-.+", Repeat.ENDS_THE_LIST), HIP: _HIP, CUDA: _HIP}


def select(gpus: Sequence[Gpu], environ: Mapping[str, str]) -> GpuSelection:
    order = [gpu for gpu in gpus if not gpu.denied_file] or gpus  # the runtime counts those that it can open
    plain = Mask(AMD, ROCR, {gpu.id: str(n) for n, gpu in enumerate(order)})
    selection = GpuSelection(tuple(gpu.id for gpu in gpus))
    for variable in _in_force(environ):
        inner = read_mask(variable, environ[variable], GRAMMARS[variable], AMD, order, order)
        source = " and ".join(filter(None, (selection.source, variable)))
        selection = GpuSelection(inner.ids, source, inner.masks, selection.notes + inner.notes)
        order = [gpu for each in inner.ids for gpu in order if gpu.id == each]
    return selection._replace(masks=(*selection.masks, plain))


def listed(environ: Mapping[str, str]) -> list[str] | None:
    lists = [well_formed(environ[variable], GRAMMARS[variable]) for variable in _in_force(environ)]
    return lists[-1][: len(lists[0])] if lists else None


def companions(variable: str, items: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    """The masks that index what ROCr leaves all get one value, since vLLM and Ray refuse to start if they differ.

    Ray also refuses ROCr's mask without HIP's.
    """
    value = ",".join(map(str, range(len(items))) if variable == ROCR else items)
    names = {*environ, HIP} if variable == ROCR or ROCR in environ else set(environ)
    return {name: value for name in Amd.mask_variables if name != ROCR and name in names}


def pin(gpus: Sequence[Gpu], inventory: Inventory, every: Mask) -> dict[str, str]:
    """The partitions of a card share its UUID, so they go by their indices."""
    uuids = [gpu.uuid for gpu in inventory.gpus]
    names = [gpu.uuid if gpu.uuid and uuids.count(gpu.uuid) == 1 else every.items[gpu.id] for gpu in gpus]
    return {ROCR: ",".join(names)}


def _in_force(environ: Mapping[str, str]) -> list[str]:
    """ROCr applies its mask first. HIP then indexes what is left, by its own mask or else by CUDA's."""
    return [variable for variable in (ROCR, HIP if HIP in environ else CUDA) if variable in environ]
