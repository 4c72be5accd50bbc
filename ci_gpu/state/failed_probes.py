"""Which GPUs failed the last probe that made a context. Starting CUDA alone would pass them."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from contextlib import closing, suppress

from ci_gpu.host.clock import boot_id
from ci_gpu.state.shared import NotSharedError, SharedFolder

FORMAT = 1
PREFIX = "probe-"


def read() -> set[str]:
    """Gives their UUIDs. Any user's word counts, since all that it leads to is one more probe."""
    latest: dict[str, tuple[float, bool]] = {}
    with suppress(NotSharedError), closing(SharedFolder(create=False)) as folder:
        for entry in filter(None, map(folder.read, folder.names(PREFIX))):
            uuid, when, failed = (entry.facts.get(name) for name in ("uuid", "when", "failed"))
            is_current = entry.facts.get("boot") == boot_id()
            if is_current and isinstance(uuid, str) and isinstance(when, float) and when <= time.monotonic():
                latest[uuid] = max(latest.get(uuid, (0, False)), (when, failed is True))
    return {uuid for uuid, (_, failed) in latest.items() if failed}


def record(failed_by_uuid: Mapping[str, bool]) -> None:
    """Each user has files of its own, since it may not replace another's."""
    with suppress(NotSharedError), closing(SharedFolder(create=True)) as folder:
        for uuid, failed in failed_by_uuid.items():
            facts = {"format": FORMAT, "boot": boot_id(), "uuid": uuid, "when": time.monotonic(), "failed": failed}
            folder.write(f"{PREFIX}{uuid}-{os.geteuid()}", facts)
