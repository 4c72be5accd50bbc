"""The command line. Installed hooks call `main` by this name, so it must keep it."""

from __future__ import annotations

import gc
import os
import sys
from typing import NoReturn

from ci_gpu import credentials
from ci_gpu.cancelling import EXIT_STATUS

LOOKS_AT_ONCE = ("run", "status", "clean", "preflight")


def main() -> NoReturn:
    gc.disable()  # imports make no garbage, and looking for it costs a twentieth of a clean run
    ahead = None
    try:
        credentials.hide()
        if sys.argv[1:2] and sys.argv[1] in LOOKS_AT_ONCE:
            from ci_gpu.stages.head_start import HeadStart

            ahead = HeadStart()
        from ci_gpu.cli.group import invoke

        gc.freeze()
        gc.enable()
        status = invoke(sys.argv[1:], ahead)
    except KeyboardInterrupt:
        status = EXIT_STATUS
    finally:
        if ahead:
            ahead.close()
    os._exit(status)  # tearing the interpreter down would cost a tenth
