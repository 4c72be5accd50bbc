"""The command line. Installed hooks call `main` by this name, so it must keep it."""

from __future__ import annotations

import os
import sys
from typing import NoReturn

from ci_gpu.config import credentials
from ci_gpu.config.commands import COMMANDS
from ci_gpu.util.errors import CANCELLED_EXIT_STATUS


def main() -> NoReturn:
    prefetch = None
    try:
        credentials.hide()
        command = COMMANDS.get("".join(sys.argv[1:2]))
        if command and not command.only_burns:  # a burn may be on the CPU, and need no scan
            from ci_gpu.pipeline.prefetch import Prefetch

            prefetch = Prefetch()
        from ci_gpu.cli.group import invoke

        status = invoke(sys.argv[1:], prefetch)
    except KeyboardInterrupt:
        status = CANCELLED_EXIT_STATUS
    finally:
        if prefetch:
            prefetch.close()
    os._exit(status)  # tearing the interpreter down would cost a tenth of a clean run
