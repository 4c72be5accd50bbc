"""Reads how much memory a GL or Vulkan program has on AMD cards. KFD does not know such programs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from ci_gpu.model.process import GraphicsClient
from ci_gpu.util.files import read_or_empty

_SHIFTS = {"": 0, "KiB": 10, "MiB": 20, "GiB": 30}


def clients(folder: str, descriptors: Iterable[str]) -> frozenset[GraphicsClient]:
    """Gives the accounts behind these descriptors of the process whose folder in /proc this is."""
    found = {}
    for descriptor in descriptors:
        facts = dict(re.findall(r"(?m)^drm-([\w-]+):\s*(.*)", read_or_empty(f"{folder}/fdinfo/{descriptor}")))
        if facts.get("driver") == "amdgpu" and "pdev" in facts and "client-id" in facts:
            key = facts["pdev"], facts["client-id"]
            found[key] = GraphicsClient(*key, _size(facts, "vram"), _size(facts, "gtt"))
    return frozenset(found.values())


def _size(facts: Mapping[str, str], pool: str) -> int:
    """Gives the bytes in a pool. `resident` is the newer name of `memory`."""
    text = facts.get(f"resident-{pool}") or facts.get(f"memory-{pool}", "")
    match = re.fullmatch(r"([0-9]+) ?(|[KMG]iB)", text)
    return int(match[1]) << _SHIFTS[match[2]] if match else 0
