"""The command line. Installed hooks call `main` by this name, so it must keep it."""

from __future__ import annotations

import gc
import os
import sys
from typing import NoReturn

from ci_gpu.config import credentials
from ci_gpu.util.cancelling import EXIT_STATUS

SCANS_AT_ONCE = ("run", "status", "clean", "preflight")


def main() -> NoReturn:
    gc.disable()  # imports make no garbage, and looking for it costs a twentieth of a clean run
    prefetch = None
    try:
        credentials.hide()
        if sys.argv[1:2] and sys.argv[1] in SCANS_AT_ONCE:
            from ci_gpu.pipeline.prefetch import Prefetch

            prefetch = Prefetch()
        from ci_gpu.cli.group import invoke

        gc.freeze()
        gc.enable()
        status = invoke(sys.argv[1:], prefetch)
    except KeyboardInterrupt:
        status = EXIT_STATUS
    finally:
        if prefetch:
            prefetch.close()
    os._exit(status)  # tearing the interpreter down would cost a tenth
