"""`launch`."""

from __future__ import annotations

import os
from typing import Any

import click

from ci_gpu.cli import options
from ci_gpu.config.credentials import Credentials
from ci_gpu.config.options import load_given, options_of
from ci_gpu.config.settings import LaunchSettings


class _Launch(options.GroupedCommand):
    """The `launch` command, which must tell its own options from those of the ranks' command."""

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


def _launch(world_size: int, command: tuple[str, ...], **values: Any) -> int:
    from ci_gpu.commands import launch as launcher

    Credentials(os.environ)  # takes the secrets away from the ranks
    return launcher.launch(world_size, command, load_given(LaunchSettings, values), os.environ)


launch = _Launch(
    "launch",
    "Start WORLD_SIZE ranks of COMMAND, and leave nothing behind. Exits as the first failing rank did.",
    "launch --timeout 1h 4 python train.py",
    callback=_launch,
    params=[
        *options.parameters(options_of(LaunchSettings)),
        click.Argument(["world_size"], type=click.IntRange(1, 1 << 20)),
        click.Argument(["command"], nargs=-1, required=True),
    ],
)
