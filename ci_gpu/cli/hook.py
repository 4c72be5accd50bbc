"""`hook install` and `hook uninstall`."""

from __future__ import annotations

import os
from typing import Any

import click

from ci_gpu.cli import options
from ci_gpu.config import groups
from ci_gpu.config.commands import RUN
from ci_gpu.config.credentials import Credentials
from ci_gpu.config.options import options_of
from ci_gpu.config.settings import Settings

SUMMARY = "Run before and after every job of a GitHub runner, with no workflow changed."


def _install(**values: Any) -> int:
    from ci_gpu.runner import hooks

    Credentials(os.environ)  # takes the secrets away from the programs that this starts
    settings = options.load(Settings, values)
    return hooks.install(settings, options.repeat(Settings, values, settings, leave_out="runner_dir"))


def _uninstall(**values: Any) -> int:
    from ci_gpu.runner import hooks

    return hooks.uninstall(options.load(Settings, values).runner_dir)


class _Hook(click.Group):
    """It makes its commands only when they are asked for, which saves every other command their options."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["install", "uninstall"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        every_option = options_of(Settings)
        install = options.GroupedCommand(
            "install",
            "Install the job-started and job-completed hooks, which get the options given here.",
            "hook install --runner-dir ~/runner --wait-busy 1m",
            callback=_install,
            params=options.parameters(every_option, set(RUN.groups) - {groups.FLEET}),
        )
        uninstall = options.GroupedCommand(
            "uninstall",
            "Remove the hooks, and restore the runner's .env.",
            "hook uninstall --runner-dir ~/runner",
            callback=_uninstall,
            params=options.parameters(each for each in every_option if each.name == "runner_dir"),
        )
        return {"install": install, "uninstall": uninstall}.get(cmd_name)


hook = _Hook("hook", help=SUMMARY, short_help=SUMMARY)
