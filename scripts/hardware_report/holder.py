"""Leaves an orphan that holds memory on the one GPU that its mask shows, and prints that one's PID."""

from __future__ import annotations

import os
import signal
import sys

from ci_gpu.model.gpu import MIB
from ci_gpu.vendors import VENDORS
from ci_gpu.vendors.runtime import CallError, NotProbedError, new_seed
from scripts.hardware_report.isolation import CANNOT_RUN

MOST_MIB = 1024


def hold() -> None:
    vendor = next(vendor for vendor in VENDORS if vendor.mask_variable in os.environ and vendor.has_control_file())
    try:
        runtime = vendor.runtime()
        runtime.start()
        runtime.select(0)
        runtime.fill(runtime.allocate(min(MOST_MIB, runtime.free_bytes() // MIB // 2) * MIB), new_seed())
    except (NotProbedError, CallError) as error:
        print(error, file=sys.stderr)
        sys.exit(CANNOT_RUN if isinstance(error, NotProbedError) else 1)


def main() -> None:
    ready, tell = os.pipe()
    if pid := os.fork():  # before the runtime starts, since a context does not survive a fork
        os.close(tell)
        if not os.read(ready, 1):
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        print(pid)
    else:
        hold()
        os.write(tell, b"!")
        signal.pause()


if __name__ == "__main__":
    main()
