"""`launch`."""

from __future__ import annotations

import os
from typing import Any

import click

from ci_gpu.cli import options
from ci_gpu.config.credentials import Credentials
from ci_gpu.config.settings import LaunchSettings, options_of


class _Launch(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Our options may stand on either side of WORLD_SIZE. From the program on, every word is the ranks'."""
        takes_value = {each.switch for each in options_of(LaunchSettings) if each.metavar}
        ours: list[str] = []
        size: list[str] = []
        rest = list(args)
        while rest and (rest[0].startswith("-") or not size):
            word = rest.pop(0)
            if word == "--" and size:
                break
            if word.startswith("-") and not word[1:].isdigit():
                ours += [word] * (word != "--") + ([rest.pop(0)] if word in takes_value and rest else [])
            else:
                size.append(word)
        return super().parse_args(ctx, [*ours, "--", *size, *rest])


@click.command(cls=_Launch, params=options.parameters(LaunchSettings))
@click.argument("world_size", type=click.IntRange(1, 1 << 20))
@click.argument("command", nargs=-1, required=True)
def launch(world_size: int, command: tuple[str, ...], **values: Any) -> int:
    """Start WORLD_SIZE ranks of COMMAND, and leave nothing behind. Exits as the first failing rank did."""
    from ci_gpu.commands import launch as launcher

    Credentials(os.environ)  # no rank gets them
    return launcher.launch(world_size, command, options.load(LaunchSettings, values), os.environ)
