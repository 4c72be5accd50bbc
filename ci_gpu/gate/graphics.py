"""Books the memory of GL and Vulkan programs that the driver's process list lacks."""

from __future__ import annotations

from collections import Counter

from ci_gpu.model.gpu import MIB, Inventory
from ci_gpu.model.process import Process
from ci_gpu.model.process_table import ProcessTable

LISTING_BYTES = 8 * MIB  # A program that only lists the cards has a little memory on each.


def drawn(inventory: Inventory, table: ProcessTable) -> dict[int, Counter[str]]:
    """Gives each such program's bytes, by PID and then by GPU id. An account that several share is booked once."""
    parts = Counter(gpu.address for gpu in inventory.gpus)
    cards = {gpu.address: gpu for gpu in inventory.gpus if parts[gpu.address] == 1}
    found: dict[int, Counter[str]] = {}
    booked = set()
    for process in sorted((each for each in table if each.graphics), key=_claim):
        sizes: Counter[str] = Counter()
        for client in process.graphics:
            if (gpu := cards.get(client.address)) and (client.address, client.id) not in booked:
                booked.add((client.address, client.id))
                sizes[gpu.id] += client.card_bytes + (client.host_bytes if gpu.borrowed else 0)
        if held := Counter({each: size for each, size in sizes.items() if size > LISTING_BYTES}):
            found[process.pid] = held
    return found


def _claim(process: Process) -> tuple[bool, int, int]:
    """Puts an account's user first: logind maps nothing of the compositor's, and a fork is younger than its parent."""
    return not process.mapped, process.started, process.pid
