"""The variables that each rank starts with."""

from __future__ import annotations

import socket
from collections.abc import Mapping

from ci_gpu.config import parsing
from ci_gpu.launch.devices import NO_DEVICES, Devices
from ci_gpu.util.errors import UsageError

MOST_RANKS, MOST_LOCAL_RANKS = 1 << 20, 256
TORCH_NAMES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")  # that torch.distributed reads
RANK_MARKS = ("PROCESS_RANK", "TORCHELASTIC_RUN_ID")  # A rank of ours has the first, and one of torchrun the second.
GROUP_NAMES = ("NODE_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_USE_AGENT_STORE")


def environments(world_size: int, environ: Mapping[str, str], devices: Devices = NO_DEVICES) -> list[dict[str, str]]:
    """Gives an environment for each rank of this node, or raises UsageError if the variables make no sense."""
    if any(environ.get(name) for name in RANK_MARKS):  # We are a rank ourselves, and these describe that other group.
        environ = {name: value for name, value in environ.items() if name not in GROUP_NAMES}

    def given(name: str, default: str = "") -> str:
        return environ.get(name, "").strip() or default

    def number(name: str, default: int, least: int, most: int = MOST_RANKS) -> int:
        try:
            return parsing.whole(least, most)(given(name, str(default)))
        except ValueError as error:
            raise UsageError(f"{name} cannot be {given(name)!r}: {error}") from None

    node, per_node = number("NODE_RANK", 0, 0), number("LOCAL_WORLD_SIZE", world_size, 1)
    several_nodes = bool(given("NODE_RANK")) and per_node < world_size
    ranks = range(node * per_node, min((node + 1) * per_node, world_size)) if several_nodes else range(world_size)
    if not ranks:
        raise UsageError(f"NODE_RANK {node} has no ranks: {world_size} ranks at {per_node} a node need fewer nodes")
    if len(ranks) > MOST_LOCAL_RANKS:
        raise UsageError(f"one node takes at most {MOST_LOCAL_RANKS} ranks; set NODE_RANK and LOCAL_WORLD_SIZE")
    if several_nodes and not given("MASTER_PORT"):
        raise UsageError("several nodes need MASTER_PORT, since each would pick another free port")
    names = devices.names or tuple(map(str, range(len(ranks))))
    shared = {
        **environ,
        "WORLD_SIZE": str(world_size),
        "PROCESS_WORLD_SIZE": str(world_size),
        "LOCAL_WORLD_SIZE": str(per_node),
        "NODE_RANK": str(node),
        "BLOCKS_PER_PROCESS": str(number("BLOCKS_PER_PROCESS", 1, 1, 10**9)),
        "BACKEND": given("BACKEND", "gloo"),
        "MASTER_ADDR": given("MASTER_ADDR", "127.0.0.1"),
        "MASTER_PORT": str(number("MASTER_PORT", 0, 1, 65535) if given("MASTER_PORT") else _free_port()),
        **devices.masks,
    }
    found = []
    for local, rank in enumerate(ranks):
        slot = local % len(names)
        own = {
            "RANK": rank,
            "PROCESS_RANK": rank,
            "LOCAL_RANK": local if several_nodes else slot,
            "DEVICE_ID": names[slot] if all(map(str.isdecimal, names)) else slot,
        }
        found.append({**shared, **{name: str(value) for name, value in own.items()}})
    return found


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])
