"""Reads the usual command line of a check without click, whose import would add a quarter to a clean run.

Whatever is not plainly right goes to click, which has the help and the error messages.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ci_gpu.config.options import options_of
from ci_gpu.config.settings import Settings


def values(words: Sequence[str]) -> dict[str, Any] | None:
    """Gives what click would for these options, or None unless each word is a known option or its value."""
    options, rest = {each.switch: each for each in options_of(Settings)}, iter(words)
    found: dict[str, Any] = {}
    for word in rest:
        switch, equals, attached = word.partition("=")
        option = options.get(switch)
        if not option or (equals and not option.metavar):
            return None
        value = (attached if equals else next(rest, None)) if option.metavar else True
        if value is None:
            return None
        found[option.name] = (*found.get(option.name, ()), value) if option.repeatable else value
    return found
