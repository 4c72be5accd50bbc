"""Makes click options from the declared ones."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import click

from ci_gpu import parsing, settings

S = TypeVar("S")
SHORT = {"seconds": ["-t"], "size_mb": ["-m"]}


def parameters(kind: object, only: Collection[str] = ()) -> list[click.Parameter]:
    """Values stay text here: `settings.load` parses them just as it does the variables."""
    made: list[click.Parameter] = []
    for each in settings.options_of(kind):
        if only and each.name not in only:
            continue
        switches = [each.switch, *SHORT.get(each.name, ())]
        default = "\n".join(each.default) if isinstance(each.default, tuple) else each.default
        text = each.help + (f"  [default: {default}]" if each.metavar and default not in (None, "", 0) else "")
        if each.metavar:
            made.append(click.Option(switches, multiple=each.repeatable, metavar=each.metavar, help=text))
        else:
            made.append(click.Option(switches, is_flag=True, help=text))
    return made


def load(kind: Callable[..., S], values: Mapping[str, Any]) -> S:
    given = {name: "\n".join(value) if isinstance(value, tuple) else str(value or "") for name, value in values.items()}
    return settings.load(kind, given, os.environ)


def repeat(kind: object, values: Mapping[str, Any], loaded: object, leave_out: str) -> list[str]:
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
