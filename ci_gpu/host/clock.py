"""Reads the clock that processes' start times are on, which counts ticks since the boot."""

import time

from ci_gpu.model.process import TICKS
from ci_gpu.util.files import read_or_empty


def now() -> int:
    return ticks_at(time.time())


def boot_time() -> float:
    """Gives the time on the wall clock at which the host booted."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def ticks_at(wall_time: float) -> int:
    """Converts a time on the wall clock to ticks since the boot."""
    return int((wall_time - boot_time()) * TICKS)


def boot_id() -> str:
    """Tells this boot from others, whose PIDs and times mean nothing now."""
    return read_or_empty("/proc/sys/kernel/random/boot_id")
