"""Reads the clock that processes' start times are on, which counts ticks since the boot."""

import math
import time

from ci_gpu.model.process import TICKS
from ci_gpu.util.files import read_or_empty

MOST_DRIFT = 86400  # seconds by which the kernel log's clock may differ from the monotonic one


def now() -> int:
    return ticks_at(time.time())


def boot_time() -> float:
    """Gives the time on the wall clock at which the host booted."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def ticks_at(wall_time: float) -> int:
    """Converts a time on the wall clock to ticks since the boot."""
    return int((wall_time - boot_time()) * TICKS)


def moment(stored: object, is_of_the_log: bool = False) -> float:
    """Reads a stored time on the monotonic clock. It gives minus infinity for anything but a time that has been."""
    latest = time.monotonic() + (MOST_DRIFT if is_of_the_log else 0)
    return float(stored) if isinstance(stored, (int, float)) and -MOST_DRIFT < stored <= latest else -math.inf


def boot_id() -> str:
    """Tells this boot from others, whose PIDs and times mean nothing now."""
    return read_or_empty("/proc/sys/kernel/random/boot_id")
