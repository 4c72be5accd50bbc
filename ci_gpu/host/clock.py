"""The clock that processes' start times are on."""

import time

from ci_gpu.model import TICKS


def now() -> int:
    return ticks_at(time.time())


def ticks_at(wall_time: float) -> int:
    return int((time.clock_gettime(time.CLOCK_BOOTTIME) - time.time() + wall_time) * TICKS)
