"""Whether a verdict needs every process's open files. Mostly the driver's list explains all that is on the GPUs."""

from __future__ import annotations

import math

from ci_gpu.config.settings import Settings
from ci_gpu.gate.assessment import Assessment
from ci_gpu.gate.fitness import is_mps_server, limit_for
from ci_gpu.model.gpu import IDLE_BYTES


def has_unexplained_use(assessment: Assessment, settings: Settings) -> bool:
    """Says whether something may be on a GPU that is not a listed and living process's, of a known size."""
    table, usage = assessment.table, assessment.usage
    if assessment.inventory.fault or any(table.by_pid[pid].dying for pid in usage.uses):
        return True
    # Some drivers list no MPS client, and book its memory to the server.
    if any(is_mps_server(each) and each.use.listed for each in assessment.holders):
        return True
    over = {each.gpu.id: each.counted - each.limit for each in assessment.statuses if each.counted > each.limit}
    for gpu in (each for each in assessment.inventory.gpus if each.present):
        sizes = [each.size for each in gpu.driver_processes]
        unlisted = (gpu.used or 0) - sum(filter(None, sizes))
        if gpu.fault or usage.unowned[gpu.id] or None in sizes or unlisted > min(IDLE_BYTES, limit_for(gpu, settings)):
            return True
        if unlisted >= over.get(gpu.id, math.inf):  # it would be fit if that little were a desktop's
            return True
    return False
