"""`hook install` and `hook uninstall`."""

from __future__ import annotations

import os
from typing import Any

import click

from ci_gpu.cli import options
from ci_gpu.config.credentials import Credentials
from ci_gpu.config.settings import Settings


@click.group()
def hook() -> None:
    """Run before and after every job of a GitHub runner, with no workflow changed."""


@hook.command(params=options.parameters(Settings))
def install(**values: Any) -> int:
    """Install the job-started and job-completed hooks, which get the options given here."""
    from ci_gpu.runner import hooks

    Credentials(os.environ)  # for none of the programs that this starts
    settings = options.load(Settings, values)
    return hooks.install(settings, options.repeat(Settings, values, settings, leave_out="runner_dir"))


@hook.command(params=options.parameters(Settings, only=["runner_dir"]))
def uninstall(**values: Any) -> int:
    """Remove the hooks, and restore .env."""
    from ci_gpu.runner import hooks

    return hooks.uninstall(options.load(Settings, values).runner_dir)
