"""`hook install`, `hook status` and `hook uninstall`."""

from __future__ import annotations

import os
from typing import Any

import click

from ci_gpu.cli import options
from ci_gpu.config import groups
from ci_gpu.config.commands import RUN
from ci_gpu.config.credentials import Credentials
from ci_gpu.config.options import load_given, options_of
from ci_gpu.config.settings import Settings
from ci_gpu.util.errors import UsageError

SUMMARY = "Run before and after every job of a GitHub runner, with no workflow changed."


def _load(values: dict[str, Any]) -> tuple[list[str], Settings]:
    """Gives the runners' folders and the settings. A shell turns `--runner-dir r*` into one value and further words."""
    from ci_gpu.runner.folders import runner_folders

    more = values.pop("folders")
    if more and not values["runner_dir"]:
        raise UsageError(f"{more[0]} follows no option: name a runner's folder with --runner-dir")
    settings = load_given(Settings, {**values, "runner_dir": (*values["runner_dir"], *more)})
    return runner_folders(settings.runner_dir, from_pattern=bool(more)), settings


def _install(**values: Any) -> int:
    from ci_gpu.runner import hooks

    Credentials(os.environ)  # takes the secrets away from the programs that this starts
    folders, settings = _load(values)
    return hooks.install(folders, settings, options.repeat(Settings, values, settings, leave_out="runner_dir"))


def _status(**values: Any) -> int:
    from ci_gpu.runner import hooks
    from ci_gpu.runner.folders import is_a_runners
    from ci_gpu.runner.listener import running_folders

    is_named = values["folders"] or load_given(Settings, values).runner_dir or is_a_runners(".")
    return hooks.status((not is_named and running_folders()) or _load(values)[0])


def _uninstall(**values: Any) -> int:
    from ci_gpu.runner import hooks

    return hooks.uninstall(_load(values)[0])


class _Hook(click.Group):
    """It makes its commands only when they are asked for, which saves every other command their options."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["install", "status", "uninstall"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        every_option = options_of(Settings)
        more_folders = click.Argument(["folders"], nargs=-1, metavar="[--runner-dir PATH...]")
        only_folders = [*options.parameters(each for each in every_option if each.name == "runner_dir"), more_folders]
        install = options.GroupedCommand(
            "install",
            "Install the job-started and job-completed hooks, which get the options given here.",
            "hook install --runner-dir ~/runner --wait-busy 1m",
            callback=_install,
            params=[*options.parameters(every_option, set(RUN.groups) - {groups.FLEET}), more_folders],
        )
        status = options.GroupedCommand(
            "status",
            "Show each runner's hooks, their options, and whether it has loaded them.",
            "hook status --runner-dir ~/runner-*",
            callback=_status,
            params=only_folders,
        )
        uninstall = options.GroupedCommand(
            "uninstall",
            "Remove the hooks, and restore the runner's .env.",
            "hook uninstall --runner-dir ~/runner",
            callback=_uninstall,
            params=only_folders,
        )
        return {"install": install, "status": status, "uninstall": uninstall}.get(cmd_name)


hook = _Hook("hook", help=SUMMARY, short_help=SUMMARY)
