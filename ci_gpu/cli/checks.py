"""Makes a click command from each row of the table of commands."""

from __future__ import annotations

from typing import Any

import click

from ci_gpu.cli import options, run_check
from ci_gpu.config.commands import Command
from ci_gpu.config.options import options_of
from ci_gpu.config.settings import BurnSettings, Settings


def command(row: Command) -> click.Command:
    """All but the burn accept each other's options, since the two hooks are given one set. The help shows fewer."""
    kind = BurnSettings if row.only_burns else Settings
    accepted = [each for each in options_of(kind) if each.group in row.groups or not row.only_burns]
    hosts = [click.Argument(["host"], nargs=-1)] if row.takes_hosts_as_arguments else []

    def carry_out(host: tuple[str, ...] = (), **values: Any) -> int:
        return run_check(row, host, values)

    parameters = [*options.parameters(accepted, row.groups), *hosts]
    return options.GroupedCommand(row.name, row.summary, row.example, callback=carry_out, params=parameters)
