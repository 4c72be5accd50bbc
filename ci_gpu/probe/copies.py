"""Measures and checks copies to and from the host and between GPUs. Only one runs at a time, since they share links."""

from __future__ import annotations

import itertools
import os
import re
import time
from collections.abc import Callable, Generator, Sequence
from functools import partial

from ci_gpu.model.gpu import HOST, MIB, Copy
from ci_gpu.probe.attempt import Step
from ci_gpu.util.files import read_or_empty
from ci_gpu.vendors.runtime import Block, Runtime, new_seed

SIZE = 128 * MIB  # on the fastest link this takes thirty times as long as a call does
TRIES = 6  # the best counts, so neither the first copy's set-up nor a neighbour's traffic does


def measure(runtime: Runtime, addresses: Sequence[str]) -> Generator[Step, None, tuple[Copy, ...]]:
    """The copies name the GPUs by their places."""
    cpus, copies, blocks, size = os.sched_getaffinity(0), [], [], SIZE
    for place in range(len(addresses)):
        yield Step("making a context", (place,))
        runtime.select(place)
        size = min(size, runtime.free_bytes() // 4 // MIB * MIB)
    for place, address in enumerate(addresses):
        yield Step("copying to and from the host", (place,))
        # The host's buffer must be in the GPU's own NUMA node, or one socket's GPUs would all seem slow.
        near = cpus & _local_cpus(address)
        os.sched_setaffinity(0, near or cpus)
        runtime.select(place)
        blocks.append(runtime.allocate(size))
        copies += _with_host(runtime, place, blocks[-1], "near" if near else f"far from {address}")
    os.sched_setaffinity(0, cpus)
    for source, target in itertools.permutations(range(len(addresses)), 2):
        yield Step("copying between GPUs", (source, target))
        runtime.select(source)
        if link := runtime.connect(source, target):
            runtime.fill(blocks[source], seed := new_seed())
            rate = _rate(runtime, size, partial(runtime.copy_to_peer, blocks[target], target, blocks[source], source))
            runtime.select(target)
            route = f"{link}, {_path_between(addresses[source], addresses[target])}"
            copies.append(Copy(str(source), str(target), rate, route, not runtime.wrong_words(blocks[target], seed)))
    return tuple(copies)


def _with_host(runtime: Runtime, place: int, block: Block, route: str) -> list[Copy]:
    """Copies a pattern out, overwrites it, and copies it back."""
    buffer = runtime.allocate_on_host(block.size)
    runtime.fill(block, seed := new_seed())
    outward = _rate(runtime, block.size, partial(runtime.copy_to_host, buffer, block))
    runtime.fill(block, new_seed())
    inward = _rate(runtime, block.size, partial(runtime.copy_to_gpu, block, buffer))
    is_right = not runtime.wrong_words(block, seed)
    return [
        Copy(str(place), HOST, outward, f"out, {route}", is_right),
        Copy(HOST, str(place), inward, f"in, {route}", is_right),
    ]


def _rate(runtime: Runtime, size: int, copy: Callable[[], None]) -> float:
    """Gives GB/s."""
    times = []
    for _ in range(TRIES):
        began = time.perf_counter()
        copy()
        runtime.synchronize()
        times.append(time.perf_counter() - began)
    return float(f"{size / min(times) / 1e9:.3g}")


def _local_cpus(address: str) -> set[int]:
    """Without a word from the kernel, every CPU is as near as any other."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", read_or_empty(f"/sys/bus/pci/devices/{address}/local_cpulist"))
    return {cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)} or os.sched_getaffinity(
        0
    )


def _path_between(*addresses: str) -> str:
    """Describes the way over PCIe, so that only like ways are compared."""
    folders = [os.path.realpath(f"/sys/bus/pci/devices/{address}") for address in addresses]
    nodes = {read_or_empty(f"{folder}/numa_node") for folder in folders}
    return f"depth {os.path.commonpath(folders).count('/')}, NUMA nodes {len(nodes)}"
