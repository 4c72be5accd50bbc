"""The clock that processes' start times are on."""

import time

from ci_gpu.model.process import TICKS


def now() -> int:
    return ticks_at(time.time())


def boot_time() -> float:
    """Gives the time on the wall clock at which this one began."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def ticks_at(wall_time: float) -> int:
    return int((wall_time - boot_time()) * TICKS)
