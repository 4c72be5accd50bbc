"""Which GPUs `nvidia-smi --gpu-reset` must reset together, by its manual."""

from __future__ import annotations

from ci_gpu.model.gpu import NVIDIA, Gpu, Inventory
from ci_gpu.vendors.nvidia.links import NvLinks
from ci_gpu.vendors.nvidia.set_up import Generation
from ci_gpu.vendors.protocol import ResetPlan

AMPERE = 8  # From this generation on, a GPU with NVLinks can be reset alone.


def plan(gpu: Gpu, inventory: Inventory) -> ResetPlan | str:
    if gpu.instance is not None:
        return "that would destroy its MIG instances"
    cards = [each for each in inventory.gpus if each.vendor == NVIDIA]
    alike = (each.reading(Generation) for each in (gpu, *cards) if each.model == gpu.model)
    generation = next(filter(None, alike), None)
    is_alone = not _may_be_linked(gpu) or (generation and generation.major >= AMPERE)
    affected = (gpu,) if is_alone else tuple(filter(_may_be_linked, cards))
    # Where we only suspect a link, nvidia-smi refuses if it needs more GPUs than it is given.
    is_linked = generation and gpu.reading(NvLinks)
    return ResetPlan("nvidia-smi", ("--gpu-reset", "-i"), affected if is_linked else (gpu,), affected)


def _may_be_linked(gpu: Gpu) -> bool:
    links = gpu.reading(NvLinks)
    return not links or bool(links.up) or (bool(links.total) and "SXM" in gpu.model)
