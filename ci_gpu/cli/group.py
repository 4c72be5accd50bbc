"""The `gpu-hygiene` command, as click knows it."""

from __future__ import annotations

import sys

import click

from ci_gpu import __version__
from ci_gpu.cli import checks, hook, launch
from ci_gpu.config.commands import COMMANDS
from ci_gpu.report.formats import console
from ci_gpu.util.errors import CANCELLED_EXIT_STATUS, UsageError

DEMO = "Run the pipeline on a simulated node. Needs no GPU, and can reach only its own children."


class _Commands(click.Group):
    """It makes a checking command or `history` only when that is asked for, and lists the most used first."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS, "history", *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name == "history":
            from ci_gpu.cli import history

            return history.command
        return checks.command(COMMANDS[cmd_name]) if cmd_name in COMMANDS else super().get_command(ctx, cmd_name)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="gpu-hygiene %(version)s")
def cli() -> None:
    """Start every CI job on clean, healthy GPUs. Each command has a --help of its own."""


cli.add_command(hook.hook)
cli.add_command(launch.launch)


@cli.command(help=DEMO, short_help=DEMO)
def demo() -> int:
    from ci_gpu.demo import show

    return show()


def invoke(words: list[str]) -> int:
    """Runs the command that the words name, and gives its exit status."""
    try:
        status: int = cli.main(words or ["--help"], "gpu-hygiene", standalone_mode=False)
    except click.ClickException as error:
        raise UsageError(error.format_message()) from None
    except click.Abort:
        status = CANCELLED_EXIT_STATUS
    console.emit(sys.stdout, [])
    return status
