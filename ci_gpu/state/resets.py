"""When each GPU was last reset. A reset needs root, so only root's records are believed."""

from __future__ import annotations

import math
import time
from contextlib import closing, suppress

from ci_gpu.host.clock import boot_id, moment
from ci_gpu.state.shared import NotSharedError, SharedFolder
from ci_gpu.util.tuples import NamedTuple

FORMAT = 1


class LastReset(NamedTuple):
    """The first two times are on the monotonic clock."""

    tried: float = -math.inf
    succeeded: float = -math.inf
    logged: float = -math.inf  # when it succeeded, on the kernel log's clock


def last(address: str) -> LastReset:
    """A time that is damaged, or yet to come, is left out: it would hide every Xid, or hold off every reset."""
    with suppress(NotSharedError), closing(SharedFolder(create=False)) as folder:
        entry = folder.read(f"reset-{address}")
        if entry and entry.owner == 0 and entry.facts.get("boot") == boot_id():
            return LastReset(*(moment(entry.facts.get(name), name == "logged") for name in LastReset._fields))
    return LastReset()


def record(address: str, succeeded: bool, logged: float | None) -> None:
    """Says that a reset is about to be tried, or has succeeded. Raises NotSharedError if it cannot."""
    now, before = time.monotonic(), last(address)
    after = LastReset(before.tried, now, now if logged is None else logged) if succeeded else before._replace(tried=now)
    times = {name: when for name, when in after._asdict().items() if math.isfinite(when)}
    with closing(SharedFolder(create=True)) as folder:
        folder.write(f"reset-{address}", {"format": FORMAT, "boot": boot_id(), **times})
