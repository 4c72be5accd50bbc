"""Makes click's options and their help from the declared ones."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import click

from ci_gpu.config import groups, options, parsing
from ci_gpu.config.groups import Group
from ci_gpu.config.options import Option

VARIABLES = "Each option is also a variable: --json is GPU_HYGIENE_JSON. A TIME is like 90 or 2m, a SIZE like 2GiB."


class GroupedOption(click.Option):
    """Its value stays text, so that `options.load` parses it just as it does the variable."""

    def __init__(self, option: Option, hidden: bool) -> None:
        switches = [option.switch, *filter(None, [option.short])]
        text = option.help + (f"  [default: {option.shown_default}]" if option.shown_default else "")
        if option.metavar:
            super().__init__(switches, multiple=option.repeatable, metavar=option.metavar, help=text, hidden=hidden)
        else:
            super().__init__(switches, is_flag=True, help=text, hidden=hidden)
        self.group = option.group


class GroupedCommand(click.Command):
    """Its help lists the options by group, and ends with an example."""

    def __init__(self, name: str, summary: str, example: str, **more: Any) -> None:
        epilog = f"\b\nExample:\n  gpu-hygiene {example}\n\n{VARIABLES}"
        super().__init__(name, help=summary, short_help=summary, epilog=epilog, **more)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for group in groups.ALL:
            members = (each for each in self.params if isinstance(each, GroupedOption) and each.group is group)
            if rows := list(filter(None, (each.get_help_record(ctx) for each in members))):
                with formatter.section(group.title):
                    formatter.write_dl(rows)


def parameters(accepted: Iterable[Option], shown: Collection[Group] = groups.ALL) -> list[click.Parameter]:
    return [GroupedOption(each, hidden=each.group not in shown) for each in accepted]


def repeat(kind: type, values: Mapping[str, Any], loaded: object, leave_out: str) -> list[str]:
    """Gives the options that were given, as words for a command that runs later and in another folder."""
    words = []
    for each in options.options_of(kind):
        value = values[each.name]
        if not value or each.name == leave_out:
            continue
        if each.parse is parsing.path:
            value = getattr(loaded, each.name)
        texts = value if isinstance(value, tuple) else [value]
        words += [f"{each.switch}={text}" if each.metavar else each.switch for text in texts]
    return words
