"""Whether anyone works on a GPU. A probe and a reset both need one on which nobody does."""

from __future__ import annotations

from ci_gpu.gate.assessment import Assessment
from ci_gpu.model.gpu import IDLE_BYTES, Gpu


def is_idle(gpu: Gpu, assessment: Assessment) -> bool:
    """Says whether a selected GPU has no compute context and no unexplained memory. A desktop may draw on it."""
    uses = [holder.use for holder in assessment.holders if gpu.id in holder.use.sizes]
    if any(use.computes and not use.only_draws for use in uses) or not all(p.only_draws for p in gpu.driver_processes):
        return False
    drawn = sum(use.sizes[gpu.id] or 0 for use in uses)
    return gpu.used is not None and gpu.used - gpu.system_share - drawn <= IDLE_BYTES
