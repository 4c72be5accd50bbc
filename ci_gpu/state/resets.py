"""When each GPU was last reset. A reset needs root, so only root's records are believed."""

from __future__ import annotations

import math
import time
from contextlib import closing, suppress

from ci_gpu.host.clock import boot_id
from ci_gpu.state.shared import NotSharedError, SharedFolder
from ci_gpu.util.tuples import NamedTuple

FORMAT = 1


class LastReset(NamedTuple):
    """Its times are on the monotonic clock, as are the kernel log's."""

    tried: float = -math.inf
    succeeded: float = -math.inf


def last(address: str) -> LastReset:
    with suppress(NotSharedError, KeyError, TypeError, ValueError), closing(SharedFolder(create=False)) as folder:
        entry = folder.read(f"reset-{address}")
        if entry and entry.owner == 0 and entry.facts["boot"] == boot_id():
            return LastReset(*(float(entry.facts.get(name, -math.inf)) for name in LastReset._fields))
    return LastReset()


def record(address: str, event: str) -> None:
    """Sets one of `LastReset`'s fields to now. Raises NotSharedError if it cannot."""
    times = {name: when for name, when in last(address)._asdict().items() if math.isfinite(when)}
    with closing(SharedFolder(create=True)) as folder:
        folder.write(f"reset-{address}", {"format": FORMAT, "boot": boot_id(), **times, event: time.monotonic()})
