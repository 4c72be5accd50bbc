"""The command line. Installed hooks call `main` by this name, so it must keep it."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any, NoReturn

from ci_gpu.config import credentials
from ci_gpu.config.commands import COMMANDS, Command
from ci_gpu.util.errors import CANCELLED_EXIT_STATUS, UsageError
from ci_gpu.util.garbage import collect_rarely

WRONG_USAGE = 2


def main() -> NoReturn:
    collect_rarely()
    try:
        credentials.hide()
        status = _invoke(sys.argv[1:])
    except KeyboardInterrupt:
        status = CANCELLED_EXIT_STATUS
    except UsageError as error:
        _complain(str(error))
        status = WRONG_USAGE
    os._exit(status)  # tearing the interpreter down would cost a tenth of a clean run


def _invoke(words: list[str]) -> int:
    from ci_gpu.cli import plain

    command = COMMANDS.get("".join(words[:1]))
    if command and not command.only_burns and (values := plain.values(words[1:])) is not None:
        return run_check(command, (), values)
    from ci_gpu.cli.group import invoke

    return invoke(words)


def run_check(command: Command, hosts: tuple[str, ...], values: Mapping[str, Any]) -> int:
    """Carries out a command that judges GPUs, with its options' values as click gives them."""
    from ci_gpu.commands import check
    from ci_gpu.config.options import load_given
    from ci_gpu.config.settings import BurnSettings, Settings

    check.refuse_empty_hosts(hosts or None, values.get("hosts") or None, values.get("hosts_file"))
    given = {**values, "hosts": (*hosts, *values.get("hosts", ()))}
    return check.check_and_publish(
        command, load_given(BurnSettings if command.only_burns else Settings, given), os.environ
    )


def _complain(message: str) -> None:
    from ci_gpu.report import redact
    from ci_gpu.report.formats import console
    from ci_gpu.util.sanitise import sanitise

    console.emit(sys.stderr, [sanitise(f"Error: {redact.mask(message).rstrip('.')}. For help, add --help.")])
