"""Makes click options from the declared ones."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, TypeVar

import click

from ci_gpu.config import parsing, settings

S = TypeVar("S", bound=settings.Declared)
SHORT = {"seconds": ["-t"], "size_mb": ["-m"]}


def parameters(kind: type, only: Collection[str] = ()) -> list[click.Parameter]:
    return [_parameter(each) for each in settings.options_of(kind) if not only or each.name in only]


@cache
def _parameter(option: settings.Option) -> click.Option:
    """Values stay text here: `settings.load` parses them just as it does the variables."""
    switches = [option.switch, *SHORT.get(option.name, ())]
    if not option.metavar:
        return click.Option(switches, is_flag=True, help=option.help)
    default = "\n".join(option.default) if isinstance(option.default, tuple) else option.default
    text = option.help + (f"  [default: {default}]" if default else "")
    return click.Option(switches, multiple=option.repeatable, metavar=option.metavar, help=text)


def load(kind: type[S], values: Mapping[str, Any]) -> S:
    given = {name: "\n".join(value) if isinstance(value, tuple) else str(value or "") for name, value in values.items()}
    return settings.load(kind, given, os.environ)


def repeat(kind: type, values: Mapping[str, Any], loaded: object, leave_out: str) -> list[str]:
    """The options that were given, as words for a command that runs later and in another folder."""
    words = []
    for each in settings.options_of(kind):
        value = values[each.name]
        if not value or each.name == leave_out:
            continue
        if each.parse is parsing.path:
            value = getattr(loaded, each.name)
        texts = value if isinstance(value, tuple) else [value]
        words += [f"{each.switch}={text}" if each.metavar else each.switch for text in texts]
    return words
