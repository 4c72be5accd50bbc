"""How an option is declared, and how its value is found on the command line or in the environment."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from ci_gpu.config.groups import Group
from ci_gpu.util.errors import UsageError

T = TypeVar("T")
D = TypeVar("D", bound="Declared")


class Option:
    """One option. As an attribute of a class of settings, it stands for its default."""

    def __init__(
        self,
        group: Group,
        default: Any,
        parse: Callable[[str], object],
        metavar: str,
        text: str,
        *,
        page: str = "",
        alias: str = "",
        short: str = "",
        travels: bool | None = None,
        adds_to_variable: bool = False,
    ) -> None:
        """A flag has no `metavar`. `page` is the manual's page on it, and `alias` a variable that older scripts set."""
        self.group, self.default, self.parse, self.metavar, self.help = group, default, parse, metavar, text
        self.page, self.alias, self.short, self.adds_to_variable = page, alias, short, adds_to_variable
        self.travels = group.travels if travels is None else travels
        self.repeatable = isinstance(default, tuple)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.switch, self.variable = name, "--" + name.replace("_", "-"), "GPU_HYGIENE_" + name.upper()

    def __get__(self, instance: object, owner: type) -> Any:
        return self.default

    @property
    def shown_default(self) -> str:
        """The default as one would type it, or nothing if the option is simply off."""
        if not self.default:
            return ""
        return f"{self.default:g}" if isinstance(self.default, float) else str(self.default)


def option(group: Group, default: T, parse: Callable[[str], T], metavar: str, text: str, **more: Any) -> T:
    """Declares an option, which type checkers then take for a value of its own type."""
    return cast(T, Option(group, default, parse, metavar, text, **more))


class Declared:
    """The values of the options that a subclass declares."""

    def __init__(self, **values: object) -> None:
        vars(self).update(values)

    @property
    def given(self) -> Mapping[str, object]:
        """The values that are not mere defaults, by name."""
        return vars(self)

    def replacing(self: D, **values: object) -> D:
        return type(self)(**{**self.given, **values})


def options_of(kind: type) -> list[Option]:
    return [each for base in reversed(kind.__mro__) for each in vars(base).values() if isinstance(each, Option)]


def as_text(value: object) -> str:
    """Writes a value from click or from Python as one would type it. None is unset."""
    if isinstance(value, (tuple, list, set, frozenset, range)):
        return "\n".join(map(as_text, value))
    return "" if value is None else str(value)


def load(kind: type[D], given: Mapping[str, str], environ: Mapping[str, str]) -> D:
    """Takes the first value that is not empty: the command line's, the variable's, or its alias's."""
    values, options = {}, options_of(kind)
    switches = {each.switch for each in options}
    for each in options:
        # This catches `--protect $UNSET --dry-run`, which would otherwise be no dry run.
        if switches.intersection(given.get(each.name, "").splitlines()):
            raise UsageError(f"{each.switch} needs a value, but is followed by another option")
        sources: tuple[tuple[str, str], ...] = (
            (each.switch, given.get(each.name, "")),
            (each.variable, environ.get(each.variable, "")),
            (each.alias, environ.get(each.alias, "")),
        )
        if each.adds_to_variable:
            sources = ((" or ".join(s for s, text in sources if text), "\n".join(text for _, text in sources)),)
        for source, text in sources:
            if text := text.strip():
                try:
                    values[each.name] = each.parse(text)
                except ValueError as error:
                    raise UsageError(f"{source} cannot be {text!r}: {error}") from None
                break
    return kind(**values)


def load_given(kind: type[D], values: Mapping[str, Any]) -> D:
    """Loads a command line's values. A flag that is false there was not given, and leaves its variable in force."""
    return load(kind, {name: as_text(value or None) for name, value in values.items()}, os.environ)
