"""`history`."""

from __future__ import annotations

import os
from typing import Any

import click

from ci_gpu.cli import options
from ci_gpu.commands import check, history
from ci_gpu.config.history import HistorySettings
from ci_gpu.config.options import load_given, options_of

OPTIONS = ("since", "json", "hosts", "hosts_file", "fanout", "connect_timeout", "remote_python")


def _history(host: tuple[str, ...], **values: Any) -> int:
    check.refuse_empty_hosts(host or None, values["hosts"] or None, values["hosts_file"])
    settings = load_given(HistorySettings, {**values, "hosts": (*host, *values["hosts"])})
    return history.show(settings, os.environ)


command = options.GroupedCommand(
    "history",
    "Show which workflows leak most, and each GPU's faults and resets, here or on hosts.",
    "history 'gpu[01-04]' --since 7d",
    callback=_history,
    params=[
        *options.parameters(each for each in options_of(HistorySettings) if each.name in OPTIONS),
        click.Argument(["host"], nargs=-1),
    ],
)
