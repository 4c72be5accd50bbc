"""One rank of a verified all-reduce."""

from __future__ import annotations

import torch
import torch.distributed as dist

from ci_gpu.burn.worker.memory import STRIDE
from ci_gpu.burn.worker.proof import WrongResultError

# Small, middling and large messages take different paths in NCCL.
WORDS = (1 << 7, 1 << 16, 1 << 23)


def all_reduce(device: torch.device) -> None:
    """Sums known values across all ranks, and raises WrongResultError if a sum is wrong."""
    dist.init_process_group("gloo" if device.type == "cpu" else "nccl")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    wrong = 0
    for words in WORDS:
        base = torch.arange(1, words + 1, device=device) * STRIDE >> 16  # leaves room for the sum
        total = base * (rank + 1)
        dist.all_reduce(total)
        wrong += int((total != base * (ranks * (ranks + 1) // 2)).sum())
    if wrong:
        raise WrongResultError(f"{wrong} sums of an all-reduce are wrong")
    dist.barrier()  # a rank that left early would break the others' last transfer
