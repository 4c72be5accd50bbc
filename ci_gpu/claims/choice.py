"""Picks GPUs that are close to each other, and leaves whole groups free for bigger jobs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from ci_gpu.model.gpu import Gpu
from ci_gpu.util.files import read_or_empty
from ci_gpu.vendors.checks import Links

# Where a GPU is, from the widest group to the narrowest: its model, its NVLink or XGMI group, its NUMA node, and then
# its PCIe bridges down to its card.
Place = tuple[str, ...]
LINKED, NUMA = 1, 2


def places(gpus: Sequence[Gpu]) -> dict[str, Place]:
    """Gives each GPU's place, by its id."""
    groups = _linked_groups(gpus)
    return {gpu.id: (gpu.model, groups.get(gpu.address, ""), *_on_the_bus(gpu.address)) for gpu in gpus}


def _on_the_bus(address: str) -> Place:
    folder = f"/sys/bus/pci/devices/{address}"
    return read_or_empty(f"{folder}/numa_node"), *os.path.realpath(folder).split("/")


def _linked_groups(gpus: Sequence[Gpu]) -> dict[str, str]:
    """Names a group for each linked card. Cards are in one group if they share a peer or a fabric."""
    groups: list[set[str]] = []
    for gpu in gpus:
        if (links := gpu.reading(Links)) and links.peers:
            ends = {gpu.address, *links.peers}
            groups = [each for each in groups if not each & ends] + [ends.union(*(g for g in groups if g & ends))]
    return {end: min(group) for group in groups for end in group}


def choose(free: Mapping[str, Place], count: int, depth: int = 0) -> list[str]:
    """Gives `count` of the `free` GPUs, of which there are enough."""
    if count >= len(free):
        return list(free)
    groups = _grouped(free, depth)
    if large := [(name, group) for name, group in groups.items() if len(group) >= count]:
        # Cards with no links are no group worth keeping whole.
        options = [(choose(g, count, depth + 1), len(g) if name or depth != LINKED else 1) for name, g in large]
        return min(options, key=lambda option: (_distance([free[gpu] for gpu in option[0]]), option[1]))[0]
    # Several linked groups, such as bridged pairs, should at least be on one NUMA node.
    if depth == LINKED and (nodes := [n for n in _grouped(free, NUMA).values() if count <= len(n) < len(free)]):
        return choose(min(nodes, key=len), count, depth)
    # No group is enough, so the largest is taken whole, and the rest from where it fits best.
    largest = max(groups.values(), key=len)
    rest = {gpu: place for gpu, place in free.items() if gpu not in largest}
    return [*largest, *choose(rest, count - len(largest), depth)]


def _grouped(free: Mapping[str, Place], depth: int) -> dict[str, dict[str, Place]]:
    groups: dict[str, dict[str, Place]] = {}
    for gpu, place in free.items():
        groups.setdefault(place[depth] if depth < len(place) else gpu, {})[gpu] = place
    return groups


def _distance(chosen: Sequence[Place]) -> tuple[bool, int]:
    if len(chosen) == 1:
        return False, 0
    shared = next((depth for depth, names in enumerate(zip(*chosen)) if len(set(names)) > 1), len(chosen[0]))
    is_linked = shared > LINKED and bool(chosen[0][LINKED])
    # Over NVLink or XGMI, the way over PCIe matters less than leaving a whole group free.
    return not is_linked, 0 if is_linked else -shared
